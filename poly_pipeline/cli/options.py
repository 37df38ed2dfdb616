"""The options that several commands share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from poly_pipeline.base.spans import parse_time

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

TIME = "a UTC date or time, Unix seconds, or an age such as 30d or 6h"


def example(*commands: str) -> str:
    """Return the examples at the end of a command's help. Click does not rewrap a paragraph that begins with \\b."""
    return "\n".join(["\b", "Example:", *(f"  poly-pipeline {command}" for command in commands)])


def _together(*options: Decorator) -> Decorator:
    """Return one decorator that adds all these options, in this order."""

    def add_options(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


def _as_second(ctx: click.Context, param: click.Parameter, text: str | None) -> int | None:
    return None if text is None else max(1, parse_time(text))


def _require_its_folder(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"There is no folder {path.parent}.")
    return path


def repeatable(flag: str, name: str, help_text: str) -> Decorator:
    """Return an option that can be given several times. Its value is None if it is not given, so a setting applies."""
    return click.option(
        flag, name, multiple=True, metavar="TEXT", help=help_text, callback=lambda _, __, names: names or None
    )


data_dir_option: Decorator = click.option(
    "--data-dir",
    "-d",
    type=click.Path(file_okay=False),
    help="The data folder, by default data/. A question also takes a published folder's URL.  [POLY_DATA_DIR]",
)
output_option = partial(click.option, type=click.Path(dir_okay=False, path_type=Path), callback=_require_its_folder)
csv_option: Decorator = click.option("--csv", "as_csv", is_flag=True, help="Print the rows as CSV, with every column.")
window_options = _together(
    click.option("--start", help=f"From this time on: {TIME}."),
    click.option("--end", help="Up to just before this time."),
)
# Every command that answers a question ends with these.
answer_options = _together(
    click.option("--as-of", callback=_as_second, help="Answer as if it were this time, knowing nothing later."),
    click.option("--json", "as_json", is_flag=True, help="Print the figures, the period and the notes as JSON."),
    data_dir_option,
)
basis_option: Decorator = click.option(
    "--basis",
    type=click.Choice(["ledger", "trades", "new_trades"]),
    help="What P&L counts. ledger: every trade, transfer and payout. trades: order-book trades. new_trades: only the "
    "period's own trades. The default is ledger in a folder that keeps one and has no opening positions, and "
    "otherwise trades.",
)
opening_option: Decorator = click.option(
    "--opening",
    is_flag=True,
    default=None,
    help="Also work out what wallets owned at the start, which P&L needs.  [POLY_OPENING]",
)
market_options = _together(
    repeatable("--market", "market", "Only this market: an id, slug or URL. Repeatable."),
    repeatable("--event", "event", "Only this event's markets. Repeatable."),
    repeatable("--tag", "tag", "Only markets with this tag or category. Repeatable."),
    repeatable("--series", "series", "Only markets of this recurring series. Repeatable."),
)
focus_options = _together(
    repeatable("--wallet", "focus_wallets", "Keep only this address, profile URL or @name.  [POLY_FOCUS_WALLETS]"),
    repeatable("--event", "focus_events", "Keep only this event: a URL, slug or id.  [POLY_FOCUS_EVENTS]"),
    repeatable("--market", "focus_markets", "Keep only this market. All three are repeatable.  [POLY_FOCUS_MARKETS]"),
)
