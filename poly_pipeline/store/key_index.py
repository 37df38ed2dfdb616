"""Which files may hold a wallet, a market or a token: a Bloom filter for each file, so that a query opens few.

A filter is blocks of eight words. A key sets one bit in each of seven words of its block, and the eighth is a checksum.
A block that is absent or fails its checksum answers "maybe", so a lost or damaged filter only costs time.
"""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.store.keys import HASH_ID, keys_of
from poly_pipeline.store.parquet import DamagedFile
from poly_pipeline.store.parts import Part
from poly_pipeline.store.soundness import find_damage
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, Transaction

KEYS_IN_A_BLOCK = 20  # this gives one false "maybe" in 10,000
_BLOCK_BYTES = 64
_FEW_KEYS = 16  # for more, reading the whole filter is quicker than seeking
_FIRST_KEYS = 1_000
_MOST_KEYS = 20_000  # among more, nearly every filter gives a false "maybe"
_PROBES_AT_ONCE = 200_000
_FEW_ROWS = 1_000

Words = NDArray[np.uint64]


def may_hold(table: StoredTable, parts: Sequence[Part], texts: Sequence[str] | pl.Series) -> list[Part]:
    """Return the parts that may have one of `texts` in an indexed column."""
    if len(texts) > _MOST_KEYS:
        return list(parts)
    keys = keys_of(pl.Series(texts, dtype=pl.String)).to_numpy()
    # Among many keys, the first few already find most of the parts that hold any.
    found = {part.name for part in _matching_parts(table, parts, keys[:_FIRST_KEYS])}
    rest = [part for part in parts if part.name not in found]
    found |= {part.name for part in _matching_parts(table, rest, keys[_FIRST_KEYS:])}
    return [part for part in parts if part.name in found]


def rows_with(table: StoredTable, parts: Sequence[Part], column: str, texts: pl.Series) -> pl.DataFrame:
    """Return the rows of `parts` that have one of `texts` in `column`, which must be indexed."""
    if texts.is_empty():
        return table.table.empty()
    filled = [part for part in parts if part.rows]
    if not filled:
        return table.table.empty()
    wanted = texts.drop_nulls().unique()
    is_wanted = pl.col(column).is_in(wanted.implode())
    found = table.gather(may_hold(table, filled, wanted), lambda rows: rows.filter(is_wanted))
    return pl.concat([table.table.empty(), *found])


