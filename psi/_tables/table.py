"""What every format has in common: choosing columns, and reporting a fault by its place."""

import contextlib
import gzip
import itertools
import json
import re
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from psi._errors import InputError, RowError
from psi._kernels.jit import Array

DEFAULT_COLUMN = "text"
Record = dict[str, Any]
to_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True)
class Dialect:
    """What the user said about a file. None leaves the choice to the file itself."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quotes: bool | None = None
    skip_rows: int = 0
    scope: str = ""  # What goes before a flag's value to apply it to this file alone.


def fold(name: str) -> str:
    """Column names are equal whatever their case and spacing."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def is_plain_name(name: str) -> bool:
    """False for most data, which is what a header holds if the file really has none."""
    return re.fullmatch(r"[^\W\d]{1,20}([ _.-][^\W\d]{1,20})?[ _]?\d?", name) is not None


class Table(ABC):
    _no_column_hint = ""

    def __init__(self, path: Path, format_: str, dialect: Dialect) -> None:
        self.path, self.format, self._dialect = path, format_, dialect
        self._stamp = self._current_stamp()

    @abstractmethod
    def _names(self, wanted: Collection[str]) -> list[str] | None:
        """The columns, or enough of them to include `wanted`. None for an empty file."""

    @abstractmethod
    def cells(self, columns: Sequence[str], reserved: Collection[str] = ()) -> Iterator[Any]:
        """Each row's value in one column, or its tuple of values in several.

        `columns` come from `select`. A column whose name is in `reserved` is an error.
        """

    @abstractmethod
    def records(self) -> Iterator[Record]: ...

    @abstractmethod
    def copy_rows(self, chosen: Array, out: BinaryIO) -> None:
        """Write the rows whose entry in `chosen` is true, unchanged and in this file's format."""

    def json_objects(self) -> Iterator[str]:
        """Each row as a JSON object on one line."""
        try:
            yield from map(to_json, self.records())
        except TypeError:
            raise self.error("it holds a type that JSON lacks; write Parquet instead") from None

    def _place(self, row: int) -> str:
        return f"row {row + 1}"

    def select(self, wanted: Sequence[str]) -> list[str]:
        """The file's own names for these columns; for none, `text` or the only column."""
        names = self._names([fold(name) for name in wanted or [DEFAULT_COLUMN]])
        if names is None:
            return list(wanted or [DEFAULT_COLUMN])
        if not wanted and len(names) == 1 and self._is_name(names[0]):
            return names
        return [self._find(name, names) for name in wanted or [DEFAULT_COLUMN]]

    def _is_name(self, name: str) -> bool:
        return True

    def _find(self, wanted: str, names: list[str]) -> str:
        found = [n for n in names if n == wanted] or [n for n in names if fold(n) == fold(wanted)]
        if len(found) > 1:
            raise self.error(f"several columns are named {wanted!r}; rename all but one")
        if not found:
            if set(map(fold, wanted.split(","))) <= set(map(fold, names)):
                raise self.error(f"no column {wanted!r}; repeat --column for each of several")
            shown = len(names) > 1 and all(map(is_plain_name, names))
            alone = f" (as {self._dialect.scope}VALUE for this file alone)" * bool(
                self._dialect.scope
            )
            among = f" among {', '.join(names[:20])}" if shown else ""
            raise self.error(
                f"no column {wanted!r}{among}; name one with --column{self._no_column_hint}{alone}"
            )
        return found[0]

    def _refuse(self, names: Iterable[str], reserved: Collection[str], line: int = 0) -> None:
        for name in map(fold, names):
            if name in reserved:
                raise self.error(f"the output would overwrite column {name!r}; rename it", line)

    def error(self, problem: str, line: int = 0) -> InputError:
        return InputError(f"{self.path}{f', line {line}' if line else ''}: {problem}")

    @contextlib.contextmanager
    def locating(self) -> Iterator[None]:
        """Turn an error about the n-th value of `cells` into one about its place in the file."""
        try:
            yield
        except RowError as error:
            place = self._place(error.row)
            raise InputError(f"{self.path}, {place}: the value {error.problem}") from None

    @property
    def mode(self) -> int:
        """Permissions for a copy of the rows: no wider than the file's own."""
        return self.path.stat().st_mode & 0o666 | 0o600

    def _current_stamp(self) -> tuple[int, ...]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def require_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise self.error("it changed during the run; run again when it is complete")

    @contextlib.contextmanager
    def _binary(self) -> Iterator[IO[bytes]]:
        self.require_unchanged()
        try:
            zipped = self.path.suffix.lower() == ".gz"
            with gzip.open(self.path) if zipped else self.path.open("rb") as file:
                yield cast(IO[bytes], file)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise self.error("it is not gzip, or is cut short; compress it again") from None
        except PermissionError:
            raise self.error("permission denied; make it readable") from None
        self.require_unchanged()


def nth(values: Iterable[Any], index: int) -> Any:
    return next(itertools.islice(values, index, None))
