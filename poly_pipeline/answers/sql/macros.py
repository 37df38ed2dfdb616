"""What the SQL views are told: the moment, the period of P&L, and what the folder is."""

import time
from dataclasses import dataclass

from poly_pipeline.answers.planning.snapshots import Snapshot
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.answers.sql.cash_macros import cash_macros
from poly_pipeline.answers.sql.definitions import quoted
from poly_pipeline.base.spans import ALL_TIME, END_OF_TIME, HOUR, Span, intersect, show_day
from poly_pipeline.model.events.fee_refunds import REFUNDS
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.store import format_1
from poly_pipeline.store.coverage.folder import Coverage


def flows_table(coverage: Coverage) -> Table:
    """That from which P&L comes by default: the ledger's, where it is kept."""
    return BALANCE_CHANGES if coverage.manifest.ledger and coverage.parts(BALANCE_CHANGES) else WALLET_FLOWS


@dataclass(frozen=True)
class Scene:
    reading: Reading
    flows: Table
    period: Span = ALL_TIME
    has_opening: bool = True  # what was held before the period counts
    is_cut: bool = True  # the tables end at the period's end. Else they are read as they are, and may grow.
    snapshot: Snapshot | None = None  # it stands in for the flows and the closes before its second
    trusts_gamma: bool = True  # for payouts that the chain has not told

    @staticmethod
    def of(reading: Reading) -> "Scene":
        return Scene(reading, flows_table(reading.coverage))

    @staticmethod
    def for_own_queries(reading: Reading) -> "Scene":
        return Scene(reading, flows_table(reading.coverage), is_cut=reading.as_of is not None)

    @property
    def moment(self) -> int:
        """A connection to a folder that is up to date stays open while it grows, and so has no moment."""
        is_live = not self.is_cut and self.reading.moment > time.time() - HOUR
        return END_OF_TIME if is_live else self.reading.moment

    @property
    def end(self) -> int:
        return min(self.period.end, self.moment) if self.is_cut else END_OF_TIME

    def macros(self, *, all_transfers: bool) -> dict[str, str]:
        coverage, as_of = self.reading.coverage, self.reading.as_of
        focus, gaps = coverage.manifest.focus, coverage.lacking(self.flows, Span(0, self.reading.moment))
        flows_from, last_day = 0 if self.has_opening else self.period.start, show_day(self.moment - 1)
        constants = {
            "_moment": self.moment,
            "_start": self.period.start,
            "_end": self.end,
            "_flows_from": flows_from,
            "_transfers_from": flows_from if all_transfers else self.period.start,
            "_last_day": "current_date" if self.moment == END_OF_TIME else f"DATE '{last_day}'",
            "_hides_markets_from": as_of or END_OF_TIME,
            "_gamma_may_lead": 0 if as_of else HOUR,  # a run asks Gamma after it has read the chain
            "_whole_since": f"to_timestamp({coverage.ledger_whole_since()})",
            "_flows_whole_since": f"to_timestamp({max(flows_from, gaps[-1].end if gaps else 0)})",
            "_trusts_gamma": self.trusts_gamma,
            "_keeps_only_wallets": bool(focus.wallets),
            "_days_without_refunds": f"{_days_without_refunds(coverage)}::DATE[]",
        }
        whole = f"coalesce(slug IN ({', '.join(map(quoted, ['', *focus.events]))}), false)" if focus.markets else "true"
        bodies = {name: f"() AS {value}" for name, value in constants.items()} | {"_keeps_all_of": f"(slug) AS {whole}"}
        return {name: f"CREATE MACRO {name}{body}" for name, body in (bodies | cash_macros(coverage)).items()}


def _days_without_refunds(coverage: Coverage) -> list[str]:
    days = filter(format_1.ignores_refunds, coverage.parts(WALLET_FLOWS))
    return [show_day(part.day) for part in days if intersect([part.span], REFUNDS.live)]
