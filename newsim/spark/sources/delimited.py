"""CSV, TSV and Hive text files, with the checks that keep a damaged row from hiding or garbling others."""

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.schema import reject_reasons
from newsim.schema.columns import normalize_column_name
from newsim.spark.sources.dialects import HIVE_DELIMITER, Dialect, detect_quoting, find_dialect
from newsim.spark.sources.dumps import CORRUPT_RECORD, load_dump
from newsim.spark.sources.frames import HINT, READ_ERROR, SourceFrame, SourceSpec
from newsim.spark.sources.listing import SourceFile, build_partition_fields, build_position_columns, load_files
from newsim.spark.sources.refusals import ESCAPE_SEQUENCE, LITERAL_BACKSLASH, SHORT_ROW

MAX_CELL_CHARACTERS = 2**23

_IGNORED_CHARACTERS = '\ufeff" \t\r\n'
_ID_PATTERN = r"[\w.\-]++"
_NUMERIC_ID_PATTERN = r"(?=[\w.\-]*\d)[\w.\-]++"


def _combine_any(conditions: Iterable[Column]) -> Column:
    return reduce(operator.or_, conditions, F.lit(False))


def _load_csv(
    spark: SparkSession, files: Sequence[SourceFile], dialect: Dialect, cell_names: Sequence[str], spec: SourceSpec
) -> DataFrame:
    reader = spark.read.format("csv").schema(", ".join(f"{name} string" for name in [*cell_names, CORRUPT_RECORD]))
    reader = reader.options(
        sep=dialect.delimiter,
        quote=dialect.quote,
        escape=dialect.quote or "\0",
        multiLine=True,
        lineSep=dialect.line_ending,
        # A space after every delimiter of the header is formatting, and not part of the cells.
        ignoreLeadingWhiteSpace=all(name.startswith(" ") for name in dialect.names[1:]),
        encoding=str(spec.settings.encoding),
        columnNameOfCorruptRecord=CORRUPT_RECORD,
        maxCharsPerColumn=MAX_CELL_CHARACTERS,
    )
    return load_files(reader, files).fillna("", list(cell_names))


def _is_preamble(cells: Sequence[Column], dialect: Dialect) -> Column:
    """Whether a row is blank, a title or the header. Spark cannot skip lines by index, so their content is compared."""
    ignored = str.maketrans("", "", _IGNORED_CHARACTERS)
    rows = [("",), *dialect.preamble]
    first_cells = {row[0].translate(ignored) for row in rows}
    contents = {"".join(row[: dialect.cell_count]).translate(ignored) for row in rows}
    # The first cell alone rules out nearly every record.
    return F.btrim(F.concat_ws("", cells[0]), F.lit(_IGNORED_CHARACTERS)).isin(
        sorted(first_cells | {row[0].strip(_IGNORED_CHARACTERS) for row in rows})
    ) & F.translate(F.concat_ws("", *cells), _IGNORED_CHARACTERS, "").isin(sorted(contents))


def _is_header(cells: Sequence[Column], dialect: Dialect, spec: SourceSpec) -> Column:
    aliases = [alias for aliases in spec.record.aliases.values() for alias in aliases.split()]
    names = sorted({normalize_column_name(name) for name in [*aliases, *dialect.names]} - {""})
    normalized_cells = F.transform(
        F.array(*cells), lambda cell: F.lower(F.translate(cell, "_.-" + _IGNORED_CHARACTERS, ""))
    )
    name_count = F.size(F.array_intersect(normalized_cells, F.split(F.lit("\n".join(names)), "\n")))
    id_indices = dialect.find_indices(spec, "comment_id", "article_id")
    # An id without a digit is evidence too, and testing it first spares the records the rest.
    return ~cells[min(id_indices, default=0)].rlike(r"\d") & (name_count >= (2 if id_indices else min(3, len(cells))))


def _build_record_start(dialect: Dialect, spec: SourceSpec, id_pattern: str = _ID_PATTERN) -> list[str]:
    """Return a pattern per cell for the start of a record, up to its last id."""
    id_indices = dialect.find_indices(spec, "comment_id", "article_id")
    any_cell = rf"[^\n{re.escape(dialect.delimiter)}]*+"
    return [
        f'"?{id_pattern}"?' if index in id_indices else any_cell for index in range(max(id_indices, default=-1) + 1)
    ]


