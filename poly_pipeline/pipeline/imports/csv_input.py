"""Opening CSV files as people save them: compressed, with a BOM, other separators, or a title above the header."""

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

HEADER_WITHIN = 65_536
LONGEST_LINE = 2**20
LINES_IN_A_BLOCK = 400_000  # a short line takes as much memory as a long one
MOST_BAD_LINES = 10_000
MOST_EMPTY_LINES = 2_000_000  # a spreadsheet has half as many rows


class Header(NamedTuple):
    line: int
    size: int  # bytes up to the end of the header's line
    delimiter: str
    places: dict[str, int]
    width: int
    others: list[str]  # named columns that were not asked for
    is_padded: bool  # a space follows each delimiter


class BadLine(NamedTuple):
    number: int
    cause: str
    text: str
    cut_short: bool = False


class Block(NamedTuple):
    """Rows as text, with their `line` numbers, and the lines that have too many or too few cells."""

    rows: pl.DataFrame
    misshapen: list[BadLine]
    last_line: int
    end: int


class CsvFile:
    """A file, or with `member` one inside a tar archive."""

    def __init__(
        self, path: Path, columns: Collection[str], member: str | None = None, *, multiline: bool = False
    ) -> None:
        self.path, self._member, self._multiline = path, member, multiline
        self.title = f"{member} in {path}" if member else str(path)
        self.name = Path(member or path).name
        self.bytes_read = self._empty_lines = 0
        with self._unpacked() as stream:
            self._encoding = json.detect_encoding(start := stream.read(HEADER_WITHIN)).removesuffix("-sig")
        as_utf_8 = start if self._encoding == "utf-8" else start.decode(self._encoding, "replace").encode()
        self.header = _find_header(self.title, as_utf_8, columns)

    def blocks(self, size: int, resume: tuple[int, int] | None = None) -> Iterator[Block]:
        """The file in blocks of whole rows, after the header or after an earlier block's `last_line` and `end`."""
        line, offset = resume or (self.header.line, self.header.size)
        with self._unpacked() as stream:
            if self._encoding != "utf-8":
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), self._encoding, "utf-8")
            to_skip = offset
            while to_skip and (skipped := len(stream.read(min(to_skip, size)))):
                to_skip -= skipped
            # One buffer serves every block: fresh memory for each would cost a page fault every few rows.
            longest_rest, rest = max(size, LONGEST_LINE), 0
            buffer = bytearray(longest_rest + LONGEST_LINE)
            while filled := rest + (fresh := stream.readinto(memoryview(buffer)[rest : rest + size])):
                cut = self._end_of_rows(buffer, filled) if fresh else filled
                rest = filled - cut
                if rest > longest_rest:
                    raise PipelineError(f"{self.title} has a line after line {line:,} that does not end; is it CSV?")
                self.bytes_read = self._packed.tell()
                for first, end in self._pieces(buffer, 0, cut):
                    offset += end - first
                    block = self._parse(memoryview(buffer)[first:end], line, offset)
                    line = block.last_line
                    yield block
                buffer[:rest] = buffer[cut:filled]

    def _pieces(self, content: bytearray, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Whole rows, in ranges of at most LINES_IN_A_BLOCK lines."""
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
        cut = content.rfind(b"\n", 0, filled) + 1 or content.rfind(b"\r", 0, filled) + 1
        while self._multiline and cut and content.count(b'"', 0, cut) % 2:
            cut = content.rfind(b"\n", 0, content.rfind(b'"', 0, cut)) + 1
        return cut

    def _parse(self, content: memoryview, line: int, end: int) -> Block:
        header, skipped, misshapen = self.header, [], []

        def set_aside(row: Any) -> str:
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
        return Block(rows, misshapen, last_line, end)

    @contextmanager
    def _unpacked(self) -> Iterator[Any]:
        with opened(self.path, self._member) as (self._packed, stream):
            yield stream


def too_many_bad_lines(title: str, first: BadLine) -> PipelineError:
    return PipelineError(
        f"{title}, line {first.number}: {first.cause}. Nothing was taken from the file. Over {MOST_BAD_LINES:,} lines "
        "are bad, which is too many to skip."
    )


def _without_padding(content: memoryview, delimiter: str) -> memoryview:
    """Arrow would keep the space after a delimiter, and take a quote after it for text."""
    text, plain = io.StringIO(str(content, "utf-8"), newline=""), io.StringIO()
    csv.writer(plain, delimiter=delimiter).writerows(csv.reader(text, delimiter=delimiter, skipinitialspace=True))
    return memoryview(plain.getvalue().encode())


def plain_name(cell: str) -> str:
    return re.sub(r"[\s_\"\ufeff]", "", cell).lower()


def _find_header(path: str, start: bytes, columns: Collection[str]) -> Header:
    size, lacking = 0, list(columns)
    for number, line in enumerate(start.splitlines(keepends=True), start=1):
        size += len(line)
        text = line.decode(errors="replace").strip("\r\n")
        for delimiter in ",;\t|":
            cells = list(map(plain_name, names := next(csv.reader([text], delimiter=delimiter), [])))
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
