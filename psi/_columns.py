"""From the caller's containers and values to the bytes that are hashed."""

import contextlib
import itertools
import math
import numbers
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from psi._errors import InputError, RowError
from psi._kernels.jit import Array
from psi._kernels.objects import object_array, pack_ascii
from psi._limits import MAX_ROWS, require_few_rows

# A pyarrow ChunkedArray, or a numpy array of objects, which unlike a long list costs the garbage
# collector nothing.
Column = Any
Packed = tuple[Array, Array, Array]  # Bytes, and where each item starts and ends. Empty is missing.

_ARROW_BATCH = 2**16
_OBJECT_BATCH = 2**13  # Few enough objects to stay in the cache from one pass to the next.
_STREAM_BATCH = 2**11
_TUPLE_MARK = b"\xff"  # In no UTF-8 text, so a tuple never equals a str or an int.
_ASCII_SPACE = "".join(c for c in map(chr, range(128)) if c.isspace())
_FLOAT_HINT = (
    "is a float, which has no single spelling; convert the column to int or str "
    '(in pandas, astype("Int64") keeps missing values)'
)


def require_rows(container: Any) -> None:
    """Refuse what is iterable, but not over the rows that the caller means."""
    if isinstance(container, str | bytes | bytearray | memoryview):
        raise InputError("expected a collection of rows, not one string; put it in a list")
    if isinstance(container, Mapping):
        raise InputError("expected a collection of rows, not a mapping; pass its keys or values")
    if hasattr(container, "columns") or hasattr(container, "column_names"):
        raise InputError("expected one column, not a table; select the column to compare")
    if getattr(container, "ndim", 1) != 1:
        raise InputError("expected one column, not an array of several dimensions")
    if not hasattr(container, "__iter__") and not hasattr(container, "__getitem__"):
        raise InputError(f"expected a collection of rows, not {type(container).__name__}")
    with contextlib.suppress(TypeError):  # A stream has no length, and is checked as it is read.
        require_few_rows(len(container[: MAX_ROWS + 1] if type(container) is range else container))


def as_column(container: Any) -> Column:
    """Read a container once, into a form that later changes to it cannot reach."""
    require_rows(container)
    if isinstance(container, pa.Array | pa.ChunkedArray):
        return pa.chunked_array(container)
    if type(container) is list and len(container) >= _OBJECT_BATCH:
        return object_array(container)
    if not hasattr(container, "tolist") or not hasattr(container, "dtype"):
        return np.fromiter(container, object)
    kind = getattr(container.dtype, "kind", "O")
    if kind in "mM":
        raise InputError("dates and times have no single spelling; format them as str")
    # Arrow cuts numpy's fixed-width strings at a NUL, and guesses one type for objects.
    if kind in "iu" if isinstance(container, np.ndarray) else container.dtype != "object":
        with contextlib.suppress(pa.ArrowException, UnicodeError, TypeError):
            return pa.chunked_array(pa.array(container.copy()))
    return as_column(container.tolist())


def take(column: Column, rows: Array) -> list[Any]:
    if isinstance(column, np.ndarray):
        return list(column[rows])
    if pa.types.is_string_view(column.type) or pa.types.is_binary_view(column.type):
        return [column[row].as_py() for row in rows.tolist()]  # Arrow cannot take from views.
    return list(column.take(rows).to_pylist())


