"""The container for everything that is saved: a JSON header and arrays, under a checksum.

    b"fedrw\\0" | header length (4 bytes, little-endian) | header | arrays | SHA-256 of all that

The header names the kind of thing, its format version, its fields and each array's layout.
"""

import contextlib
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from psi._errors import InputError
from psi._files import StrPath, about_file, read_file
from psi._kernels.jit import Array

_MAGIC = b"fedrw\0"
_DTYPES = ("|u1", "|b1", "<i4", "<u4", "<i8", "<u8")

Fields = dict[str, Any]
Arrays = dict[str, Array]


def dump(kind: str, version: int, fields: Fields, arrays: Mapping[str, Array]) -> bytes:
    layout = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    header = json.dumps({"kind": kind, "version": version, "fields": fields, "arrays": layout})
    parts: list[Any] = [_MAGIC, len(header).to_bytes(4, "little"), header.encode()]
    parts += [np.ascontiguousarray(array).reshape(-1).data for array in arrays.values()]
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    return b"".join([*parts, checksum.digest()])


@contextlib.contextmanager
def opened_file(path: StrPath, kind: str, version: int) -> Iterator[tuple[Fields, Arrays]]:
    blob = read_file(path)
    with about_file(path), opened(blob, kind, version) as content:
        yield content


@contextlib.contextmanager
def opened(blob: bytes, kind: str, version: int) -> Iterator[tuple[Fields, Arrays]]:
    """The fields and arrays of `dump`. A missing or ill-formed one becomes an InputError."""
    if not isinstance(blob, bytes | bytearray | memoryview) or blob[: len(_MAGIC)] != _MAGIC:
        raise InputError(f"this is not a saved {kind}")
    body = memoryview(blob)[:-32]
    if hashlib.sha256(body).digest() != blob[-32:]:
        raise InputError(f"the saved {kind} is damaged or cut short; delete it and run again")
    try:
        start = len(_MAGIC) + 4
        at = start + int.from_bytes(body[start - 4 : start], "little")
        header = json.loads(bytes(body[start:at]))
        if header["kind"] != kind:
            raise InputError(f"this is not a saved {kind}")
        if header["version"] != version:
            raise InputError(f"the {kind} was saved by a newer release; upgrade fedrw to open it")
        arrays = {}
        for name, dtype, shape in header["arrays"]:
            flat = np.frombuffer(body, _DTYPES[_DTYPES.index(dtype)], math.prod(shape), at)
            arrays[name] = flat.reshape(shape).copy()  # Aligned, and free of the blob.
            at += flat.nbytes
        yield header["fields"], arrays
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        raise InputError(f"the saved {kind} is not laid out as its version requires") from None


def nest(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {name[len(start) :]: a for name, a in arrays.items() if name.startswith(start)}
