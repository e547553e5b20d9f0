"""Parquet, a batch at a time."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from psi._kernels.jit import Array
from psi._tables.table import Record, Table

BATCH_ROWS = 2**12


class Parquet(Table):
    @contextlib.contextmanager
    def _file(self) -> Iterator[Any]:
        try:
            with self._binary() as file:
                yield pq.ParquetFile(
                    file, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
                )
        except (pa.ArrowException, OSError):
            raise self.error("it is not Parquet, or is damaged; write it again") from None

    @property
    def schema(self) -> Any:
        with self._file() as file:
            return file.schema_arrow

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[Any]:
        with self._file() as file:
            yield from file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)

    def _names(self, wanted: Collection[str]) -> list[str]:
        return [name for name in self.schema.names if not name.startswith("__index_level_")]

    def cells(self, columns: Sequence[str], reserved: Collection[str] = ()) -> Iterator[Any]:
        self._refuse(self.schema.names, reserved)
        for batch in self.batches(columns):
            try:
                values = [batch.column(name).to_pylist() for name in columns]
            except UnicodeError:
                raise self.error("a text column is not UTF-8; write it again") from None
            yield from values[0] if len(values) == 1 else zip(*values, strict=True)

    def records(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(batch.to_pylist() for batch in self.batches())

    def copy_rows(self, chosen: Array, out: BinaryIO) -> None:
        start = 0
        with pq.ParquetWriter(out, self.schema) as writer:
            for batch in self.batches():
                if (kept := chosen[start : start + len(batch)]).any():
                    writer.write_batch(batch.filter(kept))
                start += len(batch)
