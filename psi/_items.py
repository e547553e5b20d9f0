"""Items, hashed once and reduced to their distinct digests."""

import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from psi import _archive
from psi._cached import cached_property
from psi._columns import Column, Encoder, Packed, as_column, numbered_batches
from psi._errors import require_choice
from psi._kernels import sets
from psi._kernels.jit import Array, choose_threads
from psi._kernels.sha256 import sha256
from psi._limits import filled_rows


@dataclass(frozen=True, eq=False, repr=False)
class Digests:
    """All that a protocol knows of a side's rows."""

    distinct: Array  # uint8 (n, 32): SHA-256 of each distinct item, in first-seen order.
    of_row: Array  # int32: each row's place in `distinct`, or -1 for a row that never matches.

    @classmethod
    def hash(cls, batches: Iterable[Packed], threads: int, expected: int = 0) -> Self:
        """`expected` is the number of rows if it is known, which saves growing the array."""
        rows, present, used = np.empty((expected, 32), np.uint8), [np.empty(0, bool)], 0
        seen = 0
        for data, starts, ends in batches:
            present.append(filled := filled_rows(starts, ends, seen))
            seen += len(filled)
            if not filled.all():
                starts, ends = starts[filled], ends[filled]
            if used + len(starts) > len(rows):
                rows, old = np.empty((2 * used + len(starts), 32), np.uint8), rows
                rows[:used] = old[:used]
                del old
            sha256(data, starts, ends, threads=threads, out=rows[used : used + len(starts)])
            used += len(starts)
        return cls.group(rows[:used], np.concatenate(present))

    @classmethod
    def group(cls, rows: Array, filled: Array) -> Self:
        """From a digest for each true entry of `filled`."""
        first = sets.first_equal(rows)
        is_first = first == np.arange(len(rows), dtype=np.int32)
        if is_first.all() and filled.all():
            return cls(rows, first)
        of_row = np.full(len(filled), -1, np.int32)
        of_row[filled] = (np.cumsum(is_first, dtype=np.int32) - 1)[first]
        return cls(rows.compress(is_first, 0), of_row)

    def snapshot(self) -> _archive.Arrays:
        return {"distinct": self.distinct, "of_row": self.of_row}

    @classmethod
    def restore(cls, arrays: _archive.Arrays) -> Self:
        distinct = _archive.array(arrays, "distinct", "u1", -1, 32)
        self = cls(
            distinct, _archive.array(arrays, "of_row", "i4", -1, within=range(-1, len(distinct)))
        )
        _archive.require(len(self.first_row) == len(self))
        return self

    def __len__(self) -> int:
        return len(self.distinct)

    @cached_property
    def copies(self) -> Array:
        """How many rows hold each distinct item."""
        return np.bincount(self.of_row + 1, minlength=len(self) + 1)[1:].astype("<u4")

    @cached_property
    def first_row(self) -> Array:
        """The first row that holds each distinct item."""
        # In first-seen order, the running maximum rises exactly at those rows.
        return np.flatnonzero(np.diff(np.maximum.accumulate(self.of_row), prepend=-1))

    @cached_property
    def fingerprint(self) -> str:
        """Changes if any row changes or moves. It allows guesses at the rows: never send it."""
        state = hashlib.sha256(len(self).to_bytes(8, "little"))
        state.update(self.distinct.reshape(-1).data)
        state.update(self.of_row.astype("<i4", copy=False).data)
        return state.hexdigest()


def per_row(of_row: Array, size: int, places: Array, values: Array | int) -> Array:
    """int64 for each row: the value of its distinct item if that is among `places`, else 0."""
    table = np.zeros(size + 1, np.int64)  # The extra entry answers for -1.
    table[places] = values
    return table[of_row]


class Items:
    """Items hashed once, for use in any number of runs.

    `trim` strips white space from each item and `casefold` ignores case, as the `str`
    methods do. Both sides of a run must choose the same options.
    """

    def __init__(
        self,
        items: Iterable[Any],
        *,
        trim: bool = False,
        casefold: bool = False,
        threads: int | None = None,
    ) -> None:
        require_choice("trim", trim, (False, True))
        require_choice("casefold", casefold, (False, True))
        self._encoder = Encoder(trim, casefold)
        self._column: Column = items._column if isinstance(items, Items) else as_column(items)
        packed = self._encoder.column(self._column)
        self._digests = Digests.hash(packed, choose_threads(threads), len(self._column))

    @classmethod
    def _streamed(
        cls, rows: Iterable[Any], trim: bool, casefold: bool, threads: int | None
    ) -> Self:
        """Without keeping the rows, so a result has their indices but not the items."""
        self = cls.__new__(cls)
        self._encoder, self._column = Encoder(trim, casefold), None
        packed = itertools.starmap(self._encoder.values, numbered_batches(rows))
        self._digests = Digests.hash(packed, choose_threads(threads))
        return self

    def __len__(self) -> int:
        """The number of rows, repeats and missing values included."""
        return len(self._digests.of_row)

    @property
    def distinct(self) -> int:
        """The number of distinct items, which is what a peer learns."""
        return len(self._digests)

    def __repr__(self) -> str:
        return f"<psi.Items: {len(self)} rows, {self.distinct} distinct>"
