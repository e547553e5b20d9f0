import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psi._kernels import tags

# Few values, differing in one byte anywhere, so that ties and near ties abound.
alike = st.lists(st.tuples(st.integers(0, 15), st.sampled_from([0, 1, 127, 128, 255])), max_size=40)


def rows_of(picks):
    return [bytes(place) + bytes([value]) + bytes(15 - place) for place, value in picks]


def sort(rows, width):
    listed, order = tags.sort(np.frombuffer(b"".join(rows), np.uint8).reshape(-1, 16), width)
    expected = sorted(row[:width] for row in rows)
    assert listed.tobytes() == b"".join(expected) + bytes(tags.SPARE)
    assert [rows[i][:width] for i in order] == expected
    assert sorted(order) == list(range(len(rows)))
    return listed, expected


@given(alike, alike, st.integers(5, 16))
def test_sorting_and_matching_agree_with_python(ours, theirs, width):
    (a, our_tags), (b, their_tags) = sort(rows_of(ours), width), sort(rows_of(theirs), width)
    pairs = [(our_tags[i], their_tags[j]) for i, j in tags.match(a, b, width).T]
    assert all(x == y for x, y in pairs)
    assert {x for x, _ in pairs} == set(our_tags) & set(their_tags)


@pytest.mark.parametrize("count", [2**13 - 1, 2**13, 2**14, 70_000])
def test_many_buckets(count):
    source = random.Random(count)
    assert len(sort([source.randbytes(16) for _ in range(count)], 9)[1]) == count


def test_an_unsorted_list_is_noticed():
    listed = np.frombuffer(b"bbbbbaaaaa" + bytes(tags.SPARE), np.uint8)
    assert tags.match(listed[5:], listed, 5) is None
