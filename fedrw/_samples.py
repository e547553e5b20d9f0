"""All that a party keeps of its rows: digests."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fedrw._keys import hash_rows, near_batches
from fedrw._near import Bands
from psi._shared import Array, Digests, Packed, archive, filled_rows, sha256


@dataclass(frozen=True, repr=False)
class Samples:
    items: Digests  # What the protocols match: `width` of them for each row, in turn.
    bands: tuple[int, int, str] | None = None  # `width`, `distinct` and `fingerprint`.

    @classmethod
    def hash(cls, rows: Iterable[Any], match: str, bands: Bands | None, threads: int) -> Self:
        """Read the rows once."""
        if bands is None:
            return cls(hash_rows(rows, match, threads))
        digests, filled = [np.empty((0, 32), np.uint8)], [np.empty(0, bool)]

        def banded() -> Iterator[Packed]:
            seen = 0
            for (data, starts, ends), texts in near_batches(rows):
                filled.append(filled_rows(starts, ends, seen))
                seen += len(starts)
                digests.append(sha256(data, starts, ends)[filled[-1]])
                yield bands.keys(texts, threads)

        items = Digests.hash(banded(), threads)
        wholes = Digests.group(np.concatenate(digests), np.concatenate(filled))
        return cls(items, (bands.number, len(wholes), wholes.fingerprint))

    @property
    def width(self) -> int:
        return self.bands[0] if self.bands else 1

    @property
    def distinct(self) -> int:
        """How many different rows there are."""
        return self.bands[1] if self.bands else len(self.items)

    @property
    def fingerprint(self) -> str:
        return self.bands[2] if self.bands else self.items.fingerprint

    @property
    def _by_row(self) -> Array:
        return self.items.of_row.reshape(-1, self.width)

    def __len__(self) -> int:
        return len(self._by_row)

    @property
    def blank(self) -> int:
        return int(np.count_nonzero(self._by_row[:, 0] < 0))

    def deciding(self, totals: Array) -> Array:
        """Each row's first item of the largest total. `totals` ends with an entry for -1."""
        if not self.bands:
            return self.items.of_row
        best = totals[self._by_row].argmax(1, keepdims=True)
        return np.take_along_axis(self._by_row, best, 1).reshape(-1)

    def snapshot(self) -> tuple[archive.Fields, archive.Arrays]:
        banded = {"bands": self.bands} if self.bands else {}
        return banded, self.items.snapshot()

    @classmethod
    def restore(cls, fields: archive.Fields, arrays: archive.Arrays) -> Self:
        if "bands" not in fields:
            return cls(Digests.restore(arrays))
        width, distinct, fingerprint = map(archive.typed, fields["bands"], (int, int, str))
        archive.require(len(arrays["of_row"]) % width == 0)
        return cls(Digests.restore(arrays), (width, distinct, fingerprint))