def is_missing(value: object) -> bool:
    """None, NaN, and the missing values of pandas."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def pack(items: Sequence[bytes]) -> Packed:
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    ends = np.cumsum(lengths)
    return np.frombuffer(b"".join(items), np.uint8), ends - lengths, ends


def _pack_texts(texts: list[str]) -> Packed:
    """One join and one encoding for all, with NULs between to find the items by."""
    data = np.frombuffer(utf8("\0".join(texts)), np.uint8)
    gaps = np.flatnonzero(data == 0)
    if len(gaps) != len(texts) - 1:
        return pack(list(map(utf8, texts)))
    return data, np.append(0, gaps + 1), np.append(gaps, len(data))


@dataclass(frozen=True)
class Encoder:
    trim: bool = False
    casefold: bool = False

    def column(self, column: Column) -> Iterator[Packed]:
        objects = isinstance(column, np.ndarray)
        encode, size = (self._objects, _OBJECT_BATCH) if objects else (self._arrow, _ARROW_BATCH)
        return (encode(column[at : at + size], at) for at in range(0, len(column), size))

    def _objects(self, objects: Array, start: int) -> Packed:
        worthwhile = len(objects) == _OBJECT_BATCH and not self.trim and not self.casefold
        if worthwhile and (packed := pack_ascii(objects)):
            return packed[0], packed[1][:-1], packed[1][1:]
        return self.values(objects.tolist(), start)

    def values(self, values: list[Any], start: int) -> Packed:
        """Python values, of which the first is row `start`."""
        with contextlib.suppress(TypeError):  # Not all are str.
            return _pack_texts(self._clean_texts(values))
        return pack([self._value(value, row) for row, value in enumerate(values, start)])

    def _clean_texts(self, texts: list[str]) -> list[str]:
        if self.trim:
            texts = list(map(str.strip, texts))
        return list(map(str.casefold, texts)) if self.casefold else texts

    def _clean(self, data: bytes) -> bytes:
        if not self.trim and not self.casefold:
            return data
        # Bytes that are not UTF-8 pass through unchanged.
        (text,) = self._clean_texts([data.decode("utf-8", "surrogateescape")])
        return text.encode("utf-8", "surrogateescape")

    def _value(self, value: object, row: int) -> bytes:
        if not isinstance(value, tuple):
            return self._scalar(value, row)
        parts = [self._scalar(part, row) for part in value]
        if not parts or not all(parts):
            return b""
        return _TUPLE_MARK + b"".join(len(part).to_bytes(8, "big") + part for part in parts)

    def _scalar(self, value: object, row: int) -> bytes:
        if isinstance(value, str):
            return self._clean(utf8(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return self._clean(bytes(value))
        if isinstance(value, numbers.Integral) and not isinstance(value, bool | np.timedelta64):
            with contextlib.suppress(ValueError):
                return b"%d" % int(value)
            raise RowError(row, "has too many digits; pass it as bytes")
        if is_missing(value):
            return b""
        if isinstance(value, float | np.floating):
            raise RowError(row, _FLOAT_HINT)
        raise RowError(
            row,
            f"is or holds a {type(value).__name__}; use str, bytes, int or a flat tuple of those",
        )

    def _arrow(self, chunks: Any, start: int) -> Packed:
        import pyarrow.compute as pc  # Slow to import, and only Arrow columns need it.

        kind = chunks.type.value_type if pa.types.is_dictionary(chunks.type) else chunks.type
        if pa.types.is_integer(kind):
            chunks = chunks.cast(kind).cast(pa.large_string())
        elif not any(word in str(kind).split("<")[0] for word in ("string", "binary")):
            return self.values(chunks.to_pylist(), start)  # All missing, or refused by row.
        array = chunks.cast(pa.large_binary()).fill_null(b"").combine_chunks()
        if self.trim or self.casefold:
            # Arrow's Unicode case rules are not Python's, so it cleans ASCII rows only.
            text = array.view(pa.large_string())
            wide = pc.invert(pc.string_is_ascii(text))
            cleaned = pa.array(map(self._clean, array.filter(wide).to_pylist()), array.type)
            text = pc.ascii_trim(text, _ASCII_SPACE) if self.trim else text
            text = pc.ascii_lower(text) if self.casefold else text
            array = pc.replace_with_mask(text.view(array.type), wide, cleaned)
        _, bounds, data = array.buffers()
        offsets = np.frombuffer(bounds, np.int64, len(array) + 1, 8 * array.offset)
        return np.frombuffer(data or b"", np.uint8), offsets[:-1], offsets[1:]


def batches(rows: Iterable[Any]) -> Iterator[list[Any]]:
    """Rows in short lists, so that a stream of long texts is never held whole."""
    iterator = iter(rows)
    while batch := list(itertools.islice(iterator, _STREAM_BATCH)):
        yield batch


def numbered_batches(rows: Iterable[Any]) -> Iterator[tuple[list[Any], int]]:
    """Each batch, and the index of its first row."""
    return zip(batches(rows), itertools.count(0, _STREAM_BATCH))
