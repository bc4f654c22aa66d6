"""Conversions between Arrow batches and tuples, for the readers that run Python on the executors."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

_BATCH_SIZE = 2048


def iterate_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def write_batches(rows: Iterator[tuple[Any, ...]], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    while batch_rows := list(islice(rows, _BATCH_SIZE)):
        yield pa.RecordBatch.from_arrays(list(zip(*batch_rows, strict=True)), schema=schema)
