"""The layout of a delimited file: its delimiter, header, line ending and quoting."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from newsim.spark.sources.frames import FILE, SourceSpec
from newsim.spark.sources.header import MAX_HEADER_ROWS, build_no_header_error, check_header, find_header
from newsim.spark.sources.listing import LINE, SourceFile, decode_file_name, load_lines

HIVE_DELIMITER = "\x01"

_DELIMITERS = (",", "\t", ";", "|", HIVE_DELIMITER)
# Databases and scripts often write these without ever quoting a cell.
_OPTIONALLY_QUOTED_DELIMITERS = ("\t", "|")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str  # empty if cells are never quoted
    line_ending: str
    names: tuple[str, ...]
    cell_count: int
    # The header and the title rows above it.
    preamble: tuple[tuple[str, ...], ...] = field(compare=False)

    def find_indices(self, spec: SourceSpec, *columns: str) -> list[int]:
        """Return the indices of the cells that fill `columns`."""
        matched = spec.match_columns(self.names)
        names = {name for column in columns for name in matched.get(column, [])}
        return [index for index, name in enumerate(self.names) if name in names]

    def is_text_last(self, spec: SourceSpec) -> bool:
        """Whether a line break in the text would leave a first line that has all its cells."""
        return len(self.names) == self.cell_count and bool(
            spec.match_columns(self.names[-1:]).keys() & {"text", "title", "body"}
        )


def _parse_first_rows(head: str, delimiter: str, quote: str, spec: SourceSpec) -> list[list[str]]:
    reader = csv.reader(
        io.StringIO(head[: csv.field_size_limit()], newline=""),
        delimiter=delimiter,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        escapechar="\\" if spec.settings.escape == "backslash" else None,
    )
    return list(islice((row for row in reader if "".join(row).strip()), MAX_HEADER_ROWS))


def _count_cells(names: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """Return the usual cell count of `rows`, which a trailing delimiter can make differ from the header's."""
    named_count = max(index + 1 for index, name in enumerate(names) if name.strip())
    counts = [len(row) for row in rows if len(row) >= named_count and not "".join(row[len(names) :]).strip()]
    return max([len(names), *counts], key=counts.count)


def _get_quote(delimiter: str, spec: SourceSpec) -> str:
    if spec.settings.quote is not None:
        return spec.settings.quote
    return "" if delimiter == HIVE_DELIMITER else '"'


def find_dialect(file: SourceFile, spec: SourceSpec) -> Dialect | None:
    """Find the delimiter under which the head of `file` has a header. Return None for a blank file."""
    head, header = file.read_head(spec), spec.settings.header
    if not head.strip():
        return None
    readings = {key: _parse_first_rows(head, key, _get_quote(key, spec), spec) for key in _DELIMITERS}
    header_indices = {key: find_header(rows, spec, file.partition_keys) for key, rows in readings.items()}
    delimiter, index = next(((key, index) for key, index in header_indices.items() if index is not None), (",", None))
    if index is not None:
        check_header(readings[delimiter], index, spec, str(file.path))
        preamble, rows = readings[delimiter][: index + 1], readings[delimiter][index + 1 :]
    elif header:
        # Hive's delimiter is never part of a text, so it wins a tie.
        delimiter = max(readings, key=lambda key: (sum(len(row) == len(header) for row in readings[key]), key < " "))
        preamble, rows = [header], readings[delimiter]
    else:
        rows = max(readings.values(), key=lambda reading: sum(len(row) > 1 for row in reading))
        raise build_no_header_error(rows or [[]], spec, str(file.path))
    # Carriage returns before a line feed are dropped later, so one file may mix those endings.
    line_ending = "\r" if re.match(r"[^\r\n]*\r+[^\r\n]", head) else "\n"
    cell_count = _count_cells(preamble[-1], rows)
    quote = _get_quote(delimiter, spec)
    return Dialect(delimiter, quote, line_ending, tuple(preamble[-1]), cell_count, tuple(map(tuple, preamble)))


def detect_quoting(
    spark: SparkSession, files: Sequence[SourceFile], dialect: Dialect, spec: SourceSpec
) -> dict[Dialect, list[SourceFile]]:
    """Split `files` into those that quote their cells and those in which a quote is an ordinary character.

    A quoted cell that spans lines leaves a line with too few cells, so a file never quotes if it has more unclosed
    quotes than such lines. The whole file is scanned, because its only quote may be anywhere.
    """
    if dialect.delimiter not in _OPTIONALLY_QUOTED_DELIMITERS or spec.settings.quote is not None:
        return {dialect: list(files)}
    delimiter, line = re.escape(dialect.delimiter), F.col(LINE)
    start, end = rf"(?:^\ufeff?|{delimiter})", rf"(?={delimiter}|\r*$)"
    quoted_text = r'(?:[^"\\]++|""|\\.)*+' if spec.settings.escape == "backslash" else r'(?:[^"]++|"")*+'
    unquoted = F.when(line.contains('"'), F.regexp_replace(line, rf'({start})"{quoted_text}"{end}', "$1")).otherwise(
        line
    )
    cell_count = F.size(F.split(LINE, delimiter))
    counts = (
        spec.limit_to_sample(load_lines(spark, files, str(spec.settings.encoding), dialect.line_ending))
        .select(FILE, unquoted.alias(LINE))
        .where(F.btrim(line, F.lit(" \r")) != "")
        .groupBy(FILE)
        .agg(
            F.count_if(line.contains('"') & line.rlike(f'{start}"')).alias("unclosed"),
            F.count_if(line.contains('"')).alias("stray"),
            F.count_if(cell_count < min(dialect.cell_count, len(dialect.names))).alias("short"),
        )
        .collect()
    )
    title_count = sum(len(row) < len(dialect.names) for row in dialect.preamble)
    unquoted_files = {
        decode_file_name(row[FILE])
        for row in counts
        if row.unclosed > max(0, row.short - title_count) or (row.stray and row.short <= title_count)
    }
    groups: dict[Dialect, list[SourceFile]] = {}
    for file in files:
        groups.setdefault(replace(dialect, quote="") if str(file.path) in unquoted_files else dialect, []).append(file)
    return groups
