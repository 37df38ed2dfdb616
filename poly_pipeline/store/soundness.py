"""Checking many files at once: a table's before DuckDB or a lazy scan reads them, and the caches before a run ends.

Which files were found sound is saved in the user's cache folder, since a reader writes nothing to the data folder.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from poly_pipeline.base.progress import Progress
from poly_pipeline.settings import load_query_settings
from poly_pipeline.store import parquet, sound_files
from poly_pipeline.store.parts import Part
from poly_pipeline.store.state import StateFile
from poly_pipeline.store.table import StoredTable

WORTH_REMEMBERING = 50_000_000  # Fewer bytes than this are checked so quickly that the result is not saved.


def require_undamaged(table: StoredTable, parts: Sequence[Part]) -> None:
    """Raise DamagedFile if one of these parts does not match its checksum. Files that passed lately are skipped.

    Afterwards the files of a published folder are on the disk, where a damaged copy has been replaced.
    """
    names = [table.lake.file_name(table.table, part.name) for part in parts]
    damage = find_damage(table.folder, names)
    table.bring(parts)
    if damage and (damage := find_damage(table.folder, names)):
        raise damage[0]


def find_damage(
    folder: Path, names: Sequence[str], check: Callable[[Path], None] | None = None
) -> list[parquet.DamagedFile]:
    """Return an error for each of the folder's named files that is damaged. One that is gone counts as sound.

    `check` raises DamagedFile, and by default checks a Parquet file. Files that passed it lately are skipped.
    """
    if not any(True for _ in _not_passed_lately(folder, names)):
        return []
    folder_id = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:32]
    saved = StateFile(load_query_settings().cache_dir.expanduser() / "checked" / f"{folder_id}.json")
    sound_files.restore(str(folder), saved.load().get("passed", {}))
    unchecked = list(_not_passed_lately(folder, names))
    damage = []
    with Progress(f"Checking {folder.name}", "files", len(unchecked)) as progress:
        for path, status in unchecked:
            try:
                with suppress(FileNotFoundError):  # A run has replaced it.
                    (check or parquet.check)(path)
                    sound_files.note_passed(str(path), status)
            except parquet.DamagedFile as error:
                damage.append(error)
            progress.advance(1)
    if sum(status.st_size for _, status in unchecked) >= WORTH_REMEMBERING:
        with suppress(OSError):  # Without a cache folder, each process checks for itself.
            saved.save({"passed": sound_files.entries_under(str(folder))})
    return damage


def _not_passed_lately(folder: Path, names: Sequence[str]) -> Iterator[tuple[Path, os.stat_result]]:
    for name in names:
        path = folder / name
        with suppress(FileNotFoundError):
            status = path.stat()
            if not sound_files.has_passed(str(path), status):
                yield path, status
