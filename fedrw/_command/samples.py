"""A party's file: its samples in, and its rows with their counts and weights out."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from fedrw._counts import Counts
from fedrw._settings import Settings
from fedrw._weights import COUNT, NO_HARD, SCHEMES, WEIGHT
from psi import InputError
from psi._shared import (
    Array,
    Table,
    blamed_on,
    compressing,
    fold,
    options,
    write_json_lines,
    write_parquet,
)


def add_output_flags(group: Any) -> None:
    group.add_argument("--scheme", choices=SCHEMES, default="log", help="default: log")
    group.add_argument("--parquet", action="store_true", help="write Parquet, not JSON Lines")
    group.add_argument("--json", action="store_true", help="print the figures as JSON")
    group.add_argument(
        "--report", type=options.file_path, metavar="FILE.html", help="write a page of the findings"
    )
    group.add_argument("--no-samples", action="store_true", help="keep rows' text off that page")


def require_scheme(scheme: str, settings: Settings) -> None:
    """Before the count, which would otherwise be wasted."""
    if scheme == "hard" and (settings.mode != "pairwise" or settings.bands):
        raise InputError(NO_HARD)


def wants_parquet(table: Table, flags: argparse.Namespace) -> bool:
    return bool(flags.parquet) or table.format == "parquet"


def record_keys(columns: Sequence[str]) -> list[str] | None:
    return list(map(fold, columns)) if len(columns) > 1 else None


def read(table: Table, wanted: Sequence[str], labels: Sequence[str] = ()) -> Iterable[Any]:
    """One column's values, or a record of several, whose keys are `labels` or their names."""
    cells = table.cells(table.select(wanted), reserved=(COUNT, WEIGHT))
    names = record_keys(labels or wanted)
    return cells if names is None else (dict(zip(names, row, strict=True)) for row in cells)


def write(
    table: Table, counts: Counts, scheme: str, path: Path, out: BinaryIO, *, parquet: bool
) -> None:
    added: dict[str, Array] = {COUNT: counts.total, WEIGHT: counts.weights(scheme)}
    with blamed_on(path), compressing(path, out) as stream:
        (write_parquet if parquet else write_json_lines)(table, added, stream)
