"""A file's keys in, and its matching rows out."""

import argparse
import contextlib
import dataclasses
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from psi._command import options, terminal
from psi._errors import InputError, ProtocolError
from psi._files import blamed_on, compressing, require_not_input
from psi._items import Items
from psi._result import Result, Stats
from psi._tables import FORMATS, format_of
from psi._tables.table import Table


def add_cleaning_flags(group: Any) -> None:
    group.add_argument("--trim", action="store_true", help="strip white space from keys")
    group.add_argument("--casefold", action="store_true", help="ignore the case of keys")


def context_of(flags: argparse.Namespace) -> bytes:
    """Keys of different widths can never match, which must not pass for an empty result."""
    return b"%d columns" % len(flags.column) if len(flags.column) > 1 else b""


@contextlib.contextmanager
def naming_columns() -> Iterator[None]:
    try:
        yield
    except ProtocolError as error:
        raise ProtocolError(
            re.sub(r"\b(on|and) context", r"\1 the number of --column", str(error))
        ) from None


def read(flags: argparse.Namespace, table: Table) -> Items:
    with table.locating():
        cells = table.cells(table.select(options.columns_of(flags)))
        items = Items._streamed(cells, flags.trim, flags.casefold, flags.threads)
    if blank := np.count_nonzero(items._digests.of_row < 0):
        warnings.warn(
            f"{blank:,} of {len(items):,} rows have an empty key and match nothing", stacklevel=1
        )
    return items


def require_output(path: Path, table: Table, inputs: Iterable[Path | None]) -> None:
    require_not_input(path, filter(None, [table.path, *inputs]))
    named = format_of(path)
    if named not in (None, format_of(table.path)) and FORMATS[named or ""] is not type(table):
        raise InputError(f"{path}: the rows stay in their format; use .{table.format}")


def write(table: Table, items: Items, result: Result, path: Path, out: BinaryIO) -> None:
    chosen = np.zeros(len(items), bool)
    chosen[result.indices] = True
    with blamed_on(path), compressing(path, out) as stream:
        table.copy_rows(chosen, stream)


def summarize(flags: argparse.Namespace, items: Items, result: Result | None, stats: Stats) -> None:
    figures = {
        "rows": len(items),
        "distinct": items.distinct,
        "size": result.size if result else None,
        "matching_rows": len(result.indices) if result and flags.out else None,
        "output": flags.out and str(flags.out),
    }
    if flags.json:
        print(json.dumps(figures | dataclasses.asdict(stats), indent=2))
    elif result is None:
        terminal.say("Done. Only the receiver learns the result.")
    elif flags.out:
        wrote = f"wrote their {figures['matching_rows']:,} rows to {flags.out}"
        terminal.say(f"{result.size:,} of {items.distinct:,} distinct keys match; {wrote}")
    else:
        print(result.size)
