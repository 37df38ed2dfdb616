"""How token ids are built."""

from functools import lru_cache

import gmpy2
import polars as pl

from poly_pipeline.events.contracts import CTF, NEG_RISK_ADAPTER, POSITION_MANAGER, USDCE, WRAPPED_COLLATERAL
from poly_pipeline.events.words import keccak256

_FIELD = 0x30644E72E131A029B85045B68181585D97816A916871CA8D3C208C16D87CFD47  # alt_bn128's prime
# Nine in ten hashed ids are longer, and so need not reach `is_position_id`, which is Python.
MAY_BE_POSITION_ID = pl.col("token_id").str.len_bytes() <= 76


@lru_cache(maxsize=50_000)
def ctf_token(condition: str, outcome: int, collateral: str = USDCE.address) -> str:
    hashed = int.from_bytes(keccak256(bytes.fromhex(condition[2:]) + (1 << outcome).to_bytes(32)))
    x = (hashed + 1) % _FIELD
    while gmpy2.jacobi(x**3 + 3, _FIELD) != 1:  # until it is a square; with `pow`, the ledger takes half as long again
        x = (x + 1) % _FIELD
    collection = x | (hashed >> 255) << 254
    return str(int.from_bytes(keccak256(bytes.fromhex(collateral[2:]) + collection.to_bytes(32))))


def collateral_of(oracle: str) -> str:
    return WRAPPED_COLLATERAL if oracle == NEG_RISK_ADAPTER.address else USDCE.address


def is_position_id(token: str) -> bool:
    """Whether a token id has Protocol V2's structure. The module byte alone would also match 1.2% of hashed ids."""
    number = int(token) if len(token) in (75, 76) and token.isascii() and token.isdigit() else 0
    return number >> 248 in (1, 2, 3) and (number >> 40) % 2**64 == 0


def contract_of(token: str) -> str:
    return (POSITION_MANAGER if is_position_id(token) else CTF).address


def position_condition(token: str) -> str:
    return f"0x{int(token) >> 8:062x}00"


def related_conditions(token: str) -> list[str]:
    """Those whose resolutions decide a Protocol V2 token: its own, or all of its neg-risk event."""
    if not is_position_id(token):
        return []
    own = position_condition(token)
    return [f"{own[:60]}{place:04x}00" for place in range(int(own[36:40], 16) + 1)] if own[:4] == "0x02" else [own]
