"""The command `top wallets`."""

import sys

from poly_pipeline.answers.figures.leaderboard import rank_wallets
from poly_pipeline.answers.folder import read_folder
from poly_pipeline.answers.planning.basis import pnl_column
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.ranking import ORDERS, Ranking
from poly_pipeline.cli import answering, terminal
from poly_pipeline.store.locations import lake_at

_WIDE_SCREEN = 220  # A terminal with this many columns has room for every figure.
_ROOM_FOR_RATIOS = 100
_CHIEF_COLUMNS = ("wallet", "name", "volume_usd")


def show_leaderboard(question: Question, ranking: Ranking, count: int, *, as_json: bool, data_dir: str | None) -> None:
    """Print the leading wallets. An ordinary terminal gets the chief figures, and CSV and JSON have them all."""
    answered = read_folder(lake_at(data_dir), lambda folder: rank_wallets(folder, question, ranking, count))
    rows = answered.value
    if sys.stdout.isatty() and not as_json and terminal.console().width < _WIDE_SCREEN:
        shown = {*_CHIEF_COLUMNS, pnl_column(answered.plan.basis), ORDERS[ranking.by].column}
        if terminal.console().width >= _ROOM_FOR_RATIOS:
            shown.update(("roi", "win_rate"))
        if ranking.by == "win-rate":
            shown.add("markets_ended")
        rows = rows.select(name for name in rows.columns if name in shown)
    answering.show_rows(answered, rows, as_json=as_json)
