"""How token ids are built."""

import re
from functools import lru_cache

import gmpy2
import polars as pl

from poly_pipeline.model.events.contracts import CTF, NEG_RISK_ADAPTER, POSITION_MANAGER, USDCE, WCOL
from poly_pipeline.model.events.words import keccak256

_FIELD = 0x30644E72E131A029B85045B68181585D97816A916871CA8D3C208C16D87CFD47  # alt_bn128's prime
BINARY_MODULE, NEG_RISK_MODULE, COMBO_MODULE = KNOWN_MODULES = (1, 2, 3)  # as a Protocol V2 id's first byte names them
# Nine in ten hashed ids are longer, and so need not reach `module_of`, which is Python.
MAY_BE_OF_A_KNOWN_MODULE = pl.col("token_id").str.len_bytes() <= 76


@lru_cache(maxsize=50_000)
def ctf_token(condition: str, outcome: int, collateral: str = USDCE.address) -> str:
    """Return the id of an outcome's token, computed as the Conditional Tokens contract does."""
    hashed = int.from_bytes(keccak256(bytes.fromhex(condition[2:]) + (1 << outcome).to_bytes(32)))
    x = (hashed + 1) % _FIELD
    # Find the first x for which x^3 + 3 is a square. Testing that with `pow` makes the ledger take 50% longer.
    while gmpy2.jacobi(x**3 + 3, _FIELD) != 1:
        x = (x + 1) % _FIELD
    collection = x | (hashed >> 255) << 254
    return str(int.from_bytes(keccak256(bytes.fromhex(collateral[2:]) + collection.to_bytes(32))))


def binary_condition(oracle: str, question: str) -> str:
    """Return the id of the condition with two outcomes on which this oracle reports the answer to this question."""
    return "0x" + keccak256(bytes.fromhex(oracle[2:] + question[2:]) + (2).to_bytes(32)).hex()


def collateral_of(oracle: str) -> str:
    """Return the address of the collateral that Polymarket uses for the conditions of this oracle."""
    return WCOL.address if oracle == NEG_RISK_ADAPTER.address else USDCE.address


def is_position_id(token: str) -> bool:
    """Return whether a token id has Protocol V2's structure: a module, a hash, and 64 bits of zeros.

    The module may be any, since Polymarket adds new ones. A hashed id has those zeros once in 2^64.
    """
    if not (75 <= len(token) <= 78 and token.isascii() and token.isdigit()):
        return False
    number = int(token)
    module = number >> 248
    has_a_hash = (number >> 120) % 2**128 > 0
    return (module in KNOWN_MODULES or (module > 0 and has_a_hash)) and (number >> 40) % 2**64 == 0


def module_of(token: str) -> int | None:
    """Return the number of a Protocol V2 token's module, or None for a token of Conditional Tokens."""
    return int(token) >> 248 if is_position_id(token) else None


def combos_among(tokens: pl.Series) -> pl.Series:
    """Return those of the tokens that are combos."""
    candidates = tokens.to_frame("token_id").filter(MAY_BE_OF_A_KNOWN_MODULE).to_series()
    return pl.Series("token_id", [each for each in candidates if module_of(each) == COMBO_MODULE], pl.String)


def module_of_condition(condition: str) -> int | None:
    """Return the number of a Protocol V2 condition's module, or None for any other text."""
    return int(condition[2:4], 16) if re.fullmatch("0x[0-9a-f]{38}0{16}[0-9a-f]{10}", condition) else None


def contract_of(token: str) -> str:
    """Return the address of the contract that keeps this token's balances."""
    return (POSITION_MANAGER if is_position_id(token) else CTF).address


def position_condition(token: str) -> str:
    """Return a Protocol V2 token's condition, which is its id in hex with the last byte set to zero."""
    return f"0x{int(token) >> 8:062x}00"


def position_tokens(condition: str) -> list[str]:
    """Return the ids of a Protocol V2 condition's two tokens. Any other condition's id does not tell them."""
    return [] if module_of_condition(condition) is None else [str(int(condition, 16) + outcome) for outcome in (0, 1)]


def deciding_conditions(condition: str) -> list[str]:
    """Return the conditions whose resolutions can decide this one: itself, or all of its Protocol V2 neg-risk event."""
    if module_of_condition(condition) != NEG_RISK_MODULE:
        return [condition]
    return [f"{condition[:60]}{place:04x}00" for place in range(int(condition[36:40], 16) + 1)]


def related_conditions(token: str) -> list[str]:
    """Return the conditions whose resolutions can decide a Protocol V2 token. Any other token has none."""
    return deciding_conditions(position_condition(token)) if is_position_id(token) else []
