"""Opening a folder to read, from whatever a user gives for it."""

import os
from pathlib import Path

from poly_pipeline.settings import is_url, load_query_settings, local_folder
from poly_pipeline.store.lake import Lake

POINTER = "published.json"  # This object marks a published folder, and names its newest version.
Location = str | os.PathLike[str]


def lake_at(location: Location | None = None) -> Lake:
    """Return the data folder at a path, or the published one at a path or a URL. The default is POLY_DATA_DIR."""
    text = os.fspath(location) if location else load_query_settings().data_dir
    if is_published(text):
        from poly_pipeline.store.published.lake import open_published  # It needs an extra.

        return open_published(text)
    return Lake(local_folder(Path(text)))


def is_published(location: str) -> bool:
    """Return whether this is a URL, or the path of a published folder. A fingerprint may follow a `#`."""
    return is_url(location) or (Path(location.partition("#")[0]).expanduser() / POINTER).is_file()
