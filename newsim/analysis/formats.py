"""Query results for a terminal, for Excel and for programs. In each, a comment stays text."""

import csv
import io
import json
import math
import re
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import accumulate
from typing import Any

from wcwidth import wcswidth, wcwidth

_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\n]")
# Control characters could control the terminal, and direction marks could reorder the line.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_MAX_CELL_WIDTH = 80

Rows = Sequence[Sequence[Any]]


def _to_json_value(value: Any) -> Any:
    """Convert `value` to types that JSON can represent."""
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, date):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int) else str(value)


def _format_value(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    json_value = _to_json_value(value)
    return (
        ""
        if json_value is None
        else json_value
        if isinstance(json_value, str)
        else json.dumps(json_value, ensure_ascii=False)
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def replace_control_characters(text: str, kept: str = "") -> str:
    """Replace each control character that is not in `kept` with a space."""
    return _UNPRINTABLE.sub(lambda match: match[0] if match[0] in kept else " ", text)


def _truncate_cell(cell: str) -> str:
    if len(cell) <= _MAX_CELL_WIDTH // 2 or (len(cell) <= _MAX_CELL_WIDTH and wcswidth(cell) <= _MAX_CELL_WIDTH):
        return cell
    widths = accumulate(max(1, wcwidth(character)) for character in cell[:_MAX_CELL_WIDTH])
    return cell[: sum(width < _MAX_CELL_WIDTH for width in widths)] + "…"


def format_json(columns: Sequence[str], rows: Rows) -> str:
    # Two columns of one name would otherwise become one key.
    keys = [
        f"{name}_{repeat_count}" if (repeat_count := columns[:index].count(name)) else name
        for index, name in enumerate(columns)
    ]
    text = json.dumps([dict(zip(keys, map(_to_json_value, row), strict=True)) for row in rows], ensure_ascii=False)
    # json.dumps escapes only the control characters below U+0020.
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def format_csv(columns: Sequence[str], rows: Rows) -> str:
    """Format `rows` as CSV with a byte-order mark, without which Excel does not read UTF-8."""

    def format_cell(value: Any) -> str:
        text = replace_control_characters(re.sub("\r\n?", "\n", _format_value(value)), kept="\t\n")
        return f"'{text}" if not _is_number(value) and _FORMULA_START.match(text) else text

    file = io.StringIO()
    csv.writer(file).writerows(map(format_cell, row) for row in [columns, *rows])
    return "\ufeff" + file.getvalue()


def format_table(columns: Sequence[str], rows: Rows) -> str:
    cells = [
        [
            f"{value:.3f}"
            if isinstance(value, float)
            else _truncate_cell(replace_control_characters(_format_value(value)))
            for value in row
        ]
        for row in [columns, *rows]
    ]
    sizes = [[len(cell) if cell.isascii() else wcswidth(cell) for cell in row] for row in cells]
    widths = [max(column) for column in zip(*sizes, strict=True)]
    is_numeric = [any(_is_number(row[index]) for row in rows) for index in range(len(columns))]
    lines = [
        "  ".join(
            " " * (width - size) + cell if is_right_aligned else cell + " " * (width - size)
            for cell, size, width, is_right_aligned in zip(row, row_sizes, widths, is_numeric, strict=True)
        ).rstrip()
        for row, row_sizes in zip(cells, sizes, strict=True)
    ]
    return "\n".join([lines[0], "  ".join("-" * width for width in widths), *lines[1:]]) + "\n"


FORMATS = {"table": format_table, "csv": format_csv, "json": format_json}
