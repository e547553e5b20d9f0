"""All of a party's randomness, drawn from one secret seed."""

import hmac
import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from psi._kernels import sets
from psi._kernels.jit import Array


class Randomness:
    """AES-256-CTR streams, one for each label. A label always gives the same bytes."""

    def __init__(self, seed: bytes | None = None) -> None:
        self.seed = os.urandom(32) if seed is None else seed

    def derive(self, label: str) -> "Randomness":
        return Randomness(self.take(label, 32))

    def take(self, label: str, size: int) -> bytes:
        if not self.seed:
            raise ValueError("the seed was erased")
        key = hmac.digest(self.seed, label.encode(), "sha256")
        return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(size))

    def permutation(self, label: str, size: int) -> Array:
        return sets.permutation(np.frombuffer(self.take(label, 8 * size), "<u8"))
