"""The commands and their options. Each imports what it needs when it runs, so that --help answers at once."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from poly_pipeline.base.errors import PipelineError, explain
from poly_pipeline.base.spans import parse_duration
from poly_pipeline.cli import questions
from poly_pipeline.cli.options import (
    TIME,
    data_dir_option,
    example,
    focus_options,
    opening_option,
    repeatable,
    window_options,
)
from poly_pipeline.model.origins import V1_ARCHIVE
from poly_pipeline.settings import load_settings, source_names

_SOURCES = click.Choice(source_names(), case_sensitive=False)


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
    """Polymarket's trade history on your own disk: trades, prices, volume and P&L.

    Begin with `poly-pipeline demo`. Settings are POLY_ variables, from the environment or a .env file.
    """


@main.command(epilog=example("demo"))
@click.option("--ui", is_flag=True, help="Then open Dagster's UI, on a chain that keeps growing.")
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True, help="The UI's port.")
@click.option(
    "--data-dir",
    "-d",
    type=click.Path(file_okay=False, path_type=Path),
    default="demo-data",
    show_default=True,
    help="The folder to fill.",
)
def demo(ui: bool, port: int, data_dir: Path) -> None:
    """Try it offline, on a made-up week of trading.

    This runs the whole pipeline, and ignores .env and the POLY_ settings.
    """
    from poly_pipeline.cli.demo import run_demo

    run_demo(data_dir, port if ui else None)


@main.command(epilog=example("sync --wallet @Theo4 -d theo", "sync --start 30d --opening", "sync --follow --keep 90d"))
@click.option("--source", type=_SOURCES, help="Where to read the chain.  [POLY_SOURCE]")
@click.option(
    "--start", help=f"Fetch from this time on: {TIME}, or `all`. A new folder starts an hour ago.  [POLY_START]"
)
@click.option("--end", help="Stop just before this time.  [POLY_END]")
@click.option("--end-ts", type=click.IntRange(0), help="The last Unix second to fetch, as in poly_data.")
@click.option("--workers", type=int, help="The most requests under way at once.  [POLY_WORKERS]")
@click.option(
    "--ledger/--no-ledger",
    default=None,
    help="Also keep transfers, splits, merges and payouts, which holders and open interest need.  [POLY_LEDGER]",
)
@focus_options
@click.option(
    "--scan",
    is_flag=True,
    default=None,
    help="With --wallet, --event or --market, read every block, and not only those that "
    "Polymarket's API points to.  [POLY_SCAN]",
)
@click.option("--keep", help="Delete whole days older than this, such as 90d.  [POLY_KEEP]")
@opening_option
@click.option("--dry-run", is_flag=True, help="Say what a run would fetch and delete, and store nothing.")
@click.option(
    "--yes",
    "-y",
    is_flag=True,
    help="Do not ask before a fetch of over 20 GB or an hour, or before --keep first deletes.",
)
@click.option("--follow", is_flag=True, help="Never end: stay seconds behind the chain, without Dagster.")
@click.option("--verbose", "-v", is_flag=True, help="At the end, list each table with its rows.")
@data_dir_option
def sync(end_ts: int | None, dry_run: bool, yes: bool, follow: bool, verbose: bool, **options: Any) -> None:
    """Fetch trades, or bring a folder up to date.

    It fetches only what the folder lacks, so you can stop it and run it again.
    """
    if end_ts is not None:
        if options["end"] is not None:
            raise click.UsageError("Give --end or --end-ts, not both.")
        options["end"] = str(end_ts + 1)
    settings = load_settings(**options)
    if dry_run or (sys.stdin.isatty() and sys.stdout.isatty() and not yes):
        from poly_pipeline.cli.dry_run import confirm_large_changes, show_forecast

        if dry_run:
            return show_forecast(settings)
        confirm_large_changes(settings)
    if follow:
        from poly_pipeline.cli.follow import run_follow

        return run_follow(settings)
    from poly_pipeline.cli.sync import run_sync

    return run_sync(options, verbose=verbose)


@main.command(epilog=example("status --check --max-lag 15m"))
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
@click.option("--check", is_flag=True, help="For cron and health checks: exit 1 if data is missing, damaged or old.")
@click.option("--max-lag", default="1h", show_default=True, help="How far behind the clock --check lets the folder be.")
@data_dir_option
def status(as_json: bool, check: bool, max_lag: str, data_dir: str | None) -> None:
    """Show what a folder has, and what it lacks."""
    from poly_pipeline.cli.status import check_status, show_status

    if (seconds := parse_duration(max_lag)) is None:
        raise click.UsageError("--max-lag is a length of time, such as 15m, 6h or 2d.")
    if check and as_json:
        raise click.UsageError("Give --check or --json, not both.")
    if check:
        sys.exit(0 if check_status(data_dir, seconds) else 1)
    show_status(data_dir, as_json)


@main.command(epilog=example("doctor --source rpc"))
@click.option("--source", type=_SOURCES, help="The source to try.  [POLY_SOURCE]")
@data_dir_option
def doctor(source: str | None, data_dir: str | None) -> None:
    """Check the services, the network and the folder.

    It also checks the proxy, the clock and the disk. It stores nothing, and exits with 1 on a failure.
    """
    from poly_pipeline.cli.doctor import run_doctor

    sys.exit(0 if run_doctor(source, data_dir) else 1)


@main.command("import", epilog=example("import orderFilled.csv.xz", f"import {V1_ARCHIVE} --start 2024-10-01"))
@click.argument("file")
@click.option("--skip-bad-lines", is_flag=True, help="Leave out lines that cannot be read, and save them in backup/.")
@window_options
@opening_option
@focus_options
@data_dir_option
def import_(file: str, skip_bad_lines: bool, start: str | None, end: str | None, **options: Any) -> None:
    """Import trades from files or a public archive.

    FILE is an orderFilled.csv (plain, .xz, .gz or .zst), a tar archive of a poly_data folder, a Parquet file or folder
    of a public archive, another data folder, or a published one. Of a URL, such as hf://datasets/OWNER/NAME, only the
    needed files are downloaded.
    """
    from poly_pipeline.cli.importing import run_import
    from poly_pipeline.store.locations import is_published

    origin = file if is_published(file) else click.Path(exists=True, path_type=Path)(file)
    run_import(origin, skip_bad_lines, load_settings(**options), start, end)


@main.command(epilog=example("publish s3://bucket/polymarket", "publish /srv/www/polymarket --table daily"))
@click.argument("publish_url", metavar="[DESTINATION]", required=False)
@repeatable("--table", "publish_tables", "Only this table, or `daily` for all daily ones. Repeatable.")
@click.option("--grace", "publish_grace", help="How long a replaced version stays readable.  [default: 1d]")
@click.option("--replace", "takes_over", is_flag=True, help="Take over a destination that holds another folder.")
@data_dir_option
def publish(takes_over: bool, **options: Any) -> None:
    """Share a folder through a bucket or a path.

    Only what is new is uploaded. DESTINATION is a path, or an s3://, gs:// or az:// URL. By default it is
    POLY_PUBLISH_URL.
    """
    from poly_pipeline.cli.publish import run_publish

    run_publish(load_settings(**options), takes_over=takes_over)


@main.command(epilog=example("verify --start 7d --against rpc", "verify --against polymarket -d theo"))
@click.option("--start", help=f"Check all from this time on, and not a sample: {TIME}, or `all`.")
@click.option("--end", help="Check up to just before this time.")
@click.option(
    "--against",
    type=click.Choice([*_SOURCES.choices, "polymarket"], case_sensitive=False),
    help="The source to compare with, or polymarket for its own figures of the folder's wallets.  [POLY_SOURCE]",
)
@click.option(
    "--hours", type=click.IntRange(1), default=24, show_default=True, help="How many hours to check, chosen at random."
)
@click.option("--repair", is_flag=True, help="Replace the ranges that differ.")
@click.option("--force", is_flag=True, help="Let --repair drop rows that came from the chain. They are backed up.")
@click.option("--offline", is_flag=True, help="Check the files against each other, and ask no source.")
@click.option("--balances", is_flag=True, help="Compare a sample of the ledger's balances with POLY_RPC_URL's.")
@click.option("--table", "tables", multiple=True, help="Only this table. Repeatable.")
@data_dir_option
def verify(offline: bool, balances: bool, against: str | None, force: bool, hours: int, **options: Any) -> None:
    """Compare a folder with the chain, and repair it.

    It fetches some hours again, and exits with 1 on a difference.
    """
    if offline and against:
        raise click.UsageError("--offline asks no source: leave out --against.")
    if balances and (offline or options["repair"]):
        raise click.UsageError("--balances goes alone: it asks a node, and repairs nothing.")
    if force and not options["repair"]:
        raise click.UsageError("--force goes with --repair.")
    if against == "polymarket" and (balances or any(options[name] for name in ("repair", "start", "end", "tables"))):
        raise click.UsageError("--against polymarket goes alone: it compares all time, and repairs nothing.")
    from poly_pipeline.cli.verify import verify_against_polymarket, verify_balances, verify_offline, verify_online

    if against == "polymarket":
        sys.exit(0 if verify_against_polymarket(options["data_dir"]) else 1)
    if balances:
        sys.exit(0 if verify_balances(options["data_dir"]) else 1)
    agrees = verify_offline(**options) if offline else verify_online(against, force, hours, **options)
    sys.exit(0 if agrees else 1)


for command in questions.COMMANDS:
    main.add_command(command)
