"""The first day on which a wallet traded, where the folder can know it."""

from dataclasses import replace

import polars as pl

from poly_pipeline.answers.planning.completeness import missing_history
from poly_pipeline.answers.planning.stored_days import matching_days
from poly_pipeline.answers.scanning.slices import Slice, Where
from poly_pipeline.answers.session import Session
from poly_pipeline.base.spans import Span
from poly_pipeline.model.carried_tables import FIRST_DAYS
from poly_pipeline.model.schema import DATE, as_time
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS

_MOST_NAMED = 2_000  # More wallets than this are found sooner by reading every row.


def first_days(session: Session, wallets: pl.Series) -> pl.Series:
    """Return the UTC day of each wallet's first fill in any market, if that came before the window's end.

    All are null in a folder that lacks earlier fills, where an old wallet would look new.
    """
    plan, folder = session.plan, session.folder
    history, found = Span(0, plan.window.end), FIRST_DAYS.empty()
    if WALLET_FLOWS not in plan.tables or folder.focus.markets or missing_history(folder, WALLET_FLOWS, history, None):
        return pl.repeat(None, len(wallets), dtype=DATE, eager=True)
    until = 0 if folder.focus.wallets else matching_days(folder.coverage).before(history.end).until
    if until:
        found = folder.scan.rows(Slice(FIRST_DAYS, Span(0, until), _of(wallets)))
    others = wallets.filter(~wallets.is_in(found["wallet"].implode()))
    if len(others):
        later = Slice(WALLET_FLOWS, Span(until, history.end), _of(others))
        for piece in folder.scan.in_pieces(later):
            rows = folder.scan.amounts(replace(later, window=piece), ["wallet"])
            days = rows.select("wallet", date=as_time(pl.col("since")).dt.date())
            found = pl.concat([found, days]).group_by("wallet").min()
    return wallets.to_frame().join(found, on="wallet", how="left", maintain_order="left")["date"]


def _of(wallets: pl.Series) -> Where:
    return {"wallet": wallets} if len(wallets) <= _MOST_NAMED else {}
