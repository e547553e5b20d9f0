"""Sorting pseudorandom tags of up to 16 bytes, and matching two sorted lists of them.

A list is its tags end to end, followed by 16 spare bytes so that whole words can be read.
"""

import numpy as np

from psi._kernels.block import big_endian, load, load_word, prefetch, store
from psi._kernels.jit import Array, frozen, inlined, kernel

SPARE = 16
_AHEAD = 16  # Rows between a prefetch and its use.


@inlined
def _masks(width: int) -> tuple[int, int]:
    """The bits of a tag's two big-endian words that are its own. A tag has at least 5 bytes."""
    return -1 << 8 * max(8 - width, 0), -1 << 8 * (16 - width) if width > 8 else 0


@inlined
def _words(tags: Array, at: int, masks: tuple[int, int]) -> tuple[np.uint64, np.uint64]:
    first, second = big_endian(load_word(tags, at)), big_endian(load_word(tags, at + 8))
    return np.uint64(first & masks[0]), np.uint64(second & masks[1])


@kernel
def _number(blocks: Array, width: int, low: int, keys: Array) -> None:
    """Each tag's leading bits above its number, so that sorting integers does most of the work."""
    for i in range(len(keys)):
        keys[i] = big_endian(load_word(blocks, 16 * i)) & _masks(width)[0] & ~low | i


@kernel
def _arrange(blocks: Array, width: int, low: int, keys: Array, order: Array, out: Array) -> None:
    masks, last = _masks(width), len(keys) - 1
    for i in range(len(keys)):
        # Ties would otherwise stay in the order of the input, and give some of it away.
        key, place = keys[i], i
        while place and (keys[place - 1] ^ key) & ~low == 0:
            if _words(blocks, 16 * (keys[place - 1] & low), masks) <= _words(
                blocks, 16 * (key & low), masks
            ):
                break
            keys[place] = keys[place - 1]
            place -= 1
        keys[place] = key
    for i in range(len(keys)):
        prefetch(blocks, 16 * (keys[min(i + _AHEAD, last)] & low))
        order[i] = keys[i] & low
        store(out, width * i, load(blocks, 16 * (keys[i] & low)))


def sort(blocks: Array, width: int) -> tuple[Array, Array]:
    """The first `width` bytes of each block as a sorted list, and the row that each came from."""
    count, blocks = len(blocks), frozen(blocks)
    keys, low = np.empty(count, np.int64), 2 ** count.bit_length() - 1
    _number(blocks, width, low, keys)
    keys.view(np.uint64).sort()
    order, out = np.empty(count, np.int32), np.empty(count * width + SPARE, np.uint8)
    _arrange(blocks, width, low, keys, order, out)
    out[count * width :] = 0
    return out, order


@kernel
def _merge(ours: Array, theirs: Array, width: int, pairs: Array) -> int:
    masks = _masks(width)
    our_count, their_count = (len(ours) - SPARE) // width, (len(theirs) - SPARE) // width
    for j in range(1, their_count):
        if _words(theirs, width * j, masks) < _words(theirs, width * (j - 1), masks):
            return -1
    i = j = found = 0
    while i < our_count and j < their_count:
        # Without branches, which would be a coin toss each.
        (a, b), (c, d) = _words(ours, width * i, masks), _words(theirs, width * j, masks)
        before, after = (a < c) | (a == c) & (b < d), (a > c) | (a == c) & (b > d)
        pairs[0, found], pairs[1, found] = i, j
        found += not (before | after)
        i += not after
        j += not before
    return found


def match(ours: Array, theirs: Array, width: int) -> Array | None:
    """The places in both lists of each common tag, as two rows. None if theirs is not sorted."""
    pairs = np.empty((2, min(len(ours), len(theirs)) // width + 1), np.int32)
    found = _merge(frozen(ours), frozen(theirs), width, pairs)
    return None if found < 0 else pairs[:, :found]
