"""A CSV reader that copes with compression, a BOM, other separators, or a title above the header."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.csv

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.pipeline.imports.unpacking import opened

HEADER_WITHIN = 65_536  # The header must lie within this many bytes of the file's start.
LONGEST_LINE = 2**20
LINES_IN_A_BLOCK = 400_000  # Lines are limited as well as bytes, since a short line takes as much memory.
MOST_BAD_LINES = 10_000
MOST_EMPTY_LINES = 2_000_000  # This is about twice the rows that a spreadsheet can have.


class Header(NamedTuple):
    """The position and the format of a file's header line."""

    line: int
    size: int  # The number of bytes up to the end of the header's line.
    delimiter: str
    places: dict[str, int]  # The index of each column that was asked for.
    width: int  # The number of cells in a line.
    others: list[str]  # The names of the columns that were not asked for.
    is_padded: bool  # This is true if a space follows each delimiter.


class BadLine(NamedTuple):
    """A line that cannot be imported, and the reason. `cut_short` says that its end seems to be missing."""

    number: int
    cause: str
    text: str
    cut_short: bool = False


class CsvBlock(NamedTuple):
    """A consecutive piece of a CSV file, parsed into cells of text."""

    rows: pl.DataFrame  # The column `line` has each row's line number.
    misshapen: list[BadLine]  # The lines that have too many or too few cells.
    last_line: int
    end: int  # The offset at which the block ends, in the file's content as uncompressed UTF-8.


