"""CSV and TSV. Every cell stays text, and a wrong guess ends in an error."""

import csv
import functools
import itertools
import operator
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from psi._tables.table import Record, is_plain_name
from psi._tables.text import Row, TextTable

_MAX_CELL = 2**30
_BLOCK = 2**14  # Characters. Few enough rows that the garbage collector stays idle.
_Block = tuple[Sequence[int], Sequence[str], Sequence[list[str]]]  # The columns of some Rows.


@dataclass(frozen=True)
class _Header:
    lines: int  # How many lines lie above the first row.
    names: list[str]  # An unnamed column has "".
    syntax: dict[str, Any]  # For csv.reader.


def _simple(lines: list[str], header: _Header) -> list[list[str]] | None:
    """The cells, at the speed of C, if each line is one whole row that starts with a value."""
    try:
        rows = list(csv.reader(lines, **header.syntax))
    except csv.Error:
        return None
    whole = len(rows) == len(lines) and set(map(len, rows)) == {len(header.names)}
    return rows if whole and all(map(str.strip, map(operator.itemgetter(0), rows))) else None


class Delimited(TextTable):
    _no_column_hint = (
        ", pass --skip-rows if a title lies above the header, --delimiter if it is unusual, "
        "or --format txt if the file is one column with no header"
    )

    @functools.cached_property
    def _header(self) -> _Header | None:
        delimiter = self._dialect.delimiter
        with self._text() as text:
            for number, line in itertools.islice(enumerate(text, 1), self._dialect.skip_rows, None):
                if declared := re.fullmatch(r'"?sep=(.)"?\s*', line):  # Excel's convention.
                    delimiter = delimiter or declared[1]
                elif line.strip(",;\t \r\n"):
                    syntax = self._syntax(line, delimiter)
                    _, _, cells, span = next(
                        self._parse(itertools.chain([line], text), syntax, number)
                    )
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
        csv.field_size_limit(_MAX_CELL)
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
                "a quoted cell is not closed, or text follows its closing quote; "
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

    def _blocks(self, *, parse: bool = True) -> Iterator[_Block]:
        """The rows, many at a time. Without `parse`, a block may come without its cells."""
        if not (header := self._header):
            return
        with self._text() as text:
            number = 1 + sum(1 for _ in itertools.islice(text, header.lines))
            while lines := text.readlines(_BLOCK):
                cells = [] if not parse and number in self._regular else _simple(lines, header)
                if cells is None:
                    block, used = self._row_by_row(lines, text, header, number)
                else:
                    self._regular.add(number)
                    block, used = (range(number, number + len(lines)), lines, cells), len(lines)
                yield block
                number += used

    @functools.cached_property
    def _regular(self) -> set[int]:
        """The first lines of the blocks that are known to have one row on each line."""
        return set()

    def _row_by_row(
        self, lines: list[str], rest: Iterator[str], header: _Header, start: int
    ) -> tuple[_Block, int]:
        """Also how many lines it took: the last row may go on past `lines`."""
        rows, used = [], 0
        for number, raw, cells, span in self._parse(
            itertools.chain(lines, rest), header.syntax, start
        ):
            if "".join(cells).strip() or (
                len(header.names) == 1 and '"' in raw
            ):  # Else it is blank.
                rows.append((number, raw, self._fit(cells, header.names, number)))
            if (used := used + span) >= len(lines):
                break
        numbers, raws, values = zip(*rows, strict=True) if rows else ((), (), ())
        return (numbers, raws, values), used

    def _rows(self) -> Iterator[Row]:
        return itertools.chain.from_iterable(zip(*block, strict=True) for block in self._blocks())

    def _excerpt(self, chosen: Iterator[bool]) -> Iterator[str]:
        with self._text() as text:
            yield "".join(itertools.islice(text, self._header.lines if self._header else 0))
        for _, raws, _ in self._blocks(parse=False):
            yield "".join(itertools.compress(raws, chosen))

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
        pick = operator.itemgetter(*map(self._header.names.index, columns))
        return itertools.chain.from_iterable(map(pick, cells) for _, _, cells in self._blocks())

    def records(self) -> Iterator[Record]:
        names = self._header.names if self._header else []
        keys = [name or f"Unnamed: {i}" for i, name in enumerate(names)]  # As pandas has it.
        for _, _, cells in self._rows():
            yield {
                k: cell for k, name, cell in zip(keys, names, cells, strict=True) if name or cell
            }
