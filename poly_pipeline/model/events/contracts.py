"""Polymarket's contracts on Polygon. A new exchange is one more row of `V2_EXCHANGES`."""

from collections.abc import Iterable
from typing import NamedTuple

from poly_pipeline.base.spans import ALL_TIME, DAY, Span, parse_time

FIRST_FILL_DAY = parse_time("2022-11-21")
FIRST_LEDGER_DAY = parse_time("2020-09-01")


class Contract(NamedTuple):
    name: str  # stored in every part's footer: never rename one
    address: str  # empty for a kind of contract that has many addresses
    life: Span = ALL_TIME  # a range lacks the contract only within this time


def living(first_day: str = "1970-01-01", last_day: str = "2099-12-31") -> Span:
    """Return the span from the start of the first day to the end of the last."""
    return Span(parse_time(first_day), parse_time(last_day) + DAY)


def addresses(contracts: Iterable[Contract]) -> list[str]:
    """Return the contracts' addresses. A kind of contract that has many addresses is left out."""
    return [contract.address for contract in contracts if contract.address]


def names(contracts: Iterable[Contract]) -> frozenset[str]:
    return frozenset(contract.name for contract in contracts)


_V1, _V2, _PROTOCOL_V2 = living(last_day="2026-04-28"), living("2026-03-30"), living("2026-05-20")

V1_EXCHANGES = (
    Contract("v1_ctf", "0x4bfb41d5b3570defd03c39a9a4d8de6bd8b8982e", _V1),
    Contract("v1_neg_risk", "0xc5d563a36ae78145c45a50134d48a1215220f80a", _V1),
)
V3_EXCHANGE = Contract("v3", "0xe3333700ca9d93003f00f0f71f8515005f6c00aa", _PROTOCOL_V2)
# These share one layout of OrderFilled.
V2_EXCHANGES = (
    Contract("v2_ctf", "0xe111180000d2663c0091e4f400237545b87b996b", _V2),
    Contract("v2_neg_risk", "0xe2222d279d744050d28e00520010520000310f59", _V2),
    Contract("v2_neg_risk_2", "0xe2222d002000ba0053cef3375333610f64600036", _V2),
    V3_EXCHANGE,
)
EXCHANGES = (*V1_EXCHANGES, *V2_EXCHANGES)
V1 = names(V1_EXCHANGES)

OLD_FEE_MODULES = (
    Contract("old_fee_module", "0x56c79347e95530c01a2fc76e732f9566da16e113", _V1),
    Contract("old_neg_risk_fee_module", "0x78769d50be1763ed1ca0d5e878d93f05aabff29e", _V1),
)
FEE_MODULES = (
    Contract("fee_module", "0xe3f18acc55091e2c48d883fc8c8413319d4ab7b0", _V1),
    Contract("neg_risk_fee_module", "0xb768891e3130f6df18214ac804d4db76c2c37730", _V1),
)

CTF = Contract("ctf", "0x4d97dcd97ec945f40cf65f87097ace5ea0476045")
MODULES = (
    Contract("binary_module", "0x1000008dd9001b968442c1000017eae6e0da00ba", _PROTOCOL_V2),
    Contract("neg_risk_module", "0x200000900045e3b6259600682756002200028933", _PROTOCOL_V2),
    Contract("combo_module", "0x30000034706c7d8e12009dab006be20000c031a8", _PROTOCOL_V2),
)
POSITION_MANAGER = Contract("position_manager", "0x006f54f7f9a22e0000cc2ab60031000000ae9fef", _PROTOCOL_V2)
NEG_RISK_ADAPTER = Contract("neg_risk_adapter", "0xd91e80cf2e7be2e162c6513ced06f1dd0da35296")
POOL_FACTORY = Contract("pool_factory", "0x8b9805a2f595b6705e74f7310829f2d299d21522")
ANY_POOL = Contract("pool", "")
USDCE = Contract("usdce", "0x2791bca1f2de4661ed88a30c99a7a9449aa84174")
USDC = Contract("usdc", "0x3c499c542cef5e3811e1192ce70d8cc03d5c3359")
PUSD = Contract("pusd", "0xc011a7e12a19f7b1f670d46f03b03f3342e82dfb", _V2)
# The neg-risk adapter's wrapper of USDC.e. A wallet gets it by redeeming a neg-risk token on Conditional Tokens itself.
WCOL = Contract("wcol", "0x3a3bd7bb9528e159577f7c2e685cc81a765002e2", living("2023-11-01"))
REWARD_TOKENS = (USDCE, USDC, PUSD)
CASH_TOKENS = (*REWARD_TOKENS, WCOL)
# For each token contract, a block by which it existed. That of USDC is only an upper bound.
SURELY_DEPLOYED_BY = {
    CTF.address: 4_023_686,
    USDCE.address: 5_013_591,
    WCOL.address: 50_505_492,
    USDC.address: 60_000_000,
    PUSD.address: 84_902_320,
    POSITION_MANAGER.address: 87_479_409,
}
SPONSORS = (
    Contract("sponsored_rewards_1", "0xf7cd89be08af4d4d6b1522852ced49fc10169f64", living("2026-02-01")),
    Contract("sponsored_rewards_2", "0xdd8db71ce3be8d71ff148b2163d64da181a29e8b", living("2026-02-01")),
)
REDEEMERS = (
    Contract("redeemer_1", "0x05cd9922a5d37fae921fc5dee280a9dbc4c3b393", _V2),
    Contract("redeemer_2", "0xf3cfb6a6ebfeb51876289eb235719eb1c65252b0", _V2),
    Contract("redeemer_3", "0xa1200000d0002264c9a1698e001292d00e1b00af", _V2),
)

