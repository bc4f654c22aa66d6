"""Finding the header in the first rows of a delimited file or a worksheet."""

import re
from collections.abc import Sequence

from newsim.errors import InputError
from newsim.schema.columns import build_missing_column_error
from newsim.spark.sources.frames import SourceSpec

MAX_HEADER_ROWS = 50

Rows = Sequence[Sequence[str]]


def _has_digit(row: Sequence[str]) -> bool:
    return any(re.search(r"\d", cell) for cell in row)


def find_header(rows: Rows, spec: SourceSpec, partition_keys: Sequence[str] = ()) -> int | None:
    """Return the index of the first row that, with `partition_keys`, names every required column."""
    for index, row in enumerate(rows[:MAX_HEADER_ROWS]):
        names = [*row, *partition_keys]
        if not spec.find_missing_columns(names) and len(spec.match_columns(names)) > 1:
            return index
    return None


def check_header(rows: Rows, header_index: int, spec: SourceSpec, source_name: str) -> None:
    """Refuse a header that repeats a column, or that has records above it, which would be skipped as a title."""
    header = rows[header_index]
    for column, names in spec.match_columns(header).items():
        if len(names) > 1:
            raise InputError(f"{source_name} has {len(names)} columns called {column}; rename or remove all but one")
    for row in rows[:header_index]:
        if sum(bool(cell.strip()) for cell in row) >= max(3, sum(bool(name.strip()) for name in header)) and _has_digit(
            row
        ):
            raise InputError(f"{source_name} has records above its header; move the header to the first line")


def build_no_header_error(rows: Rows, spec: SourceSpec, source_name: str) -> InputError:
    rows = rows[:MAX_HEADER_ROWS]
    best_row = max(rows, key=lambda row: (len(spec.match_columns(row)), len(row)))
    match_count = len(spec.match_columns(best_row))
    # The row may be a comment, so it is quoted only if it has known names or, unlike the records, no digit.
    records = [row for row in rows[rows.index(best_row) + 1 :] if len(row) == len(best_row)]
    is_header = match_count > 1 or (bool(records) and all(map(_has_digit, records)) and not _has_digit(best_row))
    if match_count:
        missing_columns = spec.find_missing_columns(best_row) or [spec.record.key]
        return build_missing_column_error(spec.record, source_name, missing_columns, best_row if is_header else [])
    found = f" (found: {', '.join(name[:40] for name in best_row[:40])})" if is_header else ""
    required = ",".join(
        f'"{name}"' for name in dict.fromkeys([spec.record.key, *(group[0] for group in spec.record.required)])
    )
    return InputError(
        f"{source_name} has no header row that names the columns {required}{found}; if it has no header, list its "
        f"columns in order as {spec.format_setting_name('header')}=[{required},...], "
        f"else map its names under {spec.format_setting_name('columns')}"
    )
