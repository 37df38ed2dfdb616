"""The versions of the stored format, and the translation of what older versions stored into today's terms.

No other module asks which format wrote a part. Each asks the `Part` about one of its `Shortcomings` instead.
"""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

from poly_pipeline.store import files, format_1

FORMAT_VERSION = 4  # the version of a data folder as a whole
CHECKSUMS_SINCE = 3  # the version from which the manifest and the state files have checksums
PART_FORMAT = 2  # the version in which the Parquet files last changed

# A file's checksum with this label covers the bytes before the Parquet footer, and not the footer itself.
CHECKSUM_WITHOUT_FOOTER = format_1.CHECKSUM_WITHOUT_FOOTER


class Shortcomings(NamedTuple):
    """The ways in which a format's files fall short of today's. `Part` has a property for each, which describes it."""

    has_unchecked_footer: bool = False
    may_lack_columns: bool = False
    claims_whole_days: bool = False
    ignores_refunds: bool = False


# These follow from a part's format version, and are not fields of `Part`. A new field would make the index of footers
# in every released folder unreadable, and that index is the only record of a part that was deleted from outside.
_NO_SHORTCOMINGS = Shortcomings()
_SHORTCOMINGS = {
    format_1.VERSION: Shortcomings(
        has_unchecked_footer=True, may_lack_columns=True, claims_whole_days=True, ignores_refunds=True
    ),
}


def shortcomings_of(part_format: int) -> Shortcomings:
    return _SHORTCOMINGS.get(part_format, _NO_SHORTCOMINGS)


def translate_footer(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a part's footer, of any format, with today's keys."""
    return format_1.translate_footer(stored) if format_1.wrote_footer(stored) else stored


def translate_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest, of any format, with today's keys."""
    return format_1.translate_manifest(stored)


def requires_checksum(footer: dict[str, Any]) -> bool:
    """Return whether this untranslated footer must come with a checksum of its own, so that it is damaged without."""
    return not format_1.wrote_footer(footer)


def former_state_name(name: str) -> str:
    """Return the name that a state file may still have in a folder that has not been migrated."""
    return format_1.RENAMED_STATE.get(name, name)


def update_state_names(folder: Path, version: int) -> None:
    """Give the state files of a folder of that version today's names, and delete those that are no longer used."""
    if version != format_1.VERSION:
        return
    for name, former in format_1.RENAMED_STATE.items():
        if (folder / former).exists():
            files.move(folder / former, folder / name)
    retired = [path for pattern in format_1.RETIRED_STATE for path in folder.glob(pattern)]
    for path in retired:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            files.remove(path)
