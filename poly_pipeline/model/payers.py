"""Who pays Polymarket's rewards and rebates. A payment names no market, and only its payer tells its kind."""

import re
from collections.abc import Iterable

Payers = tuple[tuple[str, str], ...]  # addresses, each with the kind that it pays

SPONSORED, OTHER_REWARD, NO_REWARD = "sponsored reward", "other reward", "none"
_KNOWN = {
    "liquidity reward": (
        "0x94a3db2f861b01c027871b08399e1ccecfc847f6",  # a Merkle distributor, from which wallets claimed them
        "0xc288480574783bd7615170660d71753378159c47",
        "0x2c2795ea295d5eb51f9121b728ed2ea4e936a709",
    ),
    "holding reward": ("0xc536633ff12ee52e280b2af2594031060c5aaf41", "0x607c8c9866ef3b4665c5a384188706be738d8bf8"),
    "maker rebate": ("0x3a9418b2651c8164db5ebc56f12008137865e0f7", "0xfdb1b8dc7f5789a0c9a398026585b8b10fba5507"),
    "taker rebate": ("0x520bf77d9d34c34a6a9723f50e1dcb887ed238c5",),
    "referral reward": ("0x1510565e93c9729410b6e41088e014e312fd8829", "0x8a80356b6304a08c24da30b0cf0d85b6907824ee"),
}
REWARD_KINDS = (*_KNOWN, SPONSORED, OTHER_REWARD)
_SPELLINGS = {
    **{kind.removesuffix(" reward"): kind for kind in REWARD_KINDS},
    **{kind: kind for kind in (*REWARD_KINDS, NO_REWARD)},
    "yield": "holding reward",  # the Data API's names
    "reward": "liquidity reward",
}
MOST_ADDED = 100


def with_known(added: Iterable[tuple[str, str]] = ()) -> dict[str, str]:
    """Return the kind of every payer whose transfers are fetched, by address: the built-in ones and those added."""
    return {address: kind for kind, addresses in _KNOWN.items() for address in addresses} | dict(added)


def parse_payer(text: str) -> tuple[str, str]:
    """Return the address and the kind of reward in a text of the form ADDRESS:KIND, or raise ValueError."""
    address, _, kind = (part.strip() for part in text.lower().partition(":"))
    kind = re.sub(r"[\s_-]+", " ", kind)
    if not re.fullmatch("0x[0-9a-f]{40}", address) or kind not in _SPELLINGS:
        kinds = ", ".join(each.replace(" ", "_") for each in (*REWARD_KINDS, NO_REWARD))
        raise ValueError(f"Each payer is ADDRESS:KIND, with commas between, and a kind is one of {kinds}")
    return address, _SPELLINGS[kind]
