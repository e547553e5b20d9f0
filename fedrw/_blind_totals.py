"""The steps of anonymous mode: a party learns its totals, and not who holds the copies.

1. Key holders tag everyone's samples blindly: tag(x) = H'((Σ k_j)·H(x)).
2. Each party enters its (tag, count) pairs in an invertible Bloom table.
3. The tables are masked in pairs and added up, each party summing one slice for all.
4. Each party peels the sum, and looks up its own tags. If it does not peel, all go back to 2.

As in psi's protocols, the steps follow from public values, and share only `memory`.
"""

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psi import ProtocolError
from psi._shared import (
    Array,
    Digests,
    Memory,
    Randomness,
    Ristretto,
    bloom,
    cached_property,
    chunks,
    find_rows,
    sha256_rows,
)

_POINT = _CELL = 32  # Bytes.
_LOAD, _SPARE = 135, 200  # Cells for a hundred entries, and cells besides.


class Step(NamedTuple):
    phase: str
    work: Callable[..., Array | None]
    to: Sequence[str] = ()  # Who gets what `work` returns.
    source: str = ""  # If set, `work` takes this peer's next payload,
    size: int = 0  # which has this many bytes.


def table_cells(entries: int, attempt: int) -> int:
    """Four equal parts. Each new attempt has half as many cells again."""
    cells = -(-_LOAD * entries // 100) + _SPARE
    return 4 * -(-cells * 3**attempt // (4 * 2**attempt))  # type: ignore[no-any-return]


@dataclass(frozen=True, repr=False)
class Count:
    """One party's view, once every peer has said hello."""

    name: str
    sizes: Mapping[str, int]  # Every party's distinct rows, in the order of their names.
    holders: Sequence[str]
    id: bytes
    pair_seeds: Mapping[str, Randomness]
    items: Digests
    random: Randomness
    group: Ristretto
    memory: Memory

    @cached_property
    def _peers(self) -> list[str]:
        """From the next party round, so that no one party is everybody's first."""
        names = list(self.sizes)
        place = names.index(self.name)
        return names[place + 1 :] + names[:place]

    def _scalar(self, label: str) -> int:
        return self.group.scalar(self.random.take(label, 64))

    @cached_property
    def _order(self) -> Array:
        return self.random.permutation("order", len(self.items))

    def tagging(self) -> Iterator[Step]:
        others = [peer for peer in self._peers if peer in self.holders]
        parts = list(chunks(len(self.items), _POINT))
        for part in parts:
            yield Step("blind", functools.partial(self._blind, part), to=others)
        for peer in self._peers if self.name in self.holders else ():
            for part in chunks(self.sizes[peer], _POINT):
                yield Step(
                    "evaluate", self._evaluate, [peer], peer, _POINT * (part.stop - part.start)
                )
        for part in parts:
            for peer in others:
                gather = functools.partial(self._gather, first=peer == others[0])
                yield Step("tag", gather, (), peer, _POINT * (part.stop - part.start))
            yield Step("tag", functools.partial(self._unblind, part))

    def _blind(self, part: slice) -> Array:
        digests = self.items.distinct.take(self._order[part], 0)
        uniform = np.hstack([sha256_rows(b"fedrw/1/point/%d" % half, digests) for half in (0, 1)])
        points = self.group.multiply([self._scalar("blind")], self.group.from_uniform(uniform))
        blinded = self.group.encode(points)
        if self.name in self.holders:
            self.memory[f"blinded/{part.start}"] = blinded
        return blinded

    def _times_key(self, encodings: Array) -> Array:
        return self.group.multiply(
            [self._scalar("key")], self.group.decode(encodings.reshape(-1, _POINT))
        )

    def _evaluate(self, payload: Array) -> Array:
        return self.group.encode(self._times_key(payload))

    def _gather(self, payload: Array, *, first: bool) -> None:
        points = self.group.decode(payload.reshape(-1, _POINT))
        total = points if first else self.group.add(self.group.adopt(self.memory["sum"]), points)
        self.memory["sum"] = total

    def _unblind(self, part: slice) -> None:
        group = self.group
        total = group.adopt(self.memory.pop("sum"))
        if self.name in self.holders:
            total = group.add(total, self._times_key(self.memory.pop(f"blinded/{part.start}")))
        keyed = group.encode(group.multiply(group.inverses([self._scalar("blind")]), total))
        if not keyed.any(axis=1).all():
            raise ProtocolError("the key holders' answers cancel")
        words = sha256_rows(b"fedrw/1/tag", keyed).view("<i8")[:, :2]
        self.memory.append("tags", (words & bloom.PRIME) % bloom.PRIME)

    def summing(self, attempt: int) -> Iterator[Step]:
        cells, names = table_cells(sum(self.sizes.values()), attempt), list(self.sizes)
        seed = np.frombuffer(hashlib.sha256(self.id + bytes([attempt])).digest()[:16], np.uint8)

        def pieces(owner: str) -> Iterator[tuple[slice, int]]:
            """The owner's slice of the table, a message at a time, with each one's bytes."""
            start, stop = (cells * (names.index(owner) + k) // len(names) for k in (0, 1))
            for part in chunks(stop - start, _CELL):
                yield slice(start + part.start, start + part.stop), _CELL * (part.stop - part.start)

        yield Step("table", functools.partial(self._build, cells, seed))
        for peer in self._peers:
            yield Step("mask", functools.partial(self._mask, peer, attempt))
        for peer in self._peers:
            for part, _ in pieces(peer):
                yield Step("sum", functools.partial(self._hand_over, part), [peer])
        for part, size in pieces(self.name):
            for peer in self._peers:
                yield Step("sum", functools.partial(self._add, part), (), peer, size)
        for part, _ in pieces(self.name):
            yield Step("sum", functools.partial(self._cells, part), self._peers)
        for peer in self._peers:
            for part, size in pieces(peer):
                yield Step("sum", functools.partial(self._add, part), (), peer, size)
        yield Step("peel", functools.partial(self._peel, seed))

    @property
    def _tags(self) -> Array:
        return self.memory["tags"] if len(self.items) else np.empty((0, 2), np.int64)

    def _build(self, cells: int, seed: Array) -> None:
        self.memory["table"] = bloom.build(cells, seed, self._tags, self.items.copies[self._order])

    def _mask(self, peer: str, attempt: int) -> None:
        table = self.memory["table"]
        for part in chunks(len(table), _CELL):
            mask = self.pair_seeds[peer].array(f"mask/{attempt}/{part.start}", table[part].nbytes)
            bloom.accumulate(table[part], mask, subtract=self.name > peer)

    def _cells(self, part: slice) -> Array:
        return self.memory["table"][part].copy()

    def _hand_over(self, part: slice) -> Array:
        cells = self._cells(part)
        self.memory["table"][part] = 0  # Their owner's sum will take their place.
        return cells

    def _add(self, part: slice, payload: Array) -> None:
        bloom.accumulate(self.memory["table"][part], payload)

    def _peel(self, seed: Array) -> None:
        entries = bloom.peel(self.memory.pop("table"), seed, sum(self.sizes.values()))
        if entries is None:
            return
        places = find_rows(entries[:, :2].copy().view(np.uint8), self._tags.view(np.uint8))
        totals = np.zeros(len(self.items), np.int64)
        totals[self._order[places >= 0]] = entries[places[places >= 0], 2]
        if (totals < self.items.copies).any():
            raise ProtocolError("the sum of the tables lacks some of our own rows")
        self.memory["totals"] = totals
        self.memory["histogram"] = np.stack(np.unique(entries[:, 2], return_counts=True))