_UMA = living("2022-01-01")
UMA_ORACLES = (
    Contract("uma_oracle_1", "0xbb1a8db2d4350976a11cdfa60a1d43f97710da49", _UMA),
    Contract("uma_oracle_2", "0xee3afe347d5c74317041e2618c49534daf887c24", _UMA),
    Contract("uma_managed_oracle", "0x2c0367a9db231ddebd88a94b4f6461a6e47c58b1", _UMA),
)
# The adapters put Polymarket's questions to those oracles. These report the result themselves, under the text's hash.
DIRECT_UMA_ADAPTERS = (
    Contract("uma_adapter_2", "0x6a9d222616c90fca5754cd1333cfd9b7fb6a4f74", _UMA),
    Contract("uma_adapter_3", "0x157ce2d672854c848c9b79c49a8cc6cc89176a49", _UMA),
    Contract("uma_adapter_4", "0x65070be91477460d8a7aeeb94ef92fe056c2f2a7", _UMA),
)
FIRST_UMA_ADAPTER = Contract("uma_adapter_1", "0xcb1822859cef82cd2eb4e6276c7916e692995130", _UMA)
SPORTS_UMA_ADAPTER = Contract("uma_sports_adapter", "0xb21182d0494521cf45dbbeebb5a3acaab6d22093", _UMA)
NEG_RISK_UMA_ADAPTERS = (
    Contract("uma_neg_risk_adapter", "0x2f5e3684cb1f318ec51b00edba38d79ac2c0aa9d", _UMA),
    Contract("uma_neg_risk_adapter_4", "0x69c47de9d4d3dad79590d61b9e05918e03775f24", _UMA),
)
UMA_ADAPTERS = (FIRST_UMA_ADAPTER, *DIRECT_UMA_ADAPTERS, *NEG_RISK_UMA_ADAPTERS, SPORTS_UMA_ADAPTER)
NEG_RISK_OPERATORS = (
    Contract("neg_risk_operator", "0x71523d0f655b41e805cec45b17163f528b59b820", _UMA),
    Contract("neg_risk_operator_4", "0x661992aebf6becf7ba5abb66f6b0bf62aa7a2e93", _UMA),
)
PRICE_FEED_RESOLVER = (
    "0x58e1745bedda7312c4cddb72618923da1b90efde"  # resolves crypto's up/down markets, with no proposal
)

NOBODY = "0x" + "00" * 20  # where minted shares come from, and burnt ones go
CONVERTED_NO = "0xa5ef39c3d3e10d0b270233af41cac69796b12966"  # holds the No shares that conversions use up
ROUTER = "0x12121212006e4cd160d18e3f00711da5c3372600"
NEG_RISK_VAULT = "0x7f67327e88c258932d7d8f72950be0d46975e11d"
PUSD_VAULT = "0xc417fd8e9661c0d2120b64a04bb3278c17e99db1"
FEE_WALLET = "0x2d507657ca4ebcc8f9a38f6764c07310b66dea54"
DISPERSE = "0xd152f549545093347a162dce210e7293f1452150"  # pays many at once, for anyone
PUSD_ADAPTERS = (
    "0xada100874d00e3331d00f2007a9c336a65009718",
    "0xada200001000ef00d07553cee7006808f895c6f1",
    "0xada100db00ca00073811820692005400218fce1f",
    "0xada2005600dec949baf300f4c6120000bdb6eaab",
)

AGENTS = [*PUSD_ADAPTERS, *addresses(REDEEMERS)]  # contracts that act for a wallet, which only the transfers name
RAMPS = [NOBODY, PUSD.address, PUSD_VAULT, WCOL.address]  # the other ends of a wrap or an unwrap
FEE_TAKERS = [*addresses((*OLD_FEE_MODULES, *FEE_MODULES)), NEG_RISK_VAULT]
# These addresses are part of Polymarket's machinery, and never count as wallets.
SYSTEM_ADDRESSES = [
    *addresses((*EXCHANGES, *MODULES, CTF, POSITION_MANAGER, NEG_RISK_ADAPTER)),
    *AGENTS,
    *FEE_TAKERS,
    NOBODY,
    CONVERTED_NO,
    ROUTER,
]
