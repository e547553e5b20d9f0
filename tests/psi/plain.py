"""The arithmetic of VOLE in plain Python integers, straight from its definitions."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import strategies as st

elements = st.integers(0, 2**128 - 1) | st.sampled_from([1, 2**127, 2**128 - 1, 2**64 - 1, 2**64])


def times(a, b):
    product = 0
    for bit in range(b.bit_length()):
        product ^= a * (b >> bit & 1)
        a = a << 1 ^ (2**128 | 0x87) * (a >> 127)
    return product


def blocks(values):
    data = b"".join(value.to_bytes(16, "little") for value in values)
    return np.frombuffer(data, np.uint8).reshape(-1, 16).copy()


def numbers(array):
    data = np.ascontiguousarray(array).tobytes()
    return [int.from_bytes(data[at : at + 16], "little") for at in range(0, len(data), 16)]


def aes(key, value):
    encryptor = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    return int.from_bytes(encryptor.update(value.to_bytes(16, "little")), "little")


def words(key, count):
    data = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(4 * count))
    return np.frombuffer(data, "<u4").tolist()
