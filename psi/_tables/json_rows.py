"""JSON Lines and JSON: a sequence of rows, or one array of them."""

import functools
import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TextIO

from psi._limits import MAX_ITEM, TOO_LONG
from psi._tables.table import DEFAULT_COLUMN, Record, fold
from psi._tables.text import Row, TextTable

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_LINE_BREAK = re.compile(r"[\r\n][ \t\r\n]*")
_LONGEST_TOKEN = 16  # Of those that a cut makes invalid or different: -Infinity, \ud83d\ude00.


class _Scanner:
    """Reads one JSON value at a time, even where a whole file is on one line."""

    def __init__(self, text: TextIO) -> None:
        self._text, self._buffer, self._at = text, "", 0
        self._decode = json.JSONDecoder().raw_decode
        self.line = 1

    def _refill(self) -> bool:
        if (held := len(self._buffer) - self._at) > MAX_ITEM:
            raise OverflowError
        if more := self._text.read(max(2**16, min(held, MAX_ITEM - held))):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _advance(self, end: int) -> None:
        self.line += self._buffer.count("\n", self._at, end)
        self._at = end

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            if space := _SPACE.match(self._buffer, self._at):
                self._advance(space.end())
            if self._at < len(self._buffer) or not self._refill():
                return self._buffer[self._at : self._at + 1]

    def skip(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def value(self) -> Row:
        while True:
            safe = len(self._buffer) - _LONGEST_TOKEN
            try:
                value, end = self._decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos > safe or error.msg.startswith("Unterminated string")
                if not (cut and self._refill()):
                    raise
            else:
                if end <= safe or not self._refill():
                    row = self.line, self._buffer[self._at : end], value
                    self._advance(end)
                    return row


class JsonRows(TextTable):
    def _values(self) -> Iterator[Row]:
        with self._text() as text:
            scanner = _Scanner(text)
            in_array = scanner.skip("[")
            try:
                while scanner.peek() not in ("", "]" if in_array else ""):
                    yield scanner.value()
                    if not scanner.skip(",") and in_array:
                        break
            except OverflowError:
                raise self.error(f"the row {TOO_LONG}", scanner.line) from None
            except (ValueError, RecursionError) as error:
                if isinstance(error, UnicodeError):
                    raise
                why = getattr(error, "msg", "too long a number, or too deep").removesuffix(" at")
                raise self.error(
                    f"the row is not valid JSON ({why}); mend or remove it", scanner.line
                ) from None
            if in_array and (not scanner.skip("]") or scanner.peek()):
                raise self.error(
                    "expected one array with commas between its rows, or one object a line; "
                    'mend the array, or write each row as {"text": ...}',
                    scanner.line,
                )

    def _rows(self) -> Iterator[Row]:
        for line, raw, value in self._values():
            if isinstance(value, dict):
                yield line, raw, value
            elif isinstance(value, list):
                raise self.error('the row is an array; write it as {"text": [...]}', line)
            else:
                yield line, f'{{"{DEFAULT_COLUMN}": {raw}}}', {DEFAULT_COLUMN: value}

    def _require_rows(self) -> None:
        """A whole table wrapped in one object must not pass for one row."""
        with self._text() as text:
            if self.format != "json" or _Scanner(text).peek() != "{":
                return
        (_, _, first), *others = itertools.islice(self._rows(), 2)
        if not others and any(isinstance(value, list | dict) for value in first.values()):
            raise self.error(
                "the file is one object, not an array of rows; save the array alone (in pandas, "
                'orient="records"), or pass --format jsonl if it really is one row'
            )

    def _names(self, wanted: Collection[str]) -> list[str] | None:
        self._require_rows()
        names: Record | None = None
        for _, _, record in self._rows():
            if names is None or not record.keys() <= names.keys():
                names = (names or {}) | record
                if set(wanted) <= set(map(fold, names)):
                    break
        return None if names is None else list(names)

    def cells(self, columns: Sequence[str], reserved: Collection[str] = ()) -> Iterator[Any]:
        @functools.lru_cache(256)
        def keys_for(names: tuple[str, ...]) -> list[str]:
            """Rows may differ in their keys, and in how they spell them."""
            self._refuse(names, reserved, line)
            present = set(map(fold, names))
            return [self._find(c, list(names)) if fold(c) in present else c for c in columns]

        for line, _, record in self._rows():  # noqa: B007
            keys = keys_for(tuple(record))
            yield record.get(keys[0]) if len(keys) == 1 else tuple(map(record.get, keys))

    def records(self) -> Iterator[Record]:
        return (record for _, _, record in self._rows())

    def json_objects(self) -> Iterator[str]:
        # The row's own text, since parsing and writing it again could change a number.
        for _, raw, _ in self._rows():
            yield _LINE_BREAK.sub("", raw) if "\n" in raw or "\r" in raw else raw

    def _excerpt(self, chosen: Iterator[bool]) -> Iterator[str]:
        with self._text() as text:
            in_array = _Scanner(text).peek() == "["
        rows = (raw for _, raw, _ in itertools.compress(self._values(), chosen))
        if not in_array:
            return (f"{row}\n" for row in rows)
        entries = (f"{',' if i else ''}\n{row}" for i, row in enumerate(rows))
        return itertools.chain(["["], entries, ["\n]\n"])
