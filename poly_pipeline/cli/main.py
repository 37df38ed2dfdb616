"""The commands and their options. Each imports what it needs when it runs, so that --help answers at once."""

import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from poly_pipeline.errors import PipelineError, explain
from poly_pipeline.settings import source_names

_SOURCES = click.Choice(source_names(), case_sensitive=False)
_TIME = "a UTC date, an ISO time, Unix seconds, or 30d or 6h ago"

data_dir_option: Callable[[Callable[..., None]], Callable[..., None]] = click.option(
    "--data-dir", "-d", type=click.Path(file_okay=False, path_type=Path), help="The data folder.  [POLY_DATA_DIR]"
)


def _in_a_folder(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"There is no folder {path.parent}.")
    return path


output_option = partial(click.option, type=click.Path(dir_okay=False, path_type=Path), callback=_in_a_folder)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader, such as `head`, has had enough; without this Python complains again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except (PipelineError, OSError) as error:
            # A message can quote a market's question, whose escape codes would steer the terminal.
            raise click.ClickException(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", explain(error))) from None
        except KeyboardInterrupt:
            click.echo("Interrupted. What was finished is kept: run the same command to go on.", err=True)
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="poly-pipeline")
def main() -> None:
    """Polymarket's markets, fills and trades on your own disk: complete, exactly once and up to date.

    Settings are POLY_ variables, from the environment or a .env file.
    """


@main.command()
@click.option("--ui", is_flag=True, help="Then open Dagster's UI, on a chain that keeps growing.")
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True, help="The UI's port.")
@click.option(
    "--data-dir", "-d", type=click.Path(file_okay=False, path_type=Path), default="demo-data", show_default=True
)
def demo(ui: bool, port: int, data_dir: Path) -> None:
    """Run the whole pipeline offline, on made-up data. It ignores .env and the POLY_ settings."""
    from poly_pipeline.cli.demo import run_demo

    run_demo(data_dir, port if ui else None)


@main.command()
@click.option("--source", type=_SOURCES, help="Where fills come from.  [POLY_SOURCE]")
@click.option("--start", help=f"Included: {_TIME}, or `all`.  [POLY_START]")
@click.option("--end", help=f"Excluded: {_TIME}.  [POLY_END]")
@click.option("--end-ts", type=click.IntRange(0), help="Unix seconds, included, as in poly_data.")
@click.option("--workers", type=int, help="Segments fetched at once.  [POLY_WORKERS]")
@click.option("--ledger/--no-ledger", default=None, help="Also keep every movement of shares and cash.  [POLY_LEDGER]")
@data_dir_option
def sync(end_ts: int | None, **options: Any) -> None:
    """Fetch what is missing, and bring every table up to date."""
    if end_ts is not None:
        if options["end"] is not None:
            raise click.UsageError("Give --end or --end-ts, not both.")
        options["end"] = str(end_ts + 1)
    from poly_pipeline.cli.sync import run_sync

    run_sync(options)


@main.command()
@click.option("--json", "as_json", is_flag=True, help="For programs.")
@data_dir_option
def status(as_json: bool, data_dir: Path | None) -> None:
    """Show what the folder holds. Needs no network."""
    from poly_pipeline.cli.status import show_status

    show_status(data_dir, as_json)


@main.command()
@click.option("--source", type=_SOURCES, help="The source to try.  [POLY_SOURCE]")
@data_dir_option
def doctor(source: str | None, data_dir: Path | None) -> None:
    """Try the source, Gamma, the proxy, the clock, the disk and the folder. Stores nothing. Exits 1 on a failure."""
    from poly_pipeline.cli.doctor import run_doctor

    sys.exit(0 if run_doctor(source, data_dir) else 1)


@main.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--skip-bad-lines", is_flag=True, help="Leave out lines that cannot be read, and save them in backup/.")
@data_dir_option
def import_(file: Path, skip_bad_lines: bool, data_dir: Path | None) -> None:
    """Take in an orderFilled.csv (plain, .xz, .gz or .zst) or a tar archive of a poly_data folder. Needs no network."""
    from poly_pipeline.cli.importing import run_import

    run_import(file, skip_bad_lines, data_dir)


@main.command()
@click.option("--start", help=f"Check this whole window, not a sample. Included: {_TIME}, or `all`.")
@click.option("--end", help="Excluded.")
@click.option("--against", type=_SOURCES, help="The source to compare with.  [POLY_SOURCE]")
@click.option("--hours", type=click.IntRange(1), default=24, show_default=True, help="The size of the sample.")
@click.option("--repair", is_flag=True, help="Replace the ranges that differ.")
@click.option("--force", is_flag=True, help="Let --repair drop rows that came from the chain. They are backed up.")
@click.option("--offline", is_flag=True, help="Check the files against each other, and ask no source.")
@click.option("--balances", is_flag=True, help="Compare a sample of the ledger's balances with POLY_RPC_URL's.")
@click.option("--table", "tables", multiple=True, help="Only this table. Repeatable.")
@data_dir_option
def verify(offline: bool, balances: bool, against: str | None, force: bool, hours: int, **options: Any) -> None:
    """Fetch ranges again and compare them with the lake. Exits 1 on a difference."""
    if offline and against:
        raise click.UsageError("--offline asks no source: leave out --against.")
    if balances and (offline or options["repair"]):
        raise click.UsageError("--balances goes alone: it asks a node, and repairs nothing.")
    if force and not options["repair"]:
        raise click.UsageError("--force goes with --repair.")
    from poly_pipeline.cli.verify import verify_balances, verify_offline, verify_online

    if balances:
        sys.exit(0 if verify_balances(options["data_dir"]) else 1)
    agrees = verify_offline(**options) if offline else verify_online(against, force, hours, **options)
    sys.exit(0 if agrees else 1)


@main.command()
@click.argument("query")
@output_option("--output", "-o", help="Write to this .csv or .parquet file.")
@data_dir_option
def sql(query: str, output: Path | None, data_dir: Path | None) -> None:
    """Query the tables with DuckDB, in UTC.

    Every table is a view, and so are tokens and positions; `SHOW TABLES` lists them.
    Prints a table on a terminal, and CSV in a pipe.
    """
    from poly_pipeline.cli.sql import run_sql

    run_sql(query, output, data_dir)


@main.command()
@click.argument("text", nargs=-1, required=True)
@output_option("--plot", help="Draw price and volume into this .png, .svg or .pdf file.")
@click.option("--start", help=f"Included: {_TIME}.")
@click.option("--end", help="Excluded.")
@data_dir_option
def market(text: tuple[str, ...], plot: Path | None, start: str | None, end: str | None, data_dir: Path | None) -> None:
    """Show a market, by id, slug, condition id, token id, Polymarket URL or words of its question."""
    from poly_pipeline.cli.market import show_market

    show_market(" ".join(text), plot, start, end, data_dir)


@main.command()
@click.argument("address")
@output_option("--plot", help="Draw P&L over time into this .png, .svg or .pdf file.")
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="Positions to list, largest first.")
@data_dir_option
def wallet(address: str, plot: Path | None, top: int, data_dir: Path | None) -> None:
    """Show a wallet's positions and trading P&L."""
    from poly_pipeline.cli.wallet import show_wallet

    show_wallet(address, plot, top, data_dir)
