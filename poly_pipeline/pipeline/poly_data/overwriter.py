"""A writer that replaces a CSV file in place, and leaves alone the beginning that has not changed."""

import os
from collections.abc import Callable, Iterator
from typing import BinaryIO

import polars as pl

from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.pipeline.poly_data.formats import as_lines

ROWS_IN_A_PIECE = 50_000


class Overwriter:
    """A writer that skips bytes that are already right, and truncates the file at the first line that is not.

    `before_cut` is called with the offset just before any existing content is removed.
    """

    def __init__(self, file: BinaryIO, before_cut: Callable[[int], None] | None) -> None:
        self._file, self._before_cut = file, before_cut
        self.has_cut = False

    def write_rows(self, cells: pl.DataFrame) -> None:
        for content in lines_in_pieces(cells):
            self.write(content)

    def write(self, content: bytes) -> None:
        """Pass over what the file holds already, and from the first difference on replace the rest of the file."""
        if not self.has_cut:
            start = self._file.tell()
            found = self._file.read(len(content))
            if found == content:
                return
            same = common_length(found, content)
            if same < len(found):
                same = content.rfind(b"\n", 0, same) + 1
            self._file.seek(start + same)
            self.cut()
            content = content[same:]
        self._file.write(content)

    def cut(self) -> None:
        """Truncate the file at the current position and stop comparing. Only the first call has an effect."""
        position = self._file.tell()
        if not self.has_cut and os.fstat(self._file.fileno()).st_size > position:
            if self._before_cut:
                self._before_cut(position)
            self._file.truncate(position)
        self.has_cut = True

    def flush(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())


def lines_in_pieces(cells: pl.DataFrame) -> Iterator[bytes]:
    """Return the rows as CSV text in pieces. If there are several, they are formatted ahead in a thread."""
    texts = map(as_lines, cells.iter_slices(ROWS_IN_A_PIECE))
    return read_ahead(texts) if cells.height > ROWS_IN_A_PIECE else texts


def common_length(first: bytes, second: bytes) -> int:
    """Return the length of the longest prefix that the two have in common."""
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071