def _matching_parts(table: StoredTable, parts: Sequence[Part], keys: Words) -> list[Part]:
    """Return the parts whose filter answers "maybe" for at least one of the keys."""
    if not len(keys):
        return []
    owners = {part.name: f"{table.name}/{_filter_name(part)}" for part in parts}
    table.lake.bring_state(State.KEYS, owners.values())
    masks = _masks(keys)
    found = []
    at_once = max(1, _PROBES_AT_ONCE // len(keys))
    for first in range(0, len(parts), at_once):
        some = parts[first : first + at_once]
        read = [_blocks_for(table.lake.state_path(State.KEYS, owners[part.name]), keys) for part in some]
        blocks = np.frombuffer(b"".join(content for _, content in read), np.uint64).reshape(len(some), len(keys), 8)
        sizes = np.array([[size] for size, _ in read], np.uint64)
        is_unsound = blocks[..., 7] != _checksum(blocks, _block_numbers(keys, sizes), sizes)
        maybe = (((blocks[..., :7] & masks) == masks).all(axis=2) | is_unsound).any(axis=1)
        found += [part for part, is_possible in zip(some, maybe, strict=True) if is_possible]
    return found


def update_index(table: Transaction) -> None:
    """Write the filters that are missing or damaged, and delete those that are out of date.

    The newest part gets none, since it still grows.
    """
    if not table.table.indexed:
        return
    # A focus makes thousands of tiny files, and nearly all of them hold what is asked for.
    least_derived_rows = _FEW_ROWS if table.lake.manifest().focus else 1
    parts = [part for part in table.parts() if part.rows >= (least_derived_rows if part.recipe_version else 1)]
    if parts and parts[-1].has_time:
        parts.pop()
    wanted = {_filter_name(part): part for part in parts}
    folder = _folder(table)
    present = set(os.listdir(folder)) if os.path.isdir(folder) else set()  # noqa: PTH112, PTH208
    for name in present - wanted.keys():
        with suppress(OSError):
            os.unlink(f"{folder}/{name}")  # noqa: PTH108
    if table.name not in table.lake.tables_with_checked_filters:
        table.lake.tables_with_checked_filters.add(table.name)
        damage = find_damage(Path(folder), sorted(present & wanted.keys()), _check_filter)
        present -= {error.path.name for error in damage}
    lacking = [part for name, part in wanted.items() if name not in present]
    with Progress(f"Indexing {table.name}", "files", len(lacking)) as progress:
        for part, rows in read_ahead(table.each_with_rows(lacking, table.table.indexed)):
            keys = keys_of(pl.concat(rows.cast(pl.String).get_columns()).drop_nulls()).unique().to_numpy()
            path = table.lake.state_path(State.KEYS, f"{table.name}/{_filter_name(part)}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_build_filter(keys).tobytes())
            progress.advance(1)


def _check_filter(path: Path) -> None:
    """Raise DamagedFile unless every block of the filter matches its checksum."""
    content = path.read_bytes()
    if not content or len(content) % _BLOCK_BYTES:
        raise DamagedFile(path, "it is cut short")
    blocks = np.frombuffer(content, np.uint64).reshape(-1, 8)
    if (blocks[:, 7] != _checksum(blocks, np.arange(len(blocks), dtype=np.uint64), np.uint64(len(blocks)))).any():
        raise DamagedFile(path, "it does not match its checksum")


def _folder(table: StoredTable) -> str:
    return str(table.lake.state_path(State.KEYS, table.name))


def _filter_name(part: Part) -> str:
    """Return the file name of the part's filter. It changes with the part's rows, so no outdated filter is used."""
    content = f"{HASH_ID} {part.rows_id} {part.inputs} {part.notes.get('listed')} {part.notes.get('looked_up')}"
    return f"{part.name.replace('/', '-').removesuffix('.parquet')}.{part.rows}.{zlib.crc32(content.encode()):08x}"


def _build_filter(keys: Words) -> Words:
    """Return the blocks of a filter that holds these keys."""
    size = np.uint64(len(keys) // KEYS_IN_A_BLOCK + 1)
    blocks = np.zeros((int(size), 8), np.uint64)
    places = _block_numbers(keys, size)
    masks = _masks(keys)
    for word in range(7):
        np.bitwise_or.at(blocks[:, word], places, masks[:, word])
    blocks[:, 7] = _checksum(blocks, np.arange(size, dtype=np.uint64), size)
    return blocks


def _blocks_for(path: Path, keys: Words) -> tuple[int, bytes]:
    """Return the filter's number of blocks, and the bytes of each key's block.

    A filter that cannot be read gives zeros, which fail their checksum.
    """
    with suppress(OSError), path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size // _BLOCK_BYTES
        if size and len(keys) > _FEW_KEYS:
            blocks = np.frombuffer(file.read(size * _BLOCK_BYTES), np.uint64).reshape(size, 8)
            return size, blocks[_block_numbers(keys, np.uint64(size))].tobytes()
        if size:
            pieces = []
            for key in keys.tolist():
                file.seek((key >> 42) % size * _BLOCK_BYTES)
                pieces.append(file.read(_BLOCK_BYTES))
            return size, b"".join(pieces)
    return 1, bytes(_BLOCK_BYTES * len(keys))


def _block_numbers(keys: Words, size: Words | np.uint64) -> Words:
    """Return the number of each key's block, which its highest 22 bits choose."""
    places: Words = (keys >> np.uint64(42)) % size
    return places


def _masks(keys: Words) -> Words:
    """Return the bit that each key sets in each of the seven words. Six of its lowest 42 bits choose each one."""
    masks: Words = np.uint64(1) << (keys[:, None] >> np.arange(0, 42, 6, dtype=np.uint64) & np.uint64(63))
    return masks


def _checksum(blocks: Words, places: Words, size: Words | np.uint64) -> Words:
    """Return each block's checksum. It covers the block's number and the filter's size, so truncation shows too."""
    checksums: Words = np.bitwise_xor.reduce(blocks[..., :7], axis=-1) ^ (places + (size << np.uint64(32)))
    return checksums
