"""The flags that several commands take."""

import argparse
import io
from collections.abc import Sequence
from typing import Any

from psi._errors import InputError
from psi._parties import DEFAULT_MAX_PEER_ITEMS
from psi._primitives.curve import BACKENDS
from psi._tables import FORMATS
from psi._tables.table import Dialect, fold
from psi._transport.meeting import DEFAULT_SILENCE


def add_table_flags(parser: argparse.ArgumentParser, *, per_party: bool = False) -> None:
    group = parser.add_argument_group("reading files")
    group.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="NAME",
        help="the column to compare; repeat for several (default: text, or the only column)",
    )
    group.add_argument("--format", choices=FORMATS, help="default: by the file's suffix")
    group.add_argument(
        "--encoding",
        action="append",
        default=[],
        metavar="[PARTY=]NAME" if per_party else "NAME",
        help="such as cp1252 (default: UTF-8, or UTF-16 with a byte order mark)",
    )
    group.add_argument(
        "--delimiter",
        type=_delimiter,
        metavar="CHAR",
        help="one character, or 'tab' (default: the , ; | or tab in the header)",
    )
    group.add_argument(
        "--quotes",
        action=argparse.BooleanOptionalAction,
        help='whether " quotes a cell, as by default, or is plain text',
    )
    group.add_argument(
        "--skip-rows",
        type=whole_number,
        default=0,
        metavar="N",
        help="lines to skip at the top of CSV, TSV and plain text",
    )


def add_machine_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("this machine")
    group.add_argument("--threads", type=int, metavar="N", help="default: every core")
    group.add_argument("--backend", choices=BACKENDS, help="default: the fastest here")


def add_link_flags(group: Any, timeout: float | None) -> None:
    group.add_argument(
        "--timeout",
        type=float,
        default=timeout,
        metavar="SECONDS",
        help=f"how long to wait for a peer to turn up (default: {timeout or 'for ever'})",
    )
    group.add_argument(
        "--silence",
        type=float,
        default=DEFAULT_SILENCE,
        metavar="SECONDS",
        help=f"how long a link may show no sign of life (default: {DEFAULT_SILENCE:g})",
    )
    group.add_argument(
        "--max-peer-items",
        type=whole_number,
        default=DEFAULT_MAX_PEER_ITEMS,
        metavar="N",
        help="refuse a peer with more distinct rows (default: 2^26)",
    )


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("expected a whole number")
    return int(text)


def _delimiter(text: str) -> str:
    mark = "\t" if text in ("tab", r"\t") else text
    if len(mark) != 1 or mark in '"\r\n':
        raise argparse.ArgumentTypeError("expected one character, or 'tab'")
    return mark


def columns_of(options: argparse.Namespace) -> Sequence[str]:
    if len(set(map(fold, options.column))) < len(options.column):
        raise InputError("--column names the same column twice")
    return list(options.column)


def dialect_of(options: argparse.Namespace, party: str | None = None) -> Dialect:
    """How to read a file. With several parties, --encoding PARTY=NAME applies to one."""
    encodings = dict(choice.rpartition("=")[::2] for choice in options.encoding)
    for name in encodings.values():
        try:
            io.TextIOWrapper(io.BytesIO(), name)
        except LookupError:
            raise InputError(f"--encoding {name} is unknown; try cp1252 or utf-16") from None
    return Dialect(
        options.format,
        encodings.get(party, encodings.get("")),
        options.delimiter,
        options.quotes,
        options.skip_rows,
        f"--encoding {f'{party}=' if party else ''}",
    )
