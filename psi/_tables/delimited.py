"""CSV and TSV. Every cell stays text, and a wrong guess ends in an error."""

import csv
import functools
import io
import itertools
import operator
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from psi._tables.table import Record, is_plain_name
from psi._tables.text import Row, TextTable

_MAX_CELL = 2**30


@dataclass(frozen=True)
class _Header:
    lines: int  # How many lines lie above the first row.
    text: str
    names: list[str]  # An unnamed column has "".
    syntax: dict[str, Any]  # For csv.reader.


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
                    _, raw, cells = next(self._parse(itertools.chain([line], text), syntax, number))
                    below = number - 1 + len(io.StringIO(raw, newline="").readlines())
                    return _Header(below, raw, [cell.strip() for cell in cells], syntax)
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

    def _parse(self, lines: Iterator[str], syntax: dict[str, Any], number: int) -> Iterator[Row]:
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
                used = reader.line_num
                yield first, raw, cells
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

    def _rows(self) -> Iterator[Row]:
        if not (header := self._header):
            return
        width = len(header.names)
        with self._text() as text:
            lines = itertools.islice(text, header.lines, None)
            for row in self._parse(lines, header.syntax, header.lines + 1):
                number, raw, cells = row
                if len(cells) == width and cells[0].strip():
                    yield row
                elif "".join(cells).strip() or (width == 1 and '"' in raw):  # Else a blank line.
                    yield number, raw, self._fit(cells, header.names, number)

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
        return map(pick, map(operator.itemgetter(2), self._rows()))

    def records(self) -> Iterator[Record]:
        names = self._header.names if self._header else []
        keys = [name or f"Unnamed: {i}" for i, name in enumerate(names)]  # As pandas has it.
        for _, _, cells in self._rows():
            yield {
                k: cell for k, name, cell in zip(keys, names, cells, strict=True) if name or cell
            }
