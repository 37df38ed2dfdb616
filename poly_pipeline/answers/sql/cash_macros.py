"""What sql/payments.sql is told about a folder and about Polymarket's addresses."""

from collections.abc import Iterable

from poly_pipeline.answers.sql.definitions import quoted
from poly_pipeline.base.spans import intersect
from poly_pipeline.model.events.cash_transfers import CASH_TRANSFERS
from poly_pipeline.model.events.contracts import DISPERSE, FEE_WALLET, NO_WALLETS, RAMPS, SPONSORS, addresses
from poly_pipeline.model.events.reward_transfers import REWARD_TRANSFERS
from poly_pipeline.model.events.sponsored_rewards import SPONSORED_REWARDS
from poly_pipeline.model.payers import NO_REWARD
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.activity import ACTIVITY
from poly_pipeline.store.coverage.folder import Coverage


def reward_tables(coverage: Coverage) -> tuple[Table, ...]:
    return SPONSORED_REWARDS, CASH_TRANSFERS if coverage.manifest.focus.wallets else REWARD_TRANSFERS


def payment_tables(coverage: Coverage) -> tuple[Table, ...]:
    return *reward_tables(coverage), *[ACTIVITY] * bool(coverage.manifest.focus.wallets)


def cash_macros(coverage: Coverage) -> dict[str, str]:
    """By their names, each with its arguments and its body."""
    sponsors, wallets = addresses(SPONSORS), coverage.manifest.focus.wallets
    kinds = {payer: kind for payer, kind in coverage.payers.items() if kind != NO_REWARD and payer not in sponsors}
    # Where activity lags, the cash of a trade would pass for a payment.
    booked = coverage.made_from_all_rows(ACTIVITY) if wallets else []
    for table in reward_tables(coverage) if wallets else ():
        booked = intersect(booked, coverage.held(table))
    is_booked = " OR ".join(["false", *(f"second BETWEEN {span.start} AND {span.end - 1}" for span in booked)])
    return {
        "_reward_kinds": f"() AS MAP({_texts(kinds)}, {_texts(kinds.values())})",
        "_never_rewarded": f"() AS {_texts([*NO_WALLETS, *RAMPS, FEE_WALLET, DISPERSE, *sponsors, *kinds])}",
        "_ramps": f"() AS {_texts(RAMPS)}",
        "_own_contracts": f"() AS {_texts(NO_WALLETS)}",
        "_paying_for_anyone": f"() AS {_texts([DISPERSE, *sponsors])}",
        "_is_kept": f"(wallet) AS {f'list_contains({_texts(wallets)}, wallet)' if wallets else 'true'}",
        "_is_booked": f"(second) AS {is_booked}",
    }


def _texts(values: Iterable[str]) -> str:
    return f"[{', '.join(map(quoted, values))}]::VARCHAR[]"
