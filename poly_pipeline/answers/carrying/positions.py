"""Everyone's positions in memory. There are tens of millions, so they are sorted arrays of numbers.

Amounts are whole millionths in floats, whose sums are exact in any order.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from poly_pipeline.answers.carrying.codes import Array

T = TypeVar("T")

_TOKEN_BITS = 32
_PARTS_OF_A_UNIT = 1_000.0  # A worth is summed in billionths of a dollar, which is exact up to 9 billion dollars.
# Positions are kept in blocks of this many wallets. A change then copies one block at a time, and never all of them.
_WALLETS_IN_A_BLOCK = 2_048


class Rows(NamedTuple):
    """Positions, or changes to them. A key holds a wallet's number in its upper half, and a token's in its lower."""

    keys: Array
    shares: Array
    cash: Array
    has_traded: Array

    @staticmethod
    def of(wallets: Array, tokens: Array, shares: Array, cash: Array, has_traded: Array) -> "Rows":
        """Return the rows of these wallets and tokens, which are given by their numbers."""
        return Rows(wallets.astype(np.int64) << _TOKEN_BITS | tokens, shares, cash, has_traded)

    @property
    def wallets(self) -> Array:
        """The number of each row's wallet."""
        return self.keys >> _TOKEN_BITS

    @property
    def tokens(self) -> Array:
        """The number of each row's token."""
        tokens: Array = self.keys & (2**_TOKEN_BITS - 1)
        return tokens

    def at(self, places: Array | slice) -> "Rows":
        """Return the rows that an index, a mask or a slice picks."""
        return Rows(*(column[places] for column in self))

    def summed(self) -> "Rows":
        """Return the rows in the order of their keys, with those that have the same key added up."""
        rows = self.at(np.argsort(self.keys, kind="stable"))
        is_first = np.ones(len(rows.keys), bool)
        is_first[1:] = rows.keys[1:] != rows.keys[:-1]
        if is_first.all():
            return rows
        firsts = np.flatnonzero(is_first)
        return Rows(rows.keys[firsts], *(np.add.reduceat(column, firsts, dtype=column.dtype) for column in rows[1:]))

    def worth(self, marks: Array) -> Array:
        """Return each row's shares times its token's mark. Shares that have no price yet are worth what they cost."""
        worth: Array = self.shares * marks[self.tokens]
        unpriced = np.flatnonzero(np.isnan(worth))
        worth[unpriced] = np.where(self.shares[unpriced] == 0, 0, -self.cash[unpriced])
        return worth


NO_ROWS = Rows(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros(0, bool))


def joined(pieces: Iterable[Rows]) -> Rows:
    """Return the rows of all these pieces, one piece after another."""
    return Rows(*map(np.concatenate, zip(NO_ROWS, *pieces, strict=True)))


class Positions:
    """One row for each wallet and token, with all its changes so far added up."""

    def __init__(self) -> None:
        self._blocks: dict[int, Rows] = {}

    def __len__(self) -> int:
        return sum(len(block.keys) for block in self._blocks.values())

    def blocks(self) -> Iterator[Rows]:
        """Yield all rows in the order of their keys, a block at a time."""
        for number in sorted(self._blocks):
            yield self._blocks[number]

    def add(self, changes: Rows) -> None:
        """Add changes, in any order, to the positions."""
        by_block = _split_into_blocks(changes)

        def add_to(number: int) -> None:
            self._blocks[number] = _with_changes(self._blocks.get(number, NO_ROWS), by_block[number].summed())

        _for_each(add_to, list(by_block))

    def remove(self, is_removed: Array) -> Rows:
        """Remove and return the positions in the tokens for which `is_removed` is true."""

        def remove_from(number: int) -> Rows:
            block = self._blocks[number]
            goes = is_removed[block.tokens]
            if not goes.any():
                return NO_ROWS
            self._blocks[number] = block.at(~goes)
            return block.at(np.flatnonzero(goes))

        return joined(_for_each(remove_from, list(self._blocks)))

    def renumber_tokens(self, new_numbers: Array) -> None:
        """Give each token its new number. The tokens must stay in the same order."""
        for number, block in self._blocks.items():
            self._blocks[number] = Rows.of(block.wallets, new_numbers[block.tokens], *block[1:])

    def sum_by_wallet(self, amounts_of: Callable[[Rows], Array]) -> Array:
        """Return each wallet's rounded sum of the amounts that the function gives for its rows."""
        sums = np.zeros((max(self._blocks, default=0) + 1) * _WALLETS_IN_A_BLOCK)

        def sum_up(number: int) -> None:
            block, first = self._blocks[number], number * _WALLETS_IN_A_BLOCK
            sums[first : first + _WALLETS_IN_A_BLOCK] = rounded_sums(
                block.wallets - first, amounts_of(block), _WALLETS_IN_A_BLOCK
            )

        _for_each(sum_up, list(self._blocks))
        return sums


def rounded_sums(groups: Array, amounts: Array, group_count: int) -> Array:
    """Return each group's sum of the amounts, as a whole number that does not depend on their order."""
    # Whole millionths and their parts are summed apart, so that both sums are exact in floats, which never wrap around.
    whole = np.floor(amounts)
    parts = np.bincount(groups, np.rint((amounts - whole) * _PARTS_OF_A_UNIT), group_count)
    rounded: Array = np.rint(np.bincount(groups, whole, group_count) + parts / _PARTS_OF_A_UNIT)
    return rounded


def _split_into_blocks(rows: Rows) -> dict[int, Rows]:
    """Return the rows of each block of wallets, by the block's number."""
    if not len(rows.keys):
        return {}
    # Numbers of 16 bits are sorted in a single pass, and allow for 134 million wallets.
    numbers = (rows.wallets // _WALLETS_IN_A_BLOCK).astype(np.uint16)
    ordered = rows.at(np.argsort(numbers, kind="stable"))
    edges = pairwise([0, *np.bincount(numbers).cumsum().tolist()])
    return {number: ordered.at(slice(first, end)) for number, (first, end) in enumerate(edges) if first < end}


def _with_changes(block: Rows, changes: Rows) -> Rows:
    """Return the block with the changes added. Both are in the order of their keys, and have each key once."""
    if not len(block.keys):
        return changes
    places = np.searchsorted(block.keys, changes.keys)
    is_known = block.keys[np.minimum(places, len(block.keys) - 1)] == changes.keys
    known_places = places[is_known]
    for column, change in zip(block[1:], changes.at(is_known)[1:], strict=True):
        column[known_places] += change
    new, new_places = changes.at(~is_known), places[~is_known]
    if not len(new_places):
        return block
    return Rows(*(np.insert(column, new_places, added) for column, added in zip(block, new, strict=True)))


def _for_each(work: Callable[[int], T], block_numbers: list[int]) -> list[T]:
    """Return the results of the work on each block. Several blocks are worked on side by side."""
    if len(block_numbers) < 2:
        return [work(number) for number in block_numbers]
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, block_numbers))
