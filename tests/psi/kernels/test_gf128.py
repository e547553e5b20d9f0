from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from hypothesis import given
from hypothesis import strategies as st

from psi._kernels.gf128 import add_multiple
from tests.psi.plain import aes, blocks, elements, numbers, times


@given(st.lists(st.tuples(elements, elements), max_size=9), elements)
def test_agrees_with_plain_integers(pairs, factor):
    total, terms = blocks(a for a, _ in pairs), blocks(b for _, b in pairs)
    add_multiple(total, terms, blocks([factor]))
    assert numbers(total) == [a ^ times(b, factor) for a, b in pairs]


@given(st.binary(min_size=16, max_size=16), st.binary(min_size=16, max_size=16))
def test_agrees_with_openssls_ghash(key, message):
    def element(data):  # GCM has the same field, with each byte's bits the other way round.
        return int(f"{int.from_bytes(data, 'big'):0128b}"[::-1], 2)

    def tag(data):
        return element(AESGCM(key).encrypt(bytes(12), b"", data))

    # Two tags of one block differ by the blocks' difference times H squared.
    h = blocks([element(aes(key, 0).to_bytes(16, "little"))])
    once, twice = blocks([0]), blocks([0])
    add_multiple(once, blocks([element(message)]), h)
    add_multiple(twice, once, h)
    assert numbers(twice) == [tag(message) ^ tag(bytes(16))]
