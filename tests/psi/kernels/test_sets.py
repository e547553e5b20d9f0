from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from psi._kernels import sets
from psi._primitives.randomness import Randomness

# Rows that differ in a single byte, anywhere, so that every part of a comparison matters.
picks = st.lists(st.tuples(st.integers(0, 31), st.integers(0, 2)), max_size=60)


def rows_of(chosen, width):
    rows = np.zeros((len(chosen), width), np.uint8)
    for row, (place, value) in zip(rows, chosen, strict=True):
        row[place % width] = value
    return rows


@given(picks, picks, st.sampled_from([5, 10, 16, 17, 32]))
def test_lookups_agree_with_a_list(keys, probes, width):
    keys, probes = rows_of(keys, width), rows_of(probes, width)
    listed = keys.tolist()
    assert sets.first_equal(keys).tolist() == [listed.index(row) for row in listed]
    expected = [listed.index(row) if row in listed else -1 for row in probes.tolist()]
    assert sets.find(keys, probes).tolist() == expected


def test_permutations_are_uniform():
    random = Randomness(b"seed")
    seen = Counter(tuple(random.permutation(str(n), 4)) for n in range(4800))
    assert {tuple(sorted(order)) for order in seen} == {(0, 1, 2, 3)}
    assert len(seen) == 24
    assert sum((n - 200) ** 2 / 200 for n in seen.values()) < 50  # χ², 23 degrees, p = 0.001.
