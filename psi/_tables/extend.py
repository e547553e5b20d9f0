"""Writing every row of a table, unchanged and in order, with columns of numbers added."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from psi._columns import batches
from psi._kernels.jit import Array
from psi._tables.parquet import Parquet
from psi._tables.table import Table


def write_json_lines(table: Table, added: Mapping[str, Array], out: BinaryIO) -> None:
    def members(name: str, values: Array) -> Iterator[str]:
        distinct, places = np.unique(values, return_inverse=True)
        texts = [f'"{name}": {value!s}' for value in distinct]  # The shortest exact spelling.
        return map(texts.__getitem__, places)

    tails = map(", ".join, zip(*itertools.starmap(members, added.items()), strict=True))
    for row, tail in zip(table.json_objects(), tails, strict=False):
        head = row[:-1].rstrip()
        out.write(f"{head}{'' if head == '{' else ', '}{tail}}}\n".encode())
    table.require_unchanged()


def write_parquet(table: Table, added: Mapping[str, Array], out: BinaryIO) -> None:
    source = table if isinstance(table, Parquet) else _Converted(table)
    schema, start = source.schema, 0
    for name, values in added.items():
        schema = schema.append(pa.field(name, pa.from_numpy_dtype(values.dtype)))
    with pq.ParquetWriter(out, schema) as writer:
        for batch in source.batches():
            numbers = [pa.array(values[start : start + len(batch)]) for values in added.values()]
            writer.write_batch(pa.RecordBatch.from_arrays(batch.columns + numbers, schema=schema))
            start += len(batch)
    table.require_unchanged()


class _Converted:
    """A table of text as Arrow batches. The types are those that fit every row."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.schema = pa.schema([])
        try:
            for batch in self._convert(None):
                both = [self.schema, batch.schema]
                self.schema = pa.unify_schemas(both, promote_options="permissive")
            pq.write_table(self.schema.empty_table(), pa.BufferOutputStream())  # As a trial.
        except (pa.ArrowException, OverflowError, UnicodeError):
            raise self._misfit() from None

    def _misfit(self) -> Exception:
        return self._table.error("a column's values fit no one Parquet type; write JSON Lines")

    def _convert(self, kind: Any) -> Iterator[Any]:
        for records in batches(self._table.records()):
            yield pa.RecordBatch.from_struct_array(pa.array(records, kind))

    def batches(self) -> Iterator[Any]:
        try:
            yield from self._convert(pa.struct(self.schema))
        except (pa.ArrowException, OverflowError):
            raise self._misfit() from None
