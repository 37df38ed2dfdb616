"""The migration of an older folder's state files, and how they are read until then."""

from pathlib import Path
from typing import Any

from poly_pipeline.store import files, formats
from poly_pipeline.store.state import State, StateFile

# State files had no checksum before version 3. Most are caches, which are made again, but these must be carried over.
RECORDS = (State.JOURNAL, State.VERIFIED)


class FormerRecord(StateFile):
    """One of RECORDS in a folder that is not fully migrated. It may have its old name, and may lack a checksum."""

    def __init__(self, path: Path) -> None:
        former = path.with_name(formats.former_state_name(path.name))
        super().__init__(former if former.exists() else path)

    def load(self) -> dict[str, Any]:
        return files.load_json(self.path) if self.load_bytes() is None else super().load()


def migrate_state(folder: Path, version: int) -> None:
    """Bring the state files in `folder` from that version to today's. It is safe to repeat after a kill."""
    formats.update_state_names(folder, version)
    records = [path for kind in RECORDS for path in folder.glob(kind.name_for("*"))]
    for path in records:
        StateFile(path).save(FormerRecord(path).load())
