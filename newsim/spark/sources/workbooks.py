"""Excel workbooks. Spark has no reader for them and a sheet is bounded, so the driver reads them."""

import io
import zipfile
from collections.abc import Sequence
from urllib.parse import quote

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from python_calamine import CalamineError, CalamineWorkbook

from newsim.errors import InputError
from newsim.spark.sources.frames import FILE, OFFSET, ROW, SHEET, SourceFrame, SourceSpec
from newsim.spark.sources.header import build_no_header_error, check_header, find_header
from newsim.spark.sources.listing import SourceFile

MAX_WORKBOOK_BYTES = 100 * 2**20
# Excel keeps 15 digits, so a longer number has been rounded.
_EXACT_BELOW = 1e15


def _format_cell(value: object) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        if abs(value) >= _EXACT_BELOW:
            return f"{value:.14E}"
        if value == int(value):
            return str(int(value))
    return str(value).replace("\r\n", "\n")


def _read_sheets(file: SourceFile, spec: SourceSpec) -> dict[str, list[list[str]]]:
    """Return the cells of each non-empty sheet, or of the one in the settings."""
    content = file.path.read_bytes(MAX_WORKBOOK_BYTES + 1)
    if len(content) > MAX_WORKBOOK_BYTES:
        raise InputError(f"{file.path} is over {MAX_WORKBOOK_BYTES >> 20} MB; save it as CSV")
    try:
        # A zip archive is read from its end, so only the last of several concatenated workbooks would be seen.
        if content.startswith(b"PK") and min(
            entry.header_offset for entry in zipfile.ZipFile(io.BytesIO(content)).filelist
        ):
            raise InputError(f"{file.path} has other data before its workbook; save each workbook as its own file")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet_name = spec.settings.sheet
        if sheet_name and sheet_name not in workbook.sheet_names:
            raise InputError(f"{file.path} has no sheet {sheet_name} (found: {', '.join(workbook.sheet_names)})")
        return {
            name: [list(map(_format_cell, row)) for row in rows]
            for name in ([sheet_name] if sheet_name else workbook.sheet_names)
            if (rows := workbook.get_sheet_by_name(name).to_python(skip_empty_area=False))
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{file.path} is not an Excel workbook, or has a password; save it again as xlsx") from error


def _select_records(
    rows: list[list[str]], header: Sequence[str], start_index: int, spec: SourceSpec, source_name: str
) -> list[tuple[object, ...]]:
    """Return the records from `start_index` on, each with its row number."""
    records: list[tuple[object, ...]] = []
    header_names = set(filter(None, header))
    for row_number, row in enumerate(rows[start_index:], start=start_index + 1):
        if row == header or not "".join(row).strip():
            continue
        if len(header_names.intersection(row)) > 1 and find_header([row], spec) is not None:
            raise InputError(f"{source_name} has a second header in row {row_number}; give each part its own sheet")
        records.append((*row, row_number))
    return records


def _read_workbook(spark: SparkSession, file: SourceFile, spec: SourceSpec) -> list[SourceFrame]:
    """Read every sheet that has the columns, because a long export continues on the next sheet."""
    sheets = _read_sheets(file, spec)
    header_indices = {name: find_header(rows, spec) for name, rows in sheets.items()}
    has_header = any(index is not None for index in header_indices.values())
    largest_sheet = max(sheets, key=lambda name: len(sheets[name]), default=None)
    frames: list[SourceFrame] = []
    header: list[str] = []
    for name, rows in sheets.items():
        source_name = f"{file.path}, sheet {name}"
        if (header_index := header_indices[name]) is not None:
            check_header(rows, header_index, spec, source_name)
            header, start_index = rows[header_index], header_index + 1
        elif not has_header and (name == largest_sheet or len(rows[0]) == len(spec.settings.header or ())):
            if not spec.settings.header:
                raise build_no_header_error(rows, spec, source_name)
            header, start_index = spec.settings.header, 0
        elif len(rows[0]) == len(header) and all(rows[0]) and any(cell[0].isdigit() for cell in rows[0]):
            raise InputError(
                f"{source_name} seems to continue the previous sheet without a header; copy the header there, "
                f"or choose one sheet with {spec.format_setting_name('sheet')}"
            )
        else:
            continue
        cell_names = [f"cell_{index}" for index in range(len(rows[0]))]
        records = pd.DataFrame(
            _select_records(rows, header, start_index, spec, source_name), columns=[*cell_names, ROW]
        )
        schema = ", ".join([*(f"{cell_name} string" for cell_name in cell_names), f"{ROW} bigint"])
        position = {
            FILE: F.lit(quote(file.path.uri, safe=":/")),
            SHEET: F.lit(name),
            OFFSET: F.lit(len(frames)).cast("bigint"),
            ROW: F.col(ROW),
        }
        fields = dict(zip(header, map(F.col, cell_names), strict=False))
        frames.append(
            SourceFrame(source_name, spark.createDataFrame(records, schema), fields, position, {}, "Excel worksheet")
        )
    return frames


def read_workbooks(spark: SparkSession, files: Sequence[SourceFile], spec: SourceSpec) -> list[SourceFrame]:
    return [frame for file in files for frame in _read_workbook(spark, file, spec)]
