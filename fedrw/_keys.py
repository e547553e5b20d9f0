"""From rows to the keys on which they match."""

import contextlib
import decimal
import hashlib
import itertools
import json
import numbers
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from psi._shared import (
    Digests,
    Encoder,
    Packed,
    RowError,
    fold_ascii,
    is_missing,
    numbered_batches,
    pack,
    require_rows,
    utf8,
)

MAX_DEPTH = 64
_RECORD_MARK = b"\xfe"  # In no UTF-8 text, so a record never equals one.
_canonical_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


def exact_text(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text).strip()


def _normalized(text: str) -> str:
    # Case folding can undo the normal form, so it is taken again.
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(unicodedata.normalize("NFKC", folded).split())


MATCHES = {"exact": exact_text, "normalized": _normalized, "near": _normalized}


def iter_rows(rows: Any) -> Iterator[Any]:
    """Python values from any container of rows."""
    require_rows(rows)
    if isinstance(rows, pa.Array | pa.ChunkedArray):
        slices = [rows[at : at + 2**11] for at in range(0, len(rows), 2**11)]
        return itertools.chain.from_iterable(part.to_pylist() for part in slices)
    iterator: Iterator[Any] = iter(rows)
    return iterator


def hash_rows(rows: Iterable[Any], match: str, threads: int) -> Digests:
    """Read the rows once, and keep only their digests."""
    batches = numbered_batches(iter_rows(rows))
    return Digests.hash((_keys(*batch, MATCHES[match]) for batch in batches), threads)


def near_batches(rows: Iterable[Any]) -> Iterator[tuple[Packed, Packed]]:
    """The rows' normalized keys, and the texts to cut into shingles."""
    for batch, start in numbered_batches(iter_rows(rows)):
        keys = _keys(batch, start, _normalized)
        yield keys, keys if _all_text(batch) else pack(list(map(_words, batch)))


def _all_text(batch: list[Any]) -> bool:
    return set(map(type, batch)) == {str}


def _keys(batch: list[Any], start: int, clean: Callable[[str], str]) -> Packed:
    if not _all_text(batch):
        return pack([_key(row, clean, index) for index, row in enumerate(batch, start)])
    if clean is _normalized:  # The kernel leaves a text that is already clean as it is.
        return fold_ascii(*pack([t.encode() if t.isascii() else utf8(clean(t)) for t in batch]))
    return Encoder().values(list(map(clean, batch)), start)


def _words(row: object) -> bytes:
    """A record's values alone: its keys and brackets would make all short records alike."""

    def values(content: Any) -> Iterator[str]:
        if isinstance(content, str):
            yield content
        elif isinstance(content, dict | list):
            for member in content.values() if isinstance(content, dict) else content:
                yield from values(member)

    key = _key(row, _normalized, 0)
    if not key or isinstance(row, str):
        return key
    if isinstance(row, Mapping | list | tuple | np.ndarray):
        return utf8(" ".join(values(json.loads(key[1:].decode("utf-8", "surrogatepass")))))
    with contextlib.suppress(UnicodeError):
        return key.decode().encode()
    # One shingle of 100 bits, so that other bytes are near only to themselves.
    digits = hashlib.sha256(key).hexdigest()
    return "".join(chr(2**16 + int(digits[at : at + 5], 16)) for at in range(0, 25, 5)).encode()


def _key(row: object, clean: Callable[[str], str], index: int) -> bytes:
    if isinstance(row, str):
        return utf8(clean(row))
    if isinstance(row, bytes | bytearray | memoryview):
        # As text if it is UTF-8, since some files keep their text in a binary column.
        with contextlib.suppress(UnicodeError):
            return utf8(clean(bytes(row).decode()))
        return bytes(row)
    if is_missing(row):
        return b""
    if not isinstance(row, Mapping | list | tuple | np.ndarray):
        raise RowError(
            index, f"is of type {type(row).__name__}, not text or a record; write it as text"
        )
    content = _Record(clean, index).content(row, 0)
    return b"" if content is None else _RECORD_MARK + utf8(_canonical_json(content))


def _decimal_text(value: Any) -> str | None:
    """From the shortest spelling, so that 0.1 is 0.1 in any precision."""
    # Arrow and `datasets` widen a float32 0.1 to 0.10000000149011612, which nobody typed.
    if isinstance(value, float) and not value.is_integer() and float(f"{value:.12g}") != value:
        value = np.float32(value) if float(np.float32(value)) == value else value
    number = decimal.Decimal(str(value))
    if number.is_nan() or not number:
        return None if number.is_nan() else "0"
    digits = format(number, "f" if abs(number.adjusted()) < 400 else "e")
    return re.sub(r"(\.\d*?)0+$", r"\1", digits).rstrip(".")


class _Record:
    """A record's content, the same whichever file format or library it came through.

    Parquet fills absent keys with nulls, CSV has only text, and pandas turns 1 into 1.0.
    So a blank member counts as absent, and a number as its text.
    """

    def __init__(self, clean: Callable[[str], str], index: int) -> None:
        self._clean, self._index = clean, index

    def content(self, value: Any, depth: int) -> Any:
        """None for a value with nothing in it."""
        if isinstance(value, str):
            return self._clean(value) or None
        if depth > MAX_DEPTH:
            raise RowError(self._index, f"is nested more than {MAX_DEPTH} deep; flatten it")
        if isinstance(value, np.ndarray):
            return self.content(list(value) if value.ndim else value[()], depth)
        if isinstance(value, Mapping):
            members = {self._name(key): self.content(v, depth + 1) for key, v in value.items()}
            if len(members) < len(value):
                raise RowError(self._index, "has two keys with the same text; rename one")
            return {key: v for key, v in members.items() if v is not None} or None
        if isinstance(value, list | tuple):
            entries = [self.content(entry, depth + 1) for entry in value]
            return entries if entries.count(None) < len(entries) else None
        return self._scalar(value)

    def _name(self, key: object) -> str:
        return exact_text(key) if isinstance(key, str) else str(self._scalar(key))

    def _scalar(self, value: Any) -> Any:
        if is_missing(value):
            return None
        if isinstance(value, bool | np.bool_):
            return "true" if value else "false"
        if isinstance(value, bytes | bytearray | memoryview):
            return [0, value.hex()] if value else None  # No other content holds a number.
        if isinstance(value, numbers.Integral) and not isinstance(value, np.timedelta64):
            return str(decimal.Decimal(int(value)))  # Unlike str(int), it takes any length.
        if isinstance(value, float | np.floating | decimal.Decimal):
            return _decimal_text(value)
        raise RowError(
            self._index, f"holds a value of type {type(value).__name__}; write that as text"
        )
