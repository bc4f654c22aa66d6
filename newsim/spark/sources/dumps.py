"""Delimited text that Spark's parser cannot read: backslash escapes, and line breaks that are not quoted."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from newsim.spark.sources.arrow_batches import iterate_rows, write_batches
from newsim.spark.sources.dialects import Dialect
from newsim.spark.sources.frames import FILE, OFFSET, ROW, SourceSpec
from newsim.spark.sources.listing import LINE, MAX_LINE_CHARACTERS, SourceFile, load_lines
from newsim.spark.storage.models import distribute_code

# The column that holds the raw text of a record with the wrong number of cells.
CORRUPT_RECORD = "_corrupt_record"

_NULL = "\uffff"  # a noncharacter, which stands for \N while the csv module parses
# The csv module takes the character after a backslash literally, so named escapes are replaced beforehand.
_ESCAPES = {"n": "\\\n", "t": "\\\t", "r": "\\\r", "N": _NULL, "0": "", "b": "", "f": "", "Z": ""}


def _split_lines(lines: Iterable[str], dialect: Dialect, has_escapes: bool) -> Iterator[list[str]]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    lines = (line.rstrip("\r").replace("\r", " ") + "\n" for line in lines)
    if has_escapes:
        lines = (re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), line) for line in lines)
    return csv.reader(
        lines,
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar="\\" if has_escapes else None,
    )


def _join_split_records(rows: Iterable[list[str]], dialect: Dialect, is_text_last: bool) -> Iterator[list[str]]:
    """Join each line to the record before it while their cells fit in one record."""
    record: list[str] = []
    for row in filter(None, rows):
        is_complete = len(record) >= dialect.cell_count
        if not record or tuple(record) in dialect.preamble:
            record, previous = row, record
        elif is_complete and is_text_last and len(row) < dialect.cell_count:
            record[-1] += "\n" + dialect.delimiter.join(row)
            continue
        elif not is_complete and len(record) + len(row) - 1 <= dialect.cell_count:
            record[-1:] = [f"{record[-1]}\n{row[0]}", *row[1:]]
            continue
        else:
            record, previous = row, record
        if previous:
            yield previous
    if record:
        yield record


def load_dump(
    spark: SparkSession, files: Sequence[SourceFile], dialect: Dialect, cell_names: Sequence[str], spec: SourceSpec
) -> DataFrame:
    """Load `files` with the same columns as Spark's CSV reader gives. Only \\N is null."""
    schema = pa.schema(
        dict.fromkeys((*cell_names, CORRUPT_RECORD, FILE), pa.string()) | dict.fromkeys((OFFSET, ROW), pa.int64())
    )
    is_text_last = dialect.is_text_last(spec)

    def parse_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
        for file, lines in groupby(iterate_rows(batches), key=itemgetter(1)):
            rows = _split_lines(map(itemgetter(0), lines), dialect, spec.settings.escape == "backslash")
            if spec.settings.line_breaks == "unquoted":
                rows = _join_split_records(rows, dialect, is_text_last)
            for index, row in enumerate(rows):
                cells = [None if cell == _NULL else cell.replace(_NULL, "N") for cell in row[: dialect.cell_count]]
                corrupt_record = dialect.delimiter.join(row) if len(row) != dialect.cell_count else None
                yield *cells, *[""] * (dialect.cell_count - len(row)), corrupt_record, file, 0, index

    distribute_code(spark.sparkContext)
    lines = load_lines(spark, files, str(spec.settings.encoding), dialect.line_ending).select(LINE, FILE)
    return lines.mapInArrow(lambda batches: write_batches(parse_rows(batches), schema), from_arrow_schema(schema))
