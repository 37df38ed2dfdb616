"""The options of the commands that answer questions. Each imports what it needs when it runs."""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import click

from poly_pipeline.answers.question import Question
from poly_pipeline.answers.ranking import ORDERS, Ranking
from poly_pipeline.cli import options
from poly_pipeline.cli.options import data_dir_option, example, output_option

_MOST_ROWS = 2**31 - 1  # Polars counts in 32 bits, and asking for more gives every row anyway.
_rows_option = partial(
    click.option,
    type=click.IntRange(1),
    default=20,
    show_default=True,
    callback=lambda _, __, count: min(count, _MOST_ROWS),
)
_count_option = _rows_option("--count", "-n", help="How many.")


def _take_question(given: dict[str, Any], **subject: str | None) -> Question:
    """Return the question that a command's options ask, and remove those options from `given`."""
    if given.get("as_csv") and given.get("as_json"):
        raise click.UsageError("Give --csv or --json, not both.")
    asked = {field.name: given.pop(field.name) for field in fields(Question) if field.name in given}
    asked.update(subject)
    return Question(**asked)


@click.command(epilog=example("wallet 0x56687bf447db6ffa42ffe2204a05edaa20f55839 --start 30d --by event"))
@click.argument("address")
@options.window_options
@options.basis_option
@click.option("--open", "only_open", is_flag=True, help="Only markets in which it still holds unresolved shares.")
@click.option(
    "--by",
    type=click.Choice(["market", "event", "tag"]),
    help="Give a row for each of these, and not for each outcome.",
)
@output_option("--plot", help="Draw P&L over time into this .png, .svg or .pdf file.")
@_rows_option("--top", "-n", help="Rows to list, largest first.")
@options.csv_option
@options.answer_options
def wallet(address: str, **given: Any) -> None:
    """Show a wallet's P&L and positions.

    ADDRESS can also be a profile's URL, or an @name that the folder knows.
    """
    from poly_pipeline.cli.wallet import show_wallet

    show_wallet(_take_question(given, wallet=address), **given)


@click.command(
    epilog=example("statement @Theo4 --by month -d theo", "statement @Theo4 --lots --start 2026-01-01 -d theo")
)
@click.argument("address", required=False)
@options.window_options
@click.option("--by", type=click.Choice(["day", "month"]), help="A row for each UTC day or month.")
@click.option("--lots", is_flag=True, help="List the tax lots instead, first in first out, as CSV.")
@output_option("--plot", help="Draw its worth and its net deposits into this .png, .svg or .pdf file.")
@options.csv_option
@options.answer_options
def statement(address: str | None, **given: Any) -> None:
    """Show a wallet's deposits, rewards and worth.

    This needs a folder that was made with `sync --wallet`. With no ADDRESS it shows each wallet of that folder.
    """
    if given["lots"] and given["by"]:
        raise click.UsageError("--lots lists every disposal: leave out --by.")
    from poly_pipeline.cli.statement import show_statement

    show_statement(_take_question(given, wallet=address), **given)


@click.command(epilog=example("event presidential election 2024 --plot election.png"))
@click.argument("text", nargs=-1, required=True)
@output_option("--plot", help="Draw the outcomes' prices into this .png, .svg or .pdf file.")
@options.window_options
@options.answer_options
def event(text: tuple[str, ...], **given: Any) -> None:
    """Show an event's outcomes, prices and volume.

    TEXT is words of its title, or its id, slug or Polymarket URL. In a pipe it prints CSV.
    """
    from poly_pipeline.cli.event import show_event

    show_event(" ".join(text), _take_question(given), **given)


@click.command(epilog=example("market fed cut december", "market 253591 --plot market.png"))
@click.argument("text", nargs=-1, required=True)
@output_option("--plot", help="Draw price, volume and open interest into this .png, .svg or .pdf file.")
@options.window_options
@options.csv_option
@options.answer_options
def market(text: tuple[str, ...], **given: Any) -> None:
    """Show a market's prices, volume and holders.

    TEXT is words of its question, or its id, slug, condition id, token id or Polymarket URL. With --csv it prints the
    market's daily prices and volume, or the markets that match.
    """
    from poly_pipeline.cli.market import show_market

    show_market(" ".join(text), _take_question(given), **given)


@click.group(epilog=example("top wallets --start 30d --tag politics"))
def top() -> None:
    """Rank wallets, events, markets or trades.

    Each prints a table on a terminal, and CSV in a pipe.
    """


@top.command(
    epilog=example(
        "top wallets --start 2026-01-01 --end 2026-02-01 --tag politics", "top wallets --by roi --min-volume 1e5"
    )
)
@click.option(
    "--by",
    type=click.Choice(list(ORDERS)),
    default="pnl",
    show_default=True,
    help="total is P&L plus rewards, and roi is P&L over volume.",
)
@click.option("--ascending", is_flag=True, help="The lowest first, as for the largest losses.")
@click.option(
    "--min-volume",
    type=click.FloatRange(0),
    help=f"Only wallets that traded this many dollars.  [default: {ORDERS['roi'].min_volume} for a ratio]",
)
@click.option(
    "--min-markets",
    type=click.IntRange(0, _MOST_ROWS),
    help=f"Only wallets with this many resolved markets.  [default: {ORDERS['win-rate'].min_markets} for win-rate]",
)
@options.basis_option
@options.window_options
@options.market_options
@_count_option
@options.answer_options
def wallets(count: int, as_json: bool, data_dir: str | None, **given: Any) -> None:
    """Rank the wallets that won or traded most.

    Polymarket's own contracts are left out.
    """
    from poly_pipeline.cli.leaderboard import show_leaderboard

    question = _take_question(given)
    show_leaderboard(question, Ranking(**given), count, as_json=as_json, data_dir=data_dir)


