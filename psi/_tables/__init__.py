"""The one table reader of both commands. docs/files.md says what it accepts.

A table is streamed twice, for its keys and then for the output, so no row stays in memory.
"""

from pathlib import Path

from psi._errors import InputError
from psi._tables.delimited import Delimited
from psi._tables.json_rows import JsonRows
from psi._tables.parquet import Parquet
from psi._tables.table import Dialect, Table
from psi._tables.text import Lines

FORMATS: dict[str, type[Table]] = {
    "jsonl": JsonRows,
    "json": JsonRows,
    "csv": Delimited,
    "tsv": Delimited,
    "parquet": Parquet,
    "txt": Lines,
}
_ALIASES = {"ndjson": "jsonl", "tab": "tsv", "pq": "parquet", "text": "txt"}


def unzipped(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def format_of(path: Path) -> str | None:
    suffix = unzipped(path).suffix.lower().removeprefix(".")
    return suffix if suffix in FORMATS else _ALIASES.get(suffix)


def open_table(path: Path, dialect: Dialect) -> Table:
    if not path.exists():
        raise InputError(f"{path}: no such file; check the path")
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name one file, and join shards first")
    if not path.is_file():
        raise InputError(f"{path}: not a regular file; name a file, which can be read twice")
    if not (format_ := dialect.format or format_of(path)):
        raise InputError(
            f"{path}: the suffix names no format that can be read; "
            f"save it as one of {', '.join(FORMATS)}, or say which it is with --format"
        )
    return FORMATS[format_](path, format_, dialect)
