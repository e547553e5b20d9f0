"""CSV and TSV. Every cell stays text, and a wrong guess ends in an error."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from psi._cached import cached_property
from psi._limits import MAX_ITEM
from psi._tables.table import Record, is_plain_name
from psi._tables.text import Row, TextTable

_BLOCK = 2**15  # Characters. Few enough rows that the garbage collector stays idle.
# What pandas makes of other types in a CSV file. As text they match nothing from another format.
_RETYPED = {
    r"-?\d+\.0": 'whole numbers written as 1.0, which is not 1; in pandas, use astype("Int64")',
    r"(?s)\[\{['\"].*\}\]": "records, which are only text here; use JSON Lines or Parquet",
}


@dataclass(frozen=True)
class _Header:
    lines: int  # How many lines lie above the first row.
    names: list[str]  # An unnamed column has "".
    syntax: dict[str, Any]  # For csv.reader.


class _Block(NamedTuple):
    numbers: Sequence[int]  # Each row's first line.
    rows: Sequence[str]  # Each row as written, but for `ending`.
    ending: str
    cells: list[str]  # Of all rows, end to end.


def _unquoted(text: str, header: _Header, first: int) -> _Block | None:
    """By splitting alone, if no quote needs reading and every line is a whole row."""
    mark, width = header.syntax["delimiter"], len(header.names)
    ending = "\r\n" if "\r" in text else "\n"
    if '"' in text or header.syntax["skipinitialspace"]:
        return None
    *lines, rest = text.split(ending)
    if rest or (ending != "\n" and not text.count("\r") == text.count("\n") == len(lines)):
        return None
    if width == 1:
        return (
            None if mark in text else _Block(range(first, first + len(lines)), lines, ending, lines)
        )
    if set(map(str.count, lines, itertools.repeat(mark))) != {width - 1}:
        return None
    return _Block(range(first, first + len(lines)), lines, ending, mark.join(lines).split(mark))


def _cut(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()  # str.splitlines cuts at more than line ends.


def _one_row_a_line(lines: list[str], header: _Header, first: int) -> _Block | None:
    try:
        rows = list(csv.reader(lines, **header.syntax))
    except csv.Error:
        return None
    if len(rows) != len(lines) or set(map(len, rows)) != {len(header.names)}:
        return None
    return _Block(range(first, first + len(lines)), lines, "", list(itertools.chain(*rows)))


class Delimited(TextTable):
    _looked = False  # At the types of the cells, which a second reading need not do.
    _no_column_hint = (
        ", pass --skip-rows if a title lies above the header, --delimiter if it is unusual, "
        "or --format txt if the file is one column with no header"
    )

    @cached_property
    def _header(self) -> _Header | None:
        delimiter = self._dialect.delimiter
        with self._text() as text:
            for number, line in self._numbered_lines(text):
                if declared := re.fullmatch(r'"?sep=(.)"?\s*', line):  # Excel's convention.
                    delimiter = delimiter or declared[1]
                elif line.strip(",;\t \r\n"):
                    syntax = self._syntax(line, delimiter)
                    lines = itertools.chain([line], self._lines(text))
                    _, _, cells, span = next(self._parse(lines, syntax, number))
                    return _Header(number - 1 + span, [cell.strip() for cell in cells], syntax)
        return None

    def _syntax(self, header: str, delimiter: str | None) -> dict[str, Any]:
        bare = re.sub(r'"[^"]*("|$)', "x", header)
        usual = "\t,;|" if self.format == "tsv" else ",;\t|"
        delimiter = delimiter or next((mark for mark in usual if mark in bare), usual[0])
        return {
            "delimiter": delimiter,
            "quoting": csv.QUOTE_NONE if self._dialect.quotes is False else csv.QUOTE_MINIMAL,
            "skipinitialspace": delimiter != " " and f"{delimiter} " in bare,
            "strict": True,
        }

    def _parse(
        self, lines: Iterator[str], syntax: dict[str, Any], number: int
    ) -> Iterator[tuple[int, str, list[str], int]]:
        """Each row's line number, text, cells and number of lines."""
        csv.field_size_limit(MAX_ITEM)
        parsed, written = itertools.tee(lines)
        reader, used = csv.reader(parsed, **syntax), 0
        try:
            for cells in reader:
                first, raw = number + used, next(written)
                if reader.line_num > used + 1:
                    span = [raw, *itertools.islice(written, reader.line_num - used - 1)]
                    self._require_one_row(span, syntax["delimiter"], len(cells), first)
                    raw = "".join(span)
                yield first, raw, cells, reader.line_num - used
                used = reader.line_num
        except csv.Error:
            raise self.error(
                "a quoted cell is not closed within 64 MiB, or text follows its closing quote; "
                'write a quote inside a cell as "", or pass --no-quotes if quotes are plain text',
                number + used,
            ) from None

    def _require_one_row(self, lines: list[str], delimiter: str, width: int, first: int) -> None:
        """Many TSV files quote nothing, and there two stray quotes would swallow whole rows."""
        if self._dialect.quotes or delimiter != "\t" or width == 1:
            return
        if all(line.count("\t") == width - 1 for line in lines):
            raise self.error(
                f"this is one quoted row or {len(lines)} plain ones; pass --quotes or --no-quotes",
                first,
            )

    def _blocks(self) -> Iterator[_Block]:
        """The rows, many at a time. Only an irregular stretch is read row by row in Python."""
        if not (header := self._header):
            return
        with self._text() as text:
            number = 1 + sum(1 for _ in itertools.islice(text, header.lines))
            rest = self._lines(text)
            while stretch := text.read(_BLOCK) + next(rest, ""):
                block = _unquoted(stretch, header, number)
                block = block or _one_row_a_line(_cut(stretch), header, number)
                # A row with an empty first cell may be blank, and need skipping.
                if block and all(map(str.strip, block.cells[:: len(header.names)])):
                    used = len(block.rows)
                else:
                    block, used = self._row_by_row(_cut(stretch), rest, header, number)
                yield block
                number += used

    def _row_by_row(
        self, lines: list[str], rest: Iterator[str], header: _Header, start: int
    ) -> tuple[_Block, int]:
        """Also how many lines it took: the last row may go on past `lines`."""
        rows, used = [], 0
        for number, raw, cells, span in self._parse(
            itertools.chain(lines, rest), header.syntax, start
        ):
            quoted_empty = len(header.names) == 1 and '"' in raw
            if quoted_empty or "".join(cells).strip():
                rows.append((number, raw, self._fit(cells, header.names, number)))
            if (used := used + span) >= len(lines):
                break
        numbers, raws, values = zip(*rows, strict=True) if rows else ((), (), ())
        return _Block(numbers, raws, "", list(itertools.chain(*values))), used

    def _rows(self) -> Iterator[Row]:
        width = len(self._header.names) if self._header else 0
        for numbers, rows, ending, cells in self._blocks():
            for i, (number, row) in enumerate(zip(numbers, rows, strict=True)):
                yield number, row + ending, cells[i * width : (i + 1) * width]

    def _excerpt(self, chosen: Iterator[bool]) -> Iterator[str]:
        with self._text() as text:
            yield "".join(itertools.islice(text, self._header.lines if self._header else 0))
        for block in self._blocks():
            yield block.ending.join([*itertools.compress(block.rows, chosen), ""])

    def _fit(self, cells: list[str], names: list[str], line: int) -> list[str]:
        """Spreadsheets leave delimiters at the ends of lines. No other misfit is safe to read."""
        spare = cells[len(names) :]
        if any(names[len(cells) :]) or "".join(spare).strip() or (spare and len(names) == 1):
            raise self.error(
                f"the row has {len(cells)} cells and the header {len(names)}; quote cells that "
                "hold the delimiter or a line break, or pass --delimiter or --skip-rows",
                line,
            )
        return (cells + [""] * len(names))[: len(names)]

    def _names(self, wanted: Collection[str]) -> list[str] | None:
        if not self._header:
            return None
        names = [name for name in self._header.names if name]
        if len(set(names)) < len(names):
            raise self.error("two columns have the same name; rename one", self._header.lines)
        return names

    def _is_name(self, name: str) -> bool:
        # Before unnamed columns, a lone name is as likely a title that a spreadsheet padded.
        return is_plain_name(name) and self._header is not None and self._header.names[-1] == name

    def cells(self, columns: Sequence[str], reserved: Collection[str] = ()) -> Iterator[Any]:
        if not self._header:
            return iter(())
        self._refuse(self._header.names, reserved, self._header.lines)
        places, width = list(map(self._header.names.index, columns)), len(self._header.names)
        picked: Iterator[list[list[str]]]
        picked = ([block.cells[place::width] for place in places] for block in self._blocks())
        if not self._looked:
            # A lone name may be the first row of a file that has no header.
            shown = [f"column {name!r}" if width > 1 else "its column" for name in columns]
            self._looked, picked = True, self._warning_of_types(shown, picked)
        return itertools.chain.from_iterable(
            values[0] if len(values) == 1 else zip(*values, strict=True) for values in picked
        )

    def _warning_of_types(
        self, columns: Sequence[str], blocks: Iterator[list[list[str]]]
    ) -> Iterator[list[list[str]]]:
        for first in itertools.islice(blocks, 1):
            for column, cells in zip(columns, first, strict=True):
                for form, what in _RETYPED.items():
                    if any(cells) and all(re.fullmatch(form, c) for c in filter(None, cells)):
                        warnings.warn(f"{self.path}: {column} holds {what}", stacklevel=1)
            yield first
        yield from blocks

    def records(self) -> Iterator[Record]:
        names = self._header.names if self._header else []
        keys = [name or f"Unnamed: {i}" for i, name in enumerate(names)]  # As pandas has it.
        for _, _, cells in self._rows():
            yield {
                k: cell for k, name, cell in zip(keys, names, cells, strict=True) if name or cell
            }