def _swallows_rows(cells: Sequence[Column], dialect: Dialect, spec: SourceSpec) -> Column:
    """Whether a cell holds a line that is a record, as it does after a quote that never closes."""
    start, delimiter = _build_record_start(dialect, spec), re.escape(dialect.delimiter)
    any_cell = rf"{delimiter}[^\n{delimiter}]*+"
    rest = rf"(?:{any_cell}){{{len(dialect.names) - max(1, len(start))}}}"
    # The unclosed cell ends within the next record that has a quoted cell, so it may hold only the start of that one.
    until_quote = (
        rf"|(?:{any_cell}){{0,{len(dialect.names)}}}?{delimiter}{re.escape(dialect.quote)}" if dialect.quote else ""
    )
    if len(dialect.find_indices(spec, "comment_id", "article_id")) > 1 or (start and len(dialect.names) > 3):
        pattern = rf"\n{delimiter.join(start)}(?:{rest}{until_quote})"
    elif start:
        numeric_start = delimiter.join(_build_record_start(dialect, spec, _NUMERIC_ID_PATTERN))
        pattern = rf"\n{numeric_start}(?:{rest}(?:\n|\z){until_quote})"
    else:
        # Without ids, only the exact number of cells in every further line tells records from prose.
        pattern = rf"\A[^\n]*+(?:\n[^\n{delimiter}]*+{rest})++\s*\z"
    return _combine_any(cell.contains("\n") & cell.rlike(pattern) for cell in cells)


def _classify_corrupt_record(dialect: Dialect, spec: SourceSpec) -> tuple[Column, Column]:
    """Return the reject reason of a row with the wrong number of cells, and whether it may be part of a record."""
    delimiter, record = re.escape(dialect.delimiter), F.btrim(CORRUPT_RECORD, F.lit("\r\n"))
    if dialect.quote:
        quote = re.escape(dialect.quote)
        record = F.regexp_replace(record, rf"{quote}(?=[^{quote}]*?[{delimiter}\n])[^{quote}]*+{quote}", "")
    cell_count = F.size(F.split(record, delimiter))
    start = _build_record_start(dialect, spec)
    starts_like_record = (
        (cell_count > 1) & record.rlike(rf"\A{delimiter.join(start)}(?:{delimiter}|\z)")
        if start
        else cell_count > dialect.cell_count
    )

    # A record that was appended to a truncated line has its first cell joined to that line's last.
    numeric_start = _build_record_start(dialect, spec, _NUMERIC_ID_PATTERN)
    tail = numeric_start[1:]
    tail_pattern = (
        "".join(delimiter + cell for cell in tail)
        + rf"(?:{delimiter}[^{delimiter}]*+){{{dialect.cell_count - 1 - len(tail)}}}\z"
    )
    ends_with_record = record.rlike(tail_pattern) if tail else F.lit(False)
    is_merged = (cell_count >= 2 * dialect.cell_count - 1) | ((cell_count > dialect.cell_count) & ends_with_record)

    may_split = spec.settings.line_breaks != "quoted"
    # A line break in a text in the first or last cell leaves one line that looks like a whole record.
    is_text_at_edge = dialect.is_text_last(spec) or 0 in dialect.find_indices(spec, "text", "title", "body")
    is_continuation = F.lit(may_split and is_text_at_edge) & ~starts_like_record
    # A later record's opening quote can close the unclosed one, and leave no trace in the cells.
    holds_record = F.lit(bool(start and dialect.quote)) & F.col(CORRUPT_RECORD).rlike(
        rf".\r?\n{delimiter.join(numeric_start)}{delimiter}"
    )
    reason = (
        F.when(is_continuation, reject_reasons.UNQUOTED_LINE_BREAK)
        .when(holds_record, reject_reasons.UNCLOSED_QUOTE)
        .when(is_merged, reject_reasons.MERGED_RECORDS)
        .otherwise(reject_reasons.MALFORMED)
    )
    return reason, F.lit(may_split) & (cell_count < dialect.cell_count)


