"""A run that is stopped at one of its changes to a file.

`python victim.py run kill N` dies at the n-th change, or at the first of that name.
"""

import os
import sys
import threading
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest import mock

from poly_pipeline.base.errors import PipelineError, explain
from poly_pipeline.pipeline.imports import adoption, csv_files
from poly_pipeline.pipeline.imports.csv_input import CsvFile
from poly_pipeline.pipeline.poly_data.formats import FILL_HEADER
from poly_pipeline.pipeline.poly_data.overwriter import Overwriter
from poly_pipeline.pipeline.run.run import open_run
from poly_pipeline.pipeline.runner import run_steps
from poly_pipeline.settings import load_settings
from poly_pipeline.store import files, parts

KILLED = 9


def shrink_limits(set_attribute=setattr):
    """So that a few hundred rows make several parts, blocks and writes."""
    set_attribute(parts, "FULL_ROWS", 100)
    set_attribute(parts, "MOST_ROWS", 160)
    set_attribute(csv_files, "BLOCK_BYTES", 30_000)


@contextmanager
def watching_changes(on_change):
    """`on_change(name, half_done)` comes before each, while no other is made. `half_done()` makes a part of it."""
    rename, unlink, write, append = Path.replace, Path.unlink, files.write_durably, Overwriter.write
    one_at_a_time = threading.RLock()

    def place(path):
        kind = Path(path).parent.parent.name if str(path).endswith(".parquet") else Path(path).name
        return "".join(letter for letter in kind if not letter.isdigit())

    def renaming(self, target):
        with one_at_a_time:
            on_change(f"rename {place(target)}", lambda: None)
            return rename(self, target)

    def unlinking(self, missing_ok=False):
        with one_at_a_time:
            on_change(f"remove {place(self)}", lambda: None)
            return unlink(self, missing_ok)

    def writing(path, content):
        with one_at_a_time:
            on_change(f"write {place(path)}", lambda: write(path, content[: len(content) // 2]))
            write(path, content)

    def appending(self, content):
        def half_done():
            nonlocal content
            append(self, content[:-9])
            self.flush()
            content = content[-9:]

        with one_at_a_time:
            on_change(f"append {place(self._file.name)}", half_done)
            append(self, content)

    with (
        mock.patch.multiple(Path, replace=renaming, unlink=unlinking),
        mock.patch.object(files, "write_durably", writing),
        mock.patch.object(Overwriter, "write", appending),
    ):
        yield


def work(run, archive=None):
    if archive:
        adoption.adopt(run.lake, made_up=False)
        csv_files.import_fills(run.lake, CsvFile(Path(archive), FILL_HEADER))
    else:
        run_steps(run)


def main(_job, how, fatal, archive=None):
    numbers = count(1)

    def die(name, half_done):
        if how == "kill" and fatal in (str(next(numbers)), name):
            half_done()
            os._exit(KILLED)

    shrink_limits()
    try:
        with watching_changes(die):
            work(open_run(load_settings()), archive)
    except (PipelineError, OSError) as error:
        sys.exit(explain(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