class CsvFile:
    """A CSV file that must have certain columns. With `member`, it is that file inside the tar archive `path`.

    `multiline` allows line breaks inside quoted cells.
    """

    def __init__(
        self, path: Path, columns: Collection[str], member: str | None = None, *, multiline: bool = False
    ) -> None:
        self.path, self._member, self._multiline = path, member, multiline
        self.title = f"{member} in {path}" if member else str(path)
        self.name = Path(member or path).name
        self.bytes_read = self._empty_lines = 0
        with self._unpacked() as stream:
            start = stream.read(HEADER_WITHIN)
            self._encoding = json.detect_encoding(start).removesuffix("-sig")
        as_utf_8 = start if self._encoding == "utf-8" else start.decode(self._encoding, "replace").encode()
        self.header = _find_header(self.title, as_utf_8, columns)

    def blocks(self, size: int, resume: tuple[int, int] | None = None) -> Iterator[CsvBlock]:
        """Yield the rows after the header in blocks of up to about `size` bytes.

        To continue after an earlier block, pass its `last_line` and `end` as `resume`.
        """
        line, offset = resume or (self.header.line, self.header.size)
        with self._unpacked() as stream:
            if self._encoding != "utf-8":
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), self._encoding, "utf-8")
            to_skip = offset
            while to_skip:
                skipped = len(stream.read(min(to_skip, size)))
                if not skipped:
                    break
                to_skip -= skipped
            # One buffer serves every block: fresh memory for each would cost a page fault every few rows.
            longest_rest = max(size, LONGEST_LINE)
            buffer = bytearray(longest_rest + LONGEST_LINE)
            rest = 0  # The buffer begins with this many bytes of a row that the last read left unfinished.
            while True:
                fresh = stream.readinto(memoryview(buffer)[rest : rest + size])
                filled = rest + fresh
                if not filled:
                    break
                cut = self._end_of_rows(buffer, filled) if fresh else filled
                rest = filled - cut
                if rest > longest_rest:
                    raise PipelineError(f"{self.title} has a line after line {line:,} that does not end; is it CSV?")
                self.bytes_read = self._raw_file.tell()
                for first, end in self._pieces(buffer, 0, cut):
                    offset += end - first
                    block = self._parse(memoryview(buffer)[first:end], line, offset)
                    line = block.last_line
                    yield block
                buffer[:rest] = buffer[cut:filled]

    def _pieces(self, content: bytearray, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Split a range of `content` between rows, and yield ranges of at most LINES_IN_A_BLOCK lines.

        A range that cannot be split may have up to four times as many.
        """
        lines = content.count(b"\n", start, end) or content.count(b"\r", start, end)
        middle = self._end_of_rows(content, (start + end) // 2) if lines > LINES_IN_A_BLOCK else start
        if middle > start:
            yield from self._pieces(content, start, middle)
            yield from self._pieces(content, middle, end)
        elif lines > 4 * LINES_IN_A_BLOCK:
            raise PipelineError(f"{self.title} has a row that does not end; is it CSV?")
        elif end > start:
            yield start, end

    def _end_of_rows(self, content: bytearray, filled: int) -> int:
        """Return the offset after the last complete row in `content[:filled]`, or 0 if there is none."""
        cut = content.rfind(b"\n", 0, filled) + 1 or content.rfind(b"\r", 0, filled) + 1
        # After an odd number of quotes, the line break lies inside a quoted cell.
        while self._multiline and cut and content.count(b'"', 0, cut) % 2:
            cut = content.rfind(b"\n", 0, content.rfind(b'"', 0, cut)) + 1
        return cut

    def _parse(self, content: memoryview, line: int, end: int) -> CsvBlock:
        """Parse complete rows into a block. They follow line number `line`, and end at the offset `end`."""
        header = self.header
        skipped: list[int] = []
        misshapen: list[BadLine] = []

        def set_aside(row: Any) -> str:
            """Note a row that has the wrong number of cells, and tell Arrow whether to skip it or to stop."""
            skipped.append(line + row.number)
            if row.text.strip(f' \t"{header.delimiter}'):
                cause = f"it has {row.actual_columns} cells where the header has {header.width}"
                misshapen.append(BadLine(line + row.number, cause, row.text, row.actual_columns < header.width))
            return "skip" if len(misshapen) <= MOST_BAD_LINES else "error"

        if header.is_padded and self._multiline:
            content = _without_padding(content, header.delimiter)

        names = {str(place): name for name, place in header.places.items()}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(content) + 1, column_names=list(map(str, range(header.width)))
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=header.delimiter,
                    newlines_in_values=self._multiline,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=list(names)),
            )
        except pa.ArrowInvalid as error:
            if len(misshapen) > MOST_BAD_LINES:
                raise too_many_bad_lines(self.title, misshapen[0]) from None
            raise PipelineError(
                f"{self.title} cannot be read after line {line:,}: {str(error)[:200]}. Save it as CSV in UTF-8."
            ) from None
        last_line = line + table.num_rows + len(skipped)
        lines = pl.int_range(line + 1, last_line + 1, eager=True)
        rows = pl.DataFrame(table).rename(names).with_columns(line=lines.filter(~lines.is_in(skipped)))
        is_empty = pl.all_horizontal(pl.col(*header.places) == "")
        self._empty_lines += len(skipped) - len(misshapen) + rows.select(is_empty.sum()).item()
        if self._empty_lines > MOST_EMPTY_LINES:
            raise PipelineError(f"{self.title} has over {MOST_EMPTY_LINES:,} empty lines. Remove them; is it CSV?")
        return CsvBlock(rows, misshapen, last_line, end)

    @contextmanager
    def _unpacked(self) -> Iterator[Any]:
        """Yield the decompressed stream, and keep the raw file so that its position can show the progress."""
        with opened(self.path, self._member) as (self._raw_file, stream):
            yield stream


def too_many_bad_lines(title: str, first: BadLine) -> PipelineError:
    """Return the error for a file with more than MOST_BAD_LINES bad lines, which names the first."""
    return PipelineError(
        f"{title}, line {first.number}: {first.cause}. Nothing was taken from the file. Over {MOST_BAD_LINES:,} lines "
        "are bad, which is too many to skip."
    )


def _without_padding(content: memoryview, delimiter: str) -> memoryview:
    """Return the CSV text without the spaces that follow delimiters.

    Arrow would keep such a space, and would treat a quote after it as part of the text.
    """
    text, plain = io.StringIO(str(content, "utf-8"), newline=""), io.StringIO()
    csv.writer(plain, delimiter=delimiter).writerows(csv.reader(text, delimiter=delimiter, skipinitialspace=True))
    return memoryview(plain.getvalue().encode())


def plain_name(cell: str) -> str:
    """Return a column's name for comparison: in lower case, without spaces, underscores, quotes or a BOM."""
    return re.sub(r"[\s_\"\ufeff]", "", cell).lower()


def _find_header(path: str, start: bytes, columns: Collection[str]) -> Header:
    """Return the first line of `start` that names all of `columns`, trying each delimiter.

    If there is none, raise PipelineError with the columns that the closest line lacks.
    """
    size = 0
    lacking = list(columns)
    for number, line in enumerate(start.splitlines(keepends=True), start=1):
        size += len(line)
        text = line.decode(errors="replace").strip("\r\n")
        for delimiter in ",;\t|":
            names = next(csv.reader([text], delimiter=delimiter), [])
            cells = [plain_name(name) for name in names]
            absent = [name for name in columns if plain_name(name) not in cells]
            if not absent:
                if twice := [name for name in columns if cells.count(plain_name(name)) > 1]:
                    raise PipelineError(f"{path} has two columns named {twice[0]}. Remove one of them.")
                places = {name: cells.index(plain_name(name)) for name in columns}
                others = [name.strip() for at, name in enumerate(names) if cells[at] and at not in places.values()]
                return Header(number, size, delimiter, places, len(cells), others, names[1].startswith(" "))
            lacking = min(lacking, absent, key=len)
    raise PipelineError(
        f"{path} has no header with the columns {', '.join(lacking)}. It must be a CSV file with poly_data's header "
        f"({','.join(columns)}), plain or ending in .xz, .gz or .zst."
    )
