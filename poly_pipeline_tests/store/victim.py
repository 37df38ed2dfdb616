"""A run that dies, or finds the disk full, at its n-th change to a file, or a named one: `python victim.py JOB HOW N [FILE]`.

Prints the changes that it made, one a line, if it lives.
"""

import errno
import os
import sys
import threading
from pathlib import Path

from poly_pipeline.engine.run import Run
from poly_pipeline.engine.steps import run_steps
from poly_pipeline.errors import PipelineError, explain
from poly_pipeline.poly_data import adoption, csv_mirror, importing
from poly_pipeline.poly_data.csv_input import CsvFile
from poly_pipeline.poly_data.formats import FILL_HEADER
from poly_pipeline.settings import load_settings
from poly_pipeline.store import files, parts

KILLED = 9


def shrink_limits(set_attribute=setattr):
    """So that a few hundred rows make several parts, blocks and writes."""
    set_attribute(parts, "FULL_ROWS", 100)
    set_attribute(parts, "MOST_ROWS", 160)
    set_attribute(importing, "BLOCK_BYTES", 30_000)


def main(job, how, fatal, file=None):
    steps, counting = [], threading.RLock()

    def step(name, half_done=lambda: None):
        with counting:
            steps.append(name)
            if how == "kill" and fatal in (str(len(steps)), name):
                half_done()
                os._exit(KILLED)
            if how == "full" and len(steps) >= int(fatal) and name.startswith(("write", "append")):
                half_done()
                raise OSError(errno.ENOSPC, "No space left on device")

    def place(path):
        kind = Path(path).parent.parent.name if str(path).endswith(".parquet") else Path(path).name
        return "".join(letter for letter in kind if not letter.isdigit())

    rename, unlink, write, append = Path.replace, Path.unlink, files.write_durably, csv_mirror._Overwriter.write

    def renaming(self, target):
        step(f"rename {place(target)}")
        return rename(self, target)

    def unlinking(self, missing_ok=False):
        step(f"remove {place(self)}")
        return unlink(self, missing_ok)

    def writing(path, content):
        step(f"write {place(path)}", lambda: write(path, content[: len(content) // 2]))
        write(path, content)

    def appending(self, content):
        step(f"append {place(self._file.name)}", lambda: (append(self, content[:-9]), self.flush()))
        append(self, content)

    Path.replace, Path.unlink = renaming, unlinking
    files.write_durably, csv_mirror._Overwriter.write = writing, appending
    shrink_limits()
    try:
        run = Run(load_settings())
        if job == "import":
            adoption.adopt(run.lake, made_up=False)
            importing.import_fills(run.lake, CsvFile(Path(file), FILL_HEADER))
        else:
            run_steps(run)
    except (PipelineError, OSError) as error:
        sys.exit(explain(error))
    print("\n".join(steps))


if __name__ == "__main__":
    main(*sys.argv[1:])
