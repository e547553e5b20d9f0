"""From what a party's runs found to its counts."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedrw._counts import ByPeer, Counts
from psi import Stats
from psi._shared import Array, Digests, archive, sha256_rows


@dataclass(frozen=True, repr=False)
class Overlap:
    """What one finished pair showed."""

    run_id: str
    matched: Array  # Our distinct items that the peer holds.
    copies: Array  # The peer's count of each.
    stats: Stats

    def snapshot(self) -> tuple[archive.Fields, archive.Arrays]:
        fields = {"run_id": self.run_id, "stats": dataclasses.asdict(self.stats)}
        return fields, {"matched": self.matched, "copies": self.copies}

    @classmethod
    def restore(cls, fields: archive.Fields, arrays: archive.Arrays) -> Self:
        return cls(fields["run_id"], arrays["matched"], arrays["copies"], Stats(**fields["stats"]))


def _ranks(digests: Array, name: str) -> Array:
    """SHA-256(digest ‖ name) of each row, as strings that compare like the bytes."""
    suffix = np.frombuffer(name.encode(), np.uint8)
    rows = np.hstack([digests, np.broadcast_to(suffix, (len(digests), len(suffix)))])
    return sha256_rows(b"", rows).view("S32").reshape(-1)


def add_stats(own: Stats, pairs: Sequence[Stats]) -> Stats:
    phases = Counter(own.phases)
    for pair in pairs:
        phases.update(pair.phases)
    return Stats(
        "+".join(sorted({pair.protocol for pair in pairs})) or own.protocol,
        own.bytes_sent + sum(pair.bytes_sent for pair in pairs),
        own.bytes_received + sum(pair.bytes_received for pair in pairs),
        max((pair.rounds for pair in pairs), default=own.rounds),
        own.seconds,
        dict(phases),
    )


def tally(
    name: str,
    match: str,
    items: Digests,
    overlaps: Mapping[str, Overlap],
    own: Stats,
    *,
    missing: Sequence[str],
    reused: Sequence[str],
) -> Counts:
    local = np.append(items.copies.astype(np.int64), 0)  # The last entry answers for row -1.
    total, ours = local.copy(), np.ones(len(items), bool)
    our_ranks = _ranks(items.distinct, name)
    for peer, overlap in overlaps.items():
        matched = overlap.matched
        total[matched] += overlap.copies
        ours[matched] &= our_ranks[matched] < _ranks(items.distinct.take(matched, 0), peer)
    kept = np.zeros(len(items.of_row), bool)
    kept[items.first_row[ours]] = True
    shared = {peer: (o.matched, o.copies) for peer, o in sorted(overlaps.items())}
    return Counts(
        name=name,
        total=total[items.of_row],
        local=local[items.of_row],
        distinct=len(items),
        match=match,
        missing=tuple(sorted(missing)),
        reused=tuple(sorted(reused)),
        stats=add_stats(own, [overlap.stats for overlap in overlaps.values()]),
        _by_peer=ByPeer(items.of_row, shared),
        _kept=kept,
        _fingerprint=items.fingerprint,
    )


def tally_totals(
    name: str, match: str, items: Digests, totals: Array, own: Stats, run: Stats
) -> Counts:
    """For anonymous mode, which gives each distinct item's total and nothing else."""
    return Counts(
        name=name,
        total=np.append(totals, 0)[items.of_row],
        local=np.append(items.copies.astype(np.int64), 0)[items.of_row],
        distinct=len(items),
        match=match,
        missing=(),
        reused=(),
        stats=add_stats(own, [run]),
        _by_peer=None,
        _kept=None,
        _fingerprint=items.fingerprint,
    )
