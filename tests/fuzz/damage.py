"""Damage that follows a fuzzer's bytes, and that can mend checksums to get past them."""

import copy
import hashlib
import json
import zlib

import numpy as np

ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 255, 2**16, 2**31, 2**32, 2**63, 10**400, 0.5, 1e308),
    *(
        float("nan"),
        "",
        "a",
        "b",
        "00",
        "ff" * 32,
        "vole",
        "near",
        "\ud800",
        "\0\x1b\n",
        "x" * 20_000,
    ),
    *([], {}, [[]], [None], [-1], [2**40, 2**40], ["a", "a"], ["b", "a"], {"a": {}}),
]
DTYPES = "|u1", "|b1", "<i4", "<u4", "<i8", "<u8"


class Dice:
    """Choices from bytes. After the last byte every choice is 0."""

    def __init__(self, data):
        self._data, self._at = data, 0

    def take(self, size):
        self._at += size
        return self._data[self._at - size : self._at].ljust(size, b"\0")

    def below(self, limit):
        return int.from_bytes(self.take(1 + (limit > 256) * 3), "little") % max(limit, 1)

    def pick(self, options):
        return options[self.below(len(options))]


def in_place(data, dice):
    """Other bytes of the same length."""
    at, size = dice.below(len(data)), dice.pick([1, 2, 4, 8, 32, len(data)])
    at -= at % dice.pick([1, 8, 32])
    other = data[dice.below(len(data)) // 32 * 32 :]
    new = dice.pick([dice.take(min(size, 32)), bytes(size), b"\xff" * size, other[:size]])
    return (data[:at] + new + data[at + len(new) :])[: len(data)]


def anyhow(data, dice):
    """Altered, cut short, shortened, repeated or oversized."""
    start, end = sorted(dice.below(len(data) + 1) for _ in "ab")
    return dice.pick(
        [
            lambda: in_place(data, dice),
            lambda: data[:end],
            lambda: data[:start] + data[end:],
            lambda: data[:end] + data[start:],
            lambda: data[:start] + dice.take(dice.below(64)) + data[start:],
            lambda: (
                data[:start] + dice.pick([b"[", b"9", b"\0"]) * 2 ** dice.below(22) + data[start:]
            ),
        ]
    )()


def in_value(value, dice):
    """One member of a JSON value, at any depth, is replaced, removed or added."""
    if isinstance(value, dict | list) and value and dice.below(8):
        value = copy.copy(value)
        key = dice.pick(list(value) if isinstance(value, dict) else range(len(value)))
        if dice.below(8):
            value[key] = in_value(value[key], dice)
        elif dice.below(2):
            del value[key]
        else:
            value = value | {"z": value[key]} if isinstance(value, dict) else [*value, value[key]]
        return value
    if type(value) is int and dice.below(2):
        return value + dice.below(9) - 4
    if isinstance(value, bytes) and dice.below(4):
        return anyhow(value, dice)
    if isinstance(value, str) and dice.below(2):
        return anyhow(value.encode(errors="replace"), dice).decode(errors="replace")
    return copy.deepcopy(dice.pick(ODD_VALUES))


def in_json(text, dice):
    return (
        json.dumps(in_value(json.loads(text), dice)).encode()
        if dice.below(4)
        else anyhow(text, dice)
    )


def is_greeting(message):
    return zlib.crc32(message[:-4]).to_bytes(4, "little") == message[-4:]


def forged_message(message, dice):
    """Its checksum holds."""
    if is_greeting(message):
        start = message.index(b"{")
        body = message[:start] + in_json(message[start:-4], dice)
        return body + zlib.crc32(body).to_bytes(4, "little")
    body = in_place(message[4:], dice)  # A CRC is affine, so its secret start does not matter.
    checksum = int.from_bytes(message[:4], "little") ^ zlib.crc32(message[4:]) ^ zlib.crc32(body)
    return checksum.to_bytes(4, "little") + body


def _in_array(array, dice):
    flat = array.reshape(-1)
    return dice.pick(
        [
            lambda: np.frombuffer(in_place(array.tobytes(), dice), array.dtype).reshape(
                array.shape
            ),
            lambda: array[: dice.below(len(array) + 1)],
            lambda: np.concatenate([array, array]),
            lambda: array.astype(dice.pick(DTYPES)),
            lambda: dice.pick(
                [flat, flat[:, None], flat[None], array.T, flat[:1].sum(dtype=flat.dtype)]
            ),
        ]
    )()


def forged_archive(blob, dice):
    """A saved file whose checksum holds."""
    end = 10 + int.from_bytes(blob[6:10], "little")
    header, arrays, at = json.loads(blob[10:end]), {}, end
    for name, dtype, shape in header["arrays"]:
        arrays[name] = np.frombuffer(blob, dtype, np.prod(shape, dtype=int), at).reshape(shape)
        at += arrays[name].nbytes
    kind = dice.below(8)
    if kind < 4 and arrays:
        name = dice.pick(list(arrays))
        arrays[name] = np.asarray(_in_array(arrays[name], dice))
        if kind == 3 and dice.below(2):
            del arrays[name]
        header["arrays"] = [[name, a.dtype.str, a.shape] for name, a in arrays.items()]
    elif kind < 7:
        header["fields"] = in_value(header["fields"], dice)
    text = json.dumps(header).encode()
    text = in_json(text, dice) if kind == 7 else text
    body = b"".join(
        [blob[:6], len(text).to_bytes(4, "little"), text, *(a.tobytes() for a in arrays.values())]
    )
    return body + hashlib.sha256(body).digest()


def saved(blob, dice):
    return forged_archive(blob, dice) if dice.below(8) else anyhow(blob, dice)
