"""The format's versions, and the migration of the few state files that are no caches."""

import shutil
from pathlib import Path
from typing import Any

from poly_pipeline.store import files, format_1
from poly_pipeline.store.state import State, StateFile

FORMAT_VERSION = 3  # of a folder
PART_FORMAT = 2  # the version in which the Parquet files last changed

# State files had no checksum before version 3. Most are caches, which are made again; these are not.
RECORDS = (State.JOURNAL, State.VERIFIED)


class FormerRecord(StateFile):
    """One of RECORDS in a folder that has not been migrated, or only in part."""

    def __init__(self, path: Path) -> None:
        former = path.with_name(format_1.RENAMED_STATE.get(path.name, path.name))
        super().__init__(former if former.exists() else path)

    def load(self) -> dict[str, Any]:
        return files.load_json(self.path) if self.load_bytes() is None else super().load()


def migrate_state(folder: Path, version: int) -> None:
    """Safe to repeat after a kill."""
    if version == 1:
        for name, former in format_1.RENAMED_STATE.items():
            if (folder / former).exists():
                files.move(folder / former, folder / name)
        for path in [path for pattern in format_1.RETIRED_STATE for path in folder.glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else files.remove(path)
    for path in [path for kind in RECORDS for path in folder.glob(kind.name_for("*"))]:
        StateFile(path).save(FormerRecord(path).load())
