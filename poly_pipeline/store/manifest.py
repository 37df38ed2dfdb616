"""The manifest, in which a folder remembers what it has been asked to hold."""

import json
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import Span
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.payers import Payers
from poly_pipeline.store import files
from poly_pipeline.store.formats import CHECKSUMS_SINCE, FORMAT_VERSION, translate_manifest


@dataclass(frozen=True)
class Manifest:
    made_up: bool = False  # the data is invented, as in the demo
    start: int | None = None
    after_id: str | None = None  # a poly_data cursor began the folder in the middle of second `start`
    csv_start: int | None = None  # the first start: the cursor and the CSV files describe the range around it
    exchanges: tuple[str, ...] = ()  # the exchanges that a range must hold for the cursor to pass it
    adopted: bool = False  # whatever poly_data left in the folder has been taken in
    windows: tuple[Span, ...] = ()  # one-off windows that were begun and are not yet whole
    ledger: bool = False
    focus: Focus = Focus()  # noqa: RUF009
    kept_from: int = 0  # POLY_KEEP has dropped what was before this
    payers: Payers = ()  # added payers of rewards; none is ever removed, since parts name them
    id: str = ""  # random, from its first publishing on, so that a destination can tell it from another folder

    def with_payers(self, payers: Payers) -> "Manifest":
        """Return the manifest with these payers added. A payer that it already has takes the new kind."""
        return replace(self, payers=tuple(dict([*self.payers, *payers]).items()))

    def as_stored(self) -> dict[str, object]:
        """Return the content of manifest.json, with the format version and a checksum."""
        fields = {"format_version": FORMAT_VERSION, **asdict(self)}
        return fields | {"crc32": _checksum(fields)}


def read_manifest(path: Path) -> Manifest | None:
    """Return the manifest at `path`, or None if the file is absent.

    Raise ValueError if it is damaged, and PipelineError if a newer release wrote it.
    """
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return parse_manifest(content, str(path))


def parse_manifest(content: bytes, path: str) -> Manifest:
    """Return the manifest in these bytes, which came from `path`. It raises as `read_manifest` does."""
    try:
        return _parse(content, path)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(error) from None


@lru_cache(8)  # A run reads the manifest hundreds of times, and one with a focus can be long.
def _parse(content: bytes, path: str) -> Manifest:
    stored = translate_manifest(json.loads(content))
    version = stored["format_version"]
    if version > FORMAT_VERSION:
        raise PipelineError(
            f"{path} has format version {version}, and this poly-pipeline reads up to {FORMAT_VERSION}. "
            "It was written by a newer release: upgrade poly-pipeline."
        )
    if ("crc32" in stored or version >= CHECKSUMS_SINCE) and stored.pop("crc32") != _checksum(stored):
        raise ValueError("it does not match its checksum")
    del stored["format_version"]
    stored["windows"] = tuple(Span(*span) for span in stored.get("windows", ()))
    stored["payers"] = tuple(map(tuple, stored.get("payers", ())))
    stored["exchanges"] = tuple(stored["exchanges"])
    stored["focus"] = Focus.of_stored(stored.get("focus", {}))
    return Manifest(**stored)


def _checksum(fields: dict[str, object]) -> str:
    return files.checksum(json.dumps(fields).encode()).decode()
