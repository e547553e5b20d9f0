"""Lower case and single spaces, for the ASCII characters of texts that lie in one buffer."""

import numpy as np

from psi._kernels.jit import Array, frozen, kernel

_FOLDED = np.array(
    [b if b > 127 else 32 if chr(b).isspace() else ord(chr(b).lower()) for b in range(256)],
    np.uint8,
)


@kernel
def _fold(data: Array, starts: Array, ends: Array, out: Array, new_ends: Array) -> None:
    for row in range(len(starts)):
        to, after_space = starts[row], True  # Never ahead of what is read.
        for at in range(starts[row], ends[row]):
            out[np.uint64(to)] = byte = _FOLDED[data[np.uint64(at)]]
            to += 1 - (after_space & (byte == 32))
            after_space = byte == 32
        new_ends[row] = max(to - after_space, starts[row])


def fold_ascii(data: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """For ASCII, " ".join(text.lower().split()). Each text starts where it did."""
    if ((starts < 0) | (ends < starts) | (ends > len(data))).any():
        raise ValueError("every text must lie within the data")
    out, new_ends = np.empty(len(data), np.uint8), np.empty(len(ends), np.int64)
    _fold(frozen(data), frozen(starts), frozen(ends), out, new_ends)
    return out, starts, new_ends
