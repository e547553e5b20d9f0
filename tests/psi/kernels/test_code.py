"""ExConv7x24, against the published description: each entry is added to the ones after it."""

import random

import pytest

from psi._primitives import code
from psi._primitives.aes import known_key
from tests.psi.plain import blocks, numbers, times, words


def convolved(x, label):
    x, size = list(x), len(x)
    picks = words(known_key(label), size + 25)
    for i in range(size):
        for step in range(1, 25):
            if picks[i + step] >> 24 - step & 1:
                x[(i + step) % size] ^= x[i]
        last = (i + 25) % size
        x[last] = times(x[last] ^ x[i], 4234123421)
    return x


def compressed(vector):
    half = len(vector) // 2
    out, taps = vector[:half], words(known_key("expander"), 8 * half)
    source = convolved(convolved(vector[half:], "convolution 0"), "convolution 1")
    for i in range(half):
        for quarter in range(4):
            out[i] ^= source[quarter * half // 4 + (taps[8 * i + quarter] * half // 4 >> 32)]
        for tap in range(4, 7):
            out[i] ^= source[taps[8 * i + tap] * half >> 32]
    return out


@pytest.mark.parametrize("half", [56, 60, 280, 1000])
@pytest.mark.parametrize("chunk", [8, code._CHUNK])
def test_two_passes_with_the_constant_then_seven_taps(monkeypatch, half, chunk):
    monkeypatch.setattr(code, "_CHUNK", chunk)
    source = random.Random(half)
    vector = [source.getrandbits(128) for _ in range(2 * half)]
    assert numbers(code.compress(blocks(vector), half - 3, 2)) == compressed(vector)[:-3]


def test_the_code_mixes_the_bit_planes():
    vector = [0] * 2000
    vector[1500] = 1
    assert min(value.bit_count() for value in numbers(code.compress(blocks(vector), 1000, 1))) > 30