def _classify_backslashes(cells: Sequence[Column], dialect: Dialect, spec: SourceSpec) -> Column:
    """Return what a row's texts say about whether the file uses backslash escapes."""
    texts = [cells[index] for index in dialect.find_indices(spec, "text", "title", "body")]
    if spec.settings.escape or not texts or dialect.delimiter == HIVE_DELIMITER:
        return F.lit(None)
    # In a comma-separated file only quotes and nulls are evidence, because \n is as likely part of a path or of code.
    evidence = r"""\\[\\nrt"']|\A\\N\z""" if dialect.delimiter == "\t" else r'\A"(?s:.*)\\"|\A\\N\z'
    has_backslash = _combine_any(text.contains("\\") for text in texts)
    is_literal = _combine_any(F.regexp_replace(text, r"""\\[\\nrtbf0NZ"']""", "").contains("\\") for text in texts)
    is_escaped = _combine_any(text.rlike(evidence) for text in texts)
    return (
        F.when(F.col(CORRUPT_RECORD).contains("\\" + dialect.delimiter), ESCAPE_SEQUENCE)
        .when(has_backslash & is_literal, LITERAL_BACKSLASH)
        .when(has_backslash & is_escaped, ESCAPE_SEQUENCE)
    )


def _read_group(spark: SparkSession, files: Sequence[SourceFile], dialect: Dialect, spec: SourceSpec) -> SourceFrame:
    cell_names = [f"cell_{index}" for index in range(dialect.cell_count)]
    is_dump = spec.settings.escape == "backslash" or spec.settings.line_breaks == "unquoted"
    rows = (load_dump if is_dump else _load_csv)(spark, files, dialect, cell_names, spec)
    cells = [F.col(name) for name in cell_names]
    if dialect.delimiter == HIVE_DELIMITER:
        cells = [F.when(cell != "\\N", cell) for cell in cells]
    is_corrupt = F.col(CORRUPT_RECORD).isNotNull()
    corrupt_reason, is_short = _classify_corrupt_record(dialect, spec)
    read_error = (
        F.when(_is_header(cells, dialect, spec), reject_reasons.SECOND_HEADER)
        .when(_swallows_rows(cells, dialect, spec), reject_reasons.UNCLOSED_QUOTE)
        .when(is_corrupt & (corrupt_reason != reject_reasons.MALFORMED), corrupt_reason)
        .when(_combine_any(cell.contains("\ufffd") for cell in cells), reject_reasons.BAD_ENCODING)
        .when(is_corrupt, reject_reasons.MALFORMED)
        .when(F.btrim(F.concat_ws("", *cells[len(dialect.names) :]), F.lit(" \r")) != "", reject_reasons.MALFORMED)
    )
    values = [
        F.when(cell.contains("\r"), F.regexp_replace(cell, r"\r\r?(?=\n|\z)", "")).otherwise(cell) for cell in cells
    ]
    hint = F.when(is_corrupt & is_short, SHORT_ROW).otherwise(_classify_backslashes(values, dialect, spec))
    delimiter_name = {"\t": "tab", HIVE_DELIMITER: "byte 0x01"}.get(dialect.delimiter, f"'{dialect.delimiter}'")
    return SourceFrame(
        str(files[0].path),
        rows.where(~_is_preamble(cells, dialect)),
        build_partition_fields(files[0]) | dict(zip(dialect.names, values, strict=False)),
        {**build_position_columns(), READ_ERROR: read_error, HINT: hint},
        format_description=f"text delimited by {delimiter_name}, {'quoted' if dialect.quote else 'never quoted'}",
    )


def read_delimited(spark: SparkSession, files: Sequence[SourceFile], spec: SourceSpec) -> list[SourceFrame]:
    """Return one frame per distinct dialect, so that files may order their columns differently."""
    groups: dict[Dialect, list[SourceFile]] = {}
    preambles: dict[Dialect, set[tuple[str, ...]]] = {}
    for file in files:
        if dialect := find_dialect(file, spec):
            groups.setdefault(dialect, []).append(file)
            preambles.setdefault(dialect, set()).update(dialect.preamble)
    return [
        _read_group(spark, subgroup, replace(subdialect, preamble=tuple(preambles[dialect])), spec)
        for dialect, group in groups.items()
        for subdialect, subgroup in detect_quoting(spark, group, dialect, spec).items()
    ]
