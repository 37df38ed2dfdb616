"""Working inside a Dagster op: our log goes to Dagster's, and failures become one clear message."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from poly_pipeline.base.errors import Failures, PipelineError, explain, is_for_the_doctor, joined, with_doctor
from poly_pipeline.base.spans import DAY, parse_time
from poly_pipeline.defs import runs
from poly_pipeline.defs.site import Site
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.run.start import prepare_folder


class _Forward(logging.Handler):
    """A log handler that passes our records on to a Dagster op's log."""

    def __init__(self, target: logging.Logger) -> None:
        super().__init__(logging.INFO)
        self._target = target
        self.thread = threading.current_thread()

    def emit(self, record: logging.LogRecord) -> None:
        self._target.log(record.levelno, record.getMessage())


@contextmanager
def opened_run(context: dg.OpExecutionContext, site: Site) -> Iterator[Run]:
    """Open the pipeline's run for an op: of the selected assets, or in a backfill of all assets for one window.

    Within the block our log goes to Dagster's, and an expected error becomes a Dagster failure.
    """
    ours = logging.getLogger("poly_pipeline")
    forward = _Forward(context.log)
    ours.setLevel(min(ours.getEffectiveLevel(), logging.INFO))
    # Dagster can drop an op half way, and its handler would then write to a run that is gone.
    ours.handlers = [
        each for each in ours.handlers if not (isinstance(each, _Forward) and each.thread is forward.thread)
    ]
    ours.addHandler(forward)
    try:
        if context.job_name == site.name("backfill"):
            run = _open_backfill(context, site)
        else:
            run = site.open(context.resources, site.ours(context.job_def.asset_layer.selected_asset_keys))
        runs.claim(context, run)
        yield run
    except (PipelineError, OSError) as error:
        failure = dg.Failure(with_doctor(explain(error), helps=is_for_the_doctor(error)), allow_retries=False)
    else:
        return
    finally:
        ours.removeHandler(forward)
    # With no chain of causes, Dagster shows the message once.
    raise failure from None


def _open_backfill(context: dg.OpExecutionContext, site: Site) -> Run:
    """Open the run of the day that was picked, or of the start and the end that were typed in the Launchpad."""
    pipeline = site.pipeline(context.resources)
    typed = [value for value in (pipeline.start, pipeline.end) if value not in (None, "")]
    if context.has_partition_key and not typed:
        day = parse_time(context.partition_key)
        run = site.open(context.resources, start=day, end=day + DAY)
    elif len(typed) == 2 and not context.has_partition_key:
        run = site.open(context.resources)
    else:
        raise dg.Failure(
            "A backfill takes either days that you pick under Partitions, or both a start and an end in the Launchpad, "
            f"with no partition. For a start alone, open the job {site.name('update')}, and choose Open launchpad in "
            "the menu beside Materialize all.",
            allow_retries=False,
        )
    if run.lake.manifest().start is None:
        # Otherwise this window would become the folder's start, and the next update would fetch everything since.
        prepare_folder(site.open(context.resources, start=None, end=None), to_fetch=True)
    return run


def raise_failures(failures: Failures, *, needs_doctor: bool = True) -> None:
    """Raise one Dagster failure that names all the failed assets, if there are any."""
    if failures:
        named = {runs.FAILED_ASSETS: ", ".join(failures)}
        raise dg.Failure(with_doctor(joined(failures), helps=needs_doctor), metadata=named, allow_retries=False)
