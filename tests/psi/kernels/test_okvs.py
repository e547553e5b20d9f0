import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psi._primitives import elimination, okvs
from psi._primitives.aes import known_key
from psi._primitives.okvs import Shape
from tests.psi.plain import aes, blocks, numbers, times

seeds = st.binary(min_size=32, max_size=32)


def keys(count, seed=0):
    return np.frombuffer(random.Random(seed).randbytes(32 * count), np.uint8).reshape(-1, 32)


def hashes(seed, key):
    first, second = numbers(key)
    short = aes(known_key("shorten", seed), first) ^ second
    return [aes(known_key(label, seed), short) ^ short for label in ("place", "base", "value")]


def row_times(entries, columns, r, sparse):
    total, power = 0, 1
    for column in columns:
        total ^= entries[column]
    for entry in entries[sparse:]:
        power = times(power, r)
        total ^= times(entry, power)
    return total


def plain_decode(seed, table, shape, key):
    place, r, _ = hashes(seed, key)
    picks = [place >> 32 * i & 2**32 - 1 for i in range(4)]
    free = list(range(shape.sparse))
    columns = [free.pop(pick * len(free) >> 32) for pick in picks[1:]]
    entries = numbers(table.reshape(shape.bins, -1, 16)[picks[0] * shape.bins >> 32])
    return row_times(entries, columns, r, shape.sparse)


def decodes(seed, table, digests):
    # Adding 1 times H1 leaves 0 exactly where a key decodes to its H1.
    return ~okvs.decode(
        seed, table, Shape.of(len(digests)), digests, 2, plus_value_times=blocks([1])
    ).any(1)


@given(seeds, st.integers(1, 40))
def test_each_key_decodes_to_its_own_hash(seed, count):
    table, shape = okvs.encode(seed, keys(count), 1), Shape.of(count)
    assert [plain_decode(seed, table, shape, key) for key in keys(count)] == [
        hashes(seed, key)[2] for key in keys(count)
    ]


@given(seeds, st.sampled_from([1, 7, 300, 40_000]))
def test_decoding_any_table_agrees_with_plain_integers(seed, count):
    shape = Shape.of(count)
    table = keys(shape.length, seed)[:, :16].copy()
    decoded = numbers(okvs.decode(seed, table, shape, keys(3), 1))
    assert decoded == [plain_decode(seed, table, shape, key) for key in keys(3)]


@given(seeds, st.integers(1, 70_000))
def test_many_keys(seed, count):
    assert decodes(seed, okvs.encode(seed, keys(count, seed), 2), keys(count, seed)).all()


@pytest.mark.parametrize("shape", [Shape(1, 60, 64, 3), Shape(2, 60, 31, 3), Shape(1, 60, 57, 6)])
def test_a_crowded_store_is_solved_or_refused_and_never_wrong(monkeypatch, shape):
    monkeypatch.setattr(Shape, "of", lambda count: shape)
    solve, left = elimination.solve, []
    monkeypatch.setattr(elimination, "solve", lambda *a: left.append(len(a[0])) or solve(*a))
    tables = {seed: okvs.encode(seed, keys(60), 1) for seed in map(bytes, range(25))}
    solved = {seed: table for seed, table in tables.items() if table is not None}
    assert max(left) > 10
    assert any(
        table.reshape(shape.bins, -1, 16)[:, shape.sparse :].any() for table in solved.values()
    )
    assert all(decodes(seed, table, keys(60)).all() for seed, table in solved.items())


@pytest.mark.parametrize(
    "shape", [Shape(2, 29, 100, 3), Shape(1, 60, 50, 3)], ids=["full", "narrow"]
)
def test_keys_that_cannot_fit_are_noticed(monkeypatch, shape):
    monkeypatch.setattr(Shape, "of", lambda count: shape)
    assert okvs.encode(bytes(32), keys(60), 1) is None


@pytest.mark.parametrize(("copies", "solvable"), [(3, True), (4, False)])
def test_equal_sparse_rows_need_a_dense_column_each(copies, solvable):
    bases, values, table = keys(copies, 1)[:, :16], keys(copies, 2)[:, :16], blocks([0] * 7)
    assert elimination.solve(np.array([[0, 2, 4]] * copies), bases, values, 5, table) == solvable
    if solvable:
        assert [row_times(numbers(table), [0, 2, 4], r, 5) for r in numbers(bases)] == numbers(
            values
        )


def test_the_shape_at_a_million_is_the_published_one():
    assert (Shape.of(2**20), Shape.of(2**20).length) == ((64, 17_570, 22_242, 2), 1_423_616)


@pytest.mark.parametrize("count", [1, 2, 3, 50, 2**14, 2**14 + 1, 50_000, 10**7, 2**26, 2**31 - 1])
def test_no_shape_is_weaker_than_40_bits(count):
    bins, capacity, sparse, dense = Shape.of(count)
    columns = (1.223 + 49.2 / 2 ** (0.555 * math.log2(capacity) + 2.336)) * capacity
    assert (bins, sparse, dense) == (
        math.ceil(count / 2**14),
        int(columns),
        int(40 / math.log2(columns)),
    )
    assert sparse < 2**16
    if bins > 1:
        p = math.ceil(2**32 / bins) / 2**32  # The likeliest bin's share of the 32-bit picks.

        def chance(load):
            ways = math.lgamma(count + 1) - math.lgamma(load + 1) - math.lgamma(count - load + 1)
            return math.exp(ways + load * math.log(p) + (count - load) * math.log1p(-p))

        overflow = sum(map(chance, range(capacity + 1, min(count, capacity + 2000))))
        assert bins * overflow < 2**-40 / bins
