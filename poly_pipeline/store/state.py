"""Every file under `lake/_state/`, and how it is read and written. Any of them may be lost or damaged.

Only just after a kill can a journal and its scratch files be the one copy of some rows, which are then fetched again.
"""

import json
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.store import files, parquet


class State(Enum):
    """The kinds of state file. Each value is the file's name, with `{}` for its owner, and what it is for."""

    LOCK = "{}.lock", "Keeps out other writers"
    JOURNAL = "{}.journal.json", "A replacement of parts that is under way"
    STAMP = "{}.stamp", "Changes with the table, so that a run knows when to list it again"
    INDEX = "{}.index.json", "The table's footers, so that thousands of files need not be opened"
    SETTLED = "{}.settled.json", "Up to when a derived table was current, and how the files stood then"
    VERIFIED = "{}.verified.json", "The ranges that equal a source, are confirmed, or need no more asking of the index"
    CHECKLIST = "{}.done.json", "The parts that a step or a check has dealt with"
    CSV_OFFSETS = "{}.offsets.json", "Where each part's rows end in a CSV file"
    AWAITED = "{}.awaited", "Which files of a derived table wait for which unknown tokens"
    KEYS = "keys/{}", "Which tokens, markets and wallets each file may hold"
    MARKET_HASHES = "hashes/{}.hashes", "A hash of each market, by which a run finds those that have changed"
    WALKS = "walks.json", "How far each of Gamma's listings has been walked"
    UNKNOWN_TOKENS = "unknown.tokens", "Traded tokens that Gamma does not know, and when to ask again"
    LOOKUPS = "{}.lookups.json", "Facts that are needed from outside the folder, and how far they were searched for"
    UNCONFIRMED = "unconfirmed.json", "Why the time that was skipped on an index's word could not be confirmed"
    COMPARED = "compared.json", "The volumes, or the listed positions, with which the folder was last compared"
    SHARES = "shares.json", "Each older part's traded shares by token, for the comparison with Gamma's volume"
    ASKED = "asked.json", "When the index was last asked again about skipped time, and what that cost"
    RANKED = "ranked.json", "When the leading wallets were last looked for, to fetch their names"
    DIGESTS = "digests.json", "The digest of each published file, so that it is not read again"
    PUBLISHED = "published.json", "Where the folder was last published, and that version's fingerprint"
    TROUBLE = "trouble.json", "Since when updates have failed, and whether POLY_NOTIFY_URL was told"
    MANIFEST_COPY = "manifest.copy.json", "Stands in for a lost `manifest.json`"
    IMPORT = "import/{}", "An import's rows until the whole file is read"
    DOWNLOADS = "downloads", "The one file of a public archive that is being imported"
    HUB_FILES = "hub.json", "Which version of each file on the hub was imported, and for which time"
    SCRATCH = "scratch/{}.tmp", "A file before it is renamed into a table"
    STEP_OUTPUTS = "dagster", "What Celery's workers hand each other"

    def name_for(self, owner: str = "") -> str:
        return str(self.value[0]).format(owner)


class StateFile:
    """A file with a checksum. One that is absent, or does not match its checksum, reads as empty."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def load(self) -> dict[str, Any]:
        content = self.load_bytes()
        return json.loads(content) if content else {}

    def save(self, value: object) -> None:
        files.replace_if_changed(self.path, _with_checksum(json.dumps(value).encode()))

    def load_bytes(self) -> bytes | None:
        """Return the content, or None if the file is absent or does not match its checksum."""
        with suppress(FileNotFoundError, NotADirectoryError):
            stored = self.path.read_bytes()
            content = stored[_CONTENT]
            if stored == _with_checksum(content):
                return content
        return None

    def save_bytes(self, content: bytes) -> None:
        """Save content that is cheap to make again, without flushing it to disk."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(_with_checksum(content))

    def load_notes(self) -> dict[str, Any]:
        """Return the notes that `save_rows` stored beside the rows, or none if the file is absent or damaged."""
        with suppress(FileNotFoundError, parquet.DamagedFile):
            parquet.check(self.path)
            return parquet.read_footer(self.path)
        return {}

    def load_rows(self) -> pl.DataFrame:
        """Return the rows that `save_rows` stored. Call it only after `load_notes` has found the file sound."""
        return parquet.read_rows(self.path)

    def save_rows(self, rows: pl.DataFrame, notes: dict[str, Any]) -> None:
        files.replace(self.path, parquet.encode(rows, notes))

    def remove(self) -> None:
        files.remove(self.path)


def _with_checksum(content: bytes) -> bytes:
    """Wrap the content with its checksum, in such a way that JSON content gives a JSON file."""
    return b'{"crc32": "%s", "content": %s}' % (files.checksum(content), content)


_CONTENT = slice(len(_with_checksum(b"")) - 1, -1)