@top.command(epilog=example("top events --start 7d --tag sports"))
@options.window_options
@options.market_options
@_count_option
@options.answer_options
def events(count: int, as_json: bool, data_dir: str | None, **given: Any) -> None:
    """Rank events by the volume of all their markets."""
    from poly_pipeline.answers.asking import ask
    from poly_pipeline.answers.figures.rankings import top_events
    from poly_pipeline.cli.answering import show_rows
    from poly_pipeline.store.locations import lake_at

    answered = ask(lake_at(data_dir), _take_question(given), top_events, count)
    show_rows(answered, answered.value, as_json=as_json)


@top.command(epilog=example("top markets --start 7d --by move"))
@click.option(
    "--by",
    type=click.Choice(["volume", "move"]),
    default="volume",
    show_default=True,
    help="move is the change in price.",
)
@options.window_options
@options.market_options
@_count_option
@options.answer_options
def markets(by: Any, count: int, as_json: bool, data_dir: str | None, **given: Any) -> None:
    """Rank markets by volume, or by their price move."""
    from poly_pipeline.answers.asking import ask
    from poly_pipeline.answers.figures.rankings import top_markets
    from poly_pipeline.cli.answering import show_rows
    from poly_pipeline.store.locations import lake_at

    answered = ask(lake_at(data_dir), _take_question(given), top_markets, by, count)
    show_rows(answered, answered.value, as_json=as_json)


@top.command(epilog=example("top trades --start 6h"))
@options.window_options
@options.market_options
@_count_option
@options.answer_options
def trades(count: int, as_json: bool, data_dir: str | None, **given: Any) -> None:
    """List the largest trades.

    Each is listed once, from the side of the wallet that took the resting orders.
    """
    from poly_pipeline.answers.asking import ask
    from poly_pipeline.answers.figures.rankings import top_trades
    from poly_pipeline.cli.answering import show_rows
    from poly_pipeline.store.locations import lake_at

    answered = ask(lake_at(data_dir), _take_question(given), top_trades, count)
    show_rows(answered, answered.value, as_json=as_json)


@click.command(epilog=example("watch --tag politics --min-usd 10000"))
@options.repeatable("--wallet", "wallet", "Only this wallet's trades. Repeatable.")
@options.market_options
@click.option("--min-usd", type=click.FloatRange(0), default=0, help="Only trades of this many dollars or more.")
@click.option("--start", help=f"Begin here, and not now: {options.TIME}.")
@click.option("--after", "position", help="Resume after this position, which the last watch printed.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@click.option("--notify", is_flag=True, help="Also send the trades to POLY_NOTIFY_URL.")
@data_dir_option
def watch(
    min_usd: float, position: str | None, as_json: bool, notify: bool, data_dir: str | None, **asked: Any
) -> None:
    """Print new trades as they arrive.

    It only reads the folder, so `sync --follow` or Dagster's sensor must run beside it.
    """
    from poly_pipeline.cli.watch import run_watch

    run_watch(Question(**asked), min_usd, position, as_json, notify, data_dir)


@click.command(epilog=example("explore -d demo-data"))
@click.option("--port", type=click.IntRange(1, 65535), default=8501, show_default=True, help="The port to serve on.")
@data_dir_option
def explore(data_dir: str | None, port: int) -> None:
    """Browse a folder in your web browser.

    The pages only read, and only this machine can open them. It needs the extra `explore`.
    """
    from poly_pipeline.cli.explore import run_explore

    run_explore(data_dir, port)


@click.command(epilog=example('sql "SELECT date, sum(taker_usd) FROM daily_volume WHERE complete GROUP BY 1"'))
@click.argument("query")
@output_option("--output", "-o", help="Write to this .csv or .parquet file.")
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Let the query read this file or folder too. Repeatable.",
)
@options.answer_options
def sql(query: str, **given: Any) -> None:
    """Query the tables with SQL.

    This is DuckDB, in UTC. Every table is a view, and so are tokens, positions, balances, open_interest and payments;
    `SHOW TABLES` lists them. duckdb_views() and duckdb_columns() describe each in their column `comment`. A query reads
    only the folder, and writes only to --output. It prints a table on a terminal, and CSV in a pipe.
    """
    if given["output"] and given["as_json"]:
        raise click.UsageError("Give --output or --json, not both.")
    from poly_pipeline.cli.sql import run_sql

    run_sql(query, **given)


COMMANDS = (wallet, statement, event, market, top, watch, explore, sql)
