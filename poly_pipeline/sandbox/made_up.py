"""A seeded, made-up Polymarket."""

import random
from itertools import count, product
from statistics import mode

from poly_pipeline.base.spans import DAY
from poly_pipeline.model.events.contracts import EXCHANGES, V1_EXCHANGES
from poly_pipeline.sandbox.abi import ChainLog
from poly_pipeline.sandbox.cash import PayingCrowd
from poly_pipeline.sandbox.crowd import Crowd
from poly_pipeline.sandbox.demo_crowd import DemoCrowd
from poly_pipeline.sandbox.trading import Trading
from poly_pipeline.sandbox.world import Fill, World

_MOODS = ("Bold", "Calm", "Lucky", "Patient", "Quiet", "Restless", "Wary")
_ANIMALS = ("Badger", "Heron", "Lynx", "Marmot", "Otter", "Puffin", "Walrus")


def made_up_world(
    seed: int,
    start: int,
    end: int,
    matches: int,
    *,
    markets: int = 12,
    v1_only: bool = False,
    growing: bool = False,
    ledger: bool = False,
    cash: bool = False,
    proposals: bool = False,
) -> World:
    """Return a world with `matches` matches at random times from `start` to `end`, on the exchanges open at `start`.

    With `ledger` it is a whole chain from `start` on, with an election beside the `markets`: see `Crowd`. With `cash`
    it also has every transfer of cash, and with `proposals` all that and the oracle's logs: see `DemoCrowd`. With
    `growing`, trading goes on after `end` as the clock advances.
    """
    on = [each for each in (V1_EXCHANGES if v1_only else EXCHANGES) if each.life.start <= start]
    kind = Trading
    if proposals:
        kind = DemoCrowd
    elif cash:
        kind = PayingCrowd
    elif ledger:
        kind = Crowd
    trading = kind(seed, start, end, max(markets, 2), on)
    chance = random.Random(seed + 1)
    seconds = sorted([start, *(chance.randrange(start, end) for _ in range(matches - 1))])
    act = trading.act if isinstance(trading, Crowd) else trading.match
    logs = [log for second in seconds for log in act(second)]
    if isinstance(trading, Crowd):
        logs += trading.resolve_until(end)
    return World(
        [log for log in logs if isinstance(log, Fill)],
        trading.listed(end),
        future=(log for second in count(end, 4) for log in act(second)) if growing else None,
        logs=[log for log in logs if isinstance(log, ChainLog)],
    )


def demo_world(now: int, *, growing: bool) -> World:
    """Return the demo's world: a week of trading, with its ledger and cash, that ends ten minutes before `now`."""
    end = now - 600
    return made_up_world(7, end - 7 * DAY, end, 2_400, markets=16, growing=growing, proposals=True)


def market_maker(world: World) -> str:
    """Return the wallet whose resting orders were filled most often."""
    return mode(fill.maker for fill in world.fills if fill.taker != fill.exchange)


def made_up_profiles(world: World) -> list[dict[str, str]]:
    """Return Gamma's profiles of two in three of the world's wallets. As on Polymarket, the others have no name."""
    wallets = list(dict.fromkeys(fill.maker for fill in world.fills))
    names = (f"{mood}{animal}" for animal, mood in product(_ANIMALS, _MOODS))
    named = (wallet for place, wallet in enumerate(wallets) if place % 3 < 2)
    return [{"name": name, "proxyWallet": wallet} for name, wallet in zip(names, named, strict=False)]
