"""Writes that happen whole or not at all."""

import json
import os
from pathlib import Path
from typing import Any
from zlib import crc32

import tenacity

# On Windows a file cannot be replaced or removed while a reader has it open.
_while_open_elsewhere = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: isinstance(error, PermissionError) and os.name == "nt"),
    wait=tenacity.wait_exponential(multiplier=0.02, max=2),
    stop=tenacity.stop_after_delay(60),
    reraise=True,
)


def write_durably(path: Path, content: bytes) -> None:
    """Write the file and flush it to disk. If that fails, remove what was written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        # On a full disk, half a file would hold space that the user needs.
        path.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


@_while_open_elsewhere
def move(source: Path, target: Path) -> None:
    """Rename the file over any that is there, and sync the folder so that this survives a power cut."""
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
    _sync_folder(target.parent)


@_while_open_elsewhere
def remove(path: Path) -> None:
    """Delete the file if it exists, and sync the folder so that this survives a power cut."""
    if path.exists():
        path.unlink(missing_ok=True)
        _sync_folder(path.parent)


def replace(path: Path, content: bytes) -> None:
    """Replace the file's content atomically. Each file has one writer at a time, so one scratch name is enough."""
    scratch = path.with_name(path.name + ".tmp")
    write_durably(scratch, content)
    move(scratch, path)


def replace_if_changed(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        replace(path, content)


def save_json(path: Path, value: object) -> None:
    """Save plain JSON, for people and other programs to read. Our own state goes through `StateFile`."""
    replace_if_changed(path, json.dumps(value).encode())


def load_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in the file, or an empty one if the file is absent or broken."""
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def checksum(content: bytes) -> bytes:
    return b"%08x" % crc32(content)


def _sync_folder(folder: Path) -> None:
    """Flush the folder's entries to disk, so that a rename or a removal survives a power cut."""
    if os.name != "nt":  # Windows cannot open a folder, and journals renames itself
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
