"""Tables that are text, and the simplest of them: one value a line."""

import codecs
import contextlib
import io
import itertools
import json
import re
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any, BinaryIO, TextIO

from psi._kernels.jit import Array
from psi._limits import MAX_ITEM, TOO_LONG
from psi._tables.table import DEFAULT_COLUMN, Record, Table, fold, is_plain_name, nth

Row = tuple[int, str, Any]  # Its first line's number, its text as written, and its value.


class TextTable(Table):
    @abstractmethod
    def _rows(self) -> Iterator[Row]: ...

    def _place(self, row: int) -> str:
        return f"line {nth(self._rows(), row)[0]}"

    @contextlib.contextmanager
    def _open(self, errors: str) -> Iterator[TextIO]:
        with self._binary() as file:
            encoding = self._dialect.encoding or json.detect_encoding(file.read(4))
            file.seek(0)
            with io.TextIOWrapper(file, encoding, errors, newline="") as text:
                yield text

    @contextlib.contextmanager
    def _text(self) -> Iterator[TextIO]:
        try:
            with self._open("strict") as text:
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
        except UnicodeError:
            raise self.error(
                f"the text is not {self._dialect.encoding or 'UTF-8'}; save it as UTF-8, or name "
                f"its encoding, as in --encoding {self._dialect.scope}cp1252",
                self._undecodable_line(),
            ) from None

    def _lines(self, text: TextIO) -> Iterator[str]:
        """As `iter(text)`, which would read a line of any length."""
        while line := text.readline(MAX_ITEM + 1):
            if len(line) > MAX_ITEM:
                raise self.error(f"a line {TOO_LONG}")
            yield line

    def _numbered_lines(self, text: TextIO) -> Iterator[tuple[int, str]]:
        return itertools.islice(enumerate(self._lines(text), 1), self._dialect.skip_rows, None)

    def _excerpt(self, chosen: Iterator[bool]) -> Iterator[str]:
        """The text of a file with only the chosen rows."""
        return (raw for _, raw, _ in itertools.compress(self._rows(), chosen))

    def copy_rows(self, chosen: Array, out: BinaryIO) -> None:
        with self._open("strict") as text:
            encode = codecs.getincrementalencoder(text.encoding)().encode
        for piece in self._excerpt(iter(memoryview(chosen))):  # type: ignore[arg-type]
            out.write(encode(piece))
        self.require_unchanged()

    def _undecodable_line(self) -> int:
        with (
            contextlib.suppress(UnicodeError),
            self._open("replace") as marked,
            self._open("ignore") as cut,
        ):
            pairs = enumerate(itertools.zip_longest(marked, cut), 1)
            return next((number for number, (a, b) in pairs if a != b), 0)
        return 0


class Lines(TextTable):
    _no_column_hint = " (plain lines have only 'text'; for a table, pass --format csv)"

    def _names(self, wanted: Collection[str]) -> list[str]:
        # Spreadsheets save tables with tabs as .txt, and whole lines of those would match nothing.
        for number, _, line in itertools.islice(self._rows(), int(not self._dialect.format)):
            cells = [cell.strip('" ') for cell in re.split("\t" if "\t" in line else "[,;]", line)]
            named = "\t" in line or DEFAULT_COLUMN in map(fold, cells)
            if len(cells) > 1 and named and all(map(is_plain_name, cells)):
                flag = f"--format {self._dialect.scope}"
                raise self.error(
                    f"this looks like a header; pass {flag}csv, or {flag}txt if it is not", number
                )
        return [DEFAULT_COLUMN]

    def _rows(self) -> Iterator[Row]:
        with self._text() as text:
            for number, line in self._numbered_lines(text):
                if not line.isspace():
                    yield number, line, line.rstrip("\r\n")

    def cells(self, columns: Sequence[str], reserved: Collection[str] = ()) -> Iterator[str]:
        return (value for _, _, value in self._rows())

    def records(self) -> Iterator[Record]:
        return ({DEFAULT_COLUMN: value} for _, _, value in self._rows())
