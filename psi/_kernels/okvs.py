"""The inner loops of the oblivious key-value store: binning, peeling and decoding.

A key's place is four uint32: one picks its bin, and three its distinct sparse columns there.
A bin has under 2^16 rows and columns.
"""

import numpy as np

from psi._kernels.block import from_words, load, prefetch, store
from psi._kernels.gf128 import multiply
from psi._kernels.jit import Array, inlined, kernel

_AHEAD = 16  # Keys between a prefetch and its use.


@inlined
def _locate(places: Array, i: int, bins: int, sparse: int) -> tuple[int, int, int, int]:
    a, b = places[i, 1] * sparse >> 32, places[i, 2] * (sparse - 1) >> 32
    c = places[i, 3] * (sparse - 2) >> 32
    b += b >= a
    c += c >= min(a, b)
    c += c >= max(a, b)
    return places[i, 0] * bins >> 32, a, b, c


@kernel
def distribute(
    places: Array, values: Array, first: int, sparse: int, loads: Array, rows: Array, binned: Array
) -> bool:
    """Append each key to its bin. False if one is full.

    rows[bin, slot] gets two int64's worth: the three columns, 16 bits each, and the key's number.
    """
    bins, capacity = rows.shape[:2]
    for i in range(len(places)):
        bin_, a, b, c = _locate(places, i, bins, sparse)
        if loads[bin_] == capacity:
            return False
        slot = 16 * (bin_ * capacity + loads[bin_])
        loads[bin_] += 1
        store(rows, slot, from_words(a | b << 16 | c << 32, first + i))
        store(binned, slot, load(values, 16 * i))
    return True


@kernel
def peel(columns: Array, sparse: int, order: Array) -> int:
    """Take rows off while some column is in only one. Returns how many came off.

    `columns` is `distribute`'s rows as uint16. order[k] gets the k-th row, and its lone column.
    """
    # A tally's low half counts a column's rows, and its high half sums their numbers.
    tallies, queue = np.zeros(sparse, np.uint32), np.empty(sparse + 1, np.uint16)
    for row in range(len(columns)):
        for k in range(3):
            tallies[columns[row, k]] += row << 16 | 1
    head = tail = peeled = 0
    for column in range(sparse):
        queue[tail] = column
        tail += tallies[column] & 0xFFFF == 1
    while head < tail:  # A count only falls, so no column is queued twice.
        lone = queue[head]
        head += 1
        if tallies[lone]:
            last = np.uint16(tallies[lone] >> 16)
            order[peeled, 0], order[peeled, 1] = last, lone
            peeled += 1
            for k in range(3):
                other = columns[last, k]
                tallies[other] -= last << 16 | 1
                queue[tail] = other
                tail += tallies[other] & 0xFFFF == 1
    return peeled


@kernel
def substitute(columns: Array, values: Array, order: Array, table: Array) -> None:
    """Set each peeled row's lone column, which is 0 so far, so that the row sums to its value."""
    for k in range(len(order) - 1, -1, -1):
        row = order[k, 0]
        total = load(values, 16 * row)
        for tap in range(3):
            total = total ^ load(table, 16 * columns[row, tap])
        store(table, 16 * order[k, 1], total)


@kernel
def decode(table: Array, sparse: int, places: Array, bases: Array, out: Array) -> None:
    """Each key's three sparse entries, plus its bin's dense ones times r, r^2 and so on."""
    bins, width = table.shape[:2]
    offsets = np.empty((len(places), 4), np.int64)
    for i in range(len(places)):
        bin_, a, b, c = _locate(places, i, bins, sparse)
        start = 16 * width * bin_
        offsets[i, 0], offsets[i, 1] = start + 16 * a, start + 16 * b
        offsets[i, 2], offsets[i, 3] = start + 16 * c, start
    for i in range(len(places)):
        r, total = load(bases, 16 * i), from_words(0, 0)
        for column in range(width - 1, sparse - 1, -1):
            total = multiply(total ^ load(table, offsets[i, 3] + 16 * column), r)
        for tap in range(3):
            prefetch(table, offsets[min(i + _AHEAD, len(places) - 1), tap])
            total = total ^ load(table, offsets[i, tap])
        store(out, 16 * i, total)
