"""JSON files, and tables whose comments are in a list column.

Spark parses JSON Lines whose every line is one flat record. All other JSON is first flattened to that form.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from newsim.errors import InputError
from newsim.schema.columns import COMMENTS, normalize_column_name
from newsim.spark.sources.frames import (
    FILE,
    GENERIC_ID_NAMES,
    OFFSET,
    PARENT_ROW,
    READ_ERROR,
    SourceFrame,
    SourceSpec,
    flatten_column,
    quote_identifier,
)
from newsim.spark.sources.json_extraction import extract_records
from newsim.spark.sources.json_layout import format_path, is_comment_list
from newsim.spark.sources.listing import (
    LINE,
    SourceFile,
    build_partition_fields,
    build_position_columns,
    load_files,
    load_lines,
)

MAX_DOCUMENT_BYTES = 512 * 2**20

_MAX_FIRST_LINE_BYTES = 4 * 2**20
_PARSER_OPTIONS = {"primitivesAsString": "true", "allowUnquotedControlChars": "true"}
# A list of objects, two objects on a line, a MongoDB wrapper, or an object keyed by ids.
_NESTING_PATTERN = r'[\[,]\s*\{|.\{\s*"(\$|[^"]*\d)'
# A string of valid characters, a number or a literal.
_SCALAR_PATTERN = (
    r'"(?:[^"\\\ufffd]++|\\["\\/bfnrt]|\\u\p{XDigit}{4})*+"|-?(?:0|[1-9]\d{0,30}+)(?:\.\d{1,30}+)?|true|false|null'
)
_RECORD = "_record"


def _is_json_lines(file: SourceFile, head: str, spec: SourceSpec) -> bool:
    if head.startswith("[") or str(spec.settings.encoding).startswith(("utf-16", "utf-32")):
        return False
    if "\n" not in head:
        if re.search(r"\.(jsonl|ndjson|jl)\b", file.path.name) and head.endswith("}") and len(head) < 10_000:
            return True
        head = file.read_head(spec, _MAX_FIRST_LINE_BYTES).strip()
    first_line, line_break, _ = head.partition("\n")
    opens_document = first_line.rstrip().endswith(("{", "[", ",", ":"))
    return bool(line_break) and not opens_document and re.search(r"^\s?\{.*\}\s*$", head, re.MULTILINE) is not None


def _match_first_keys(head: str, spec: SourceSpec) -> str:
    """Return the columns of the first record, by which files with different names are mapped separately."""
    first_record = re.split(r"\}|(?<=:)\s*\[\s*[{\]]", head[:4000], maxsplit=1)[0]
    keys = [json.loads(key) for key in re.findall(r'("(?:[\w .\-]|\\u[0-9a-fA-F]{4}){1,40}")\s*:', first_record)]
    return str(sorted((column, names[0]) for column, names in spec.match_columns(keys).items()))


def _list_leaves(schema: T.StructType, prefix: str = "") -> Iterator[tuple[str, T.DataType]]:
    for field in schema.fields:
        if isinstance(field.dataType, T.StructType):
            yield from _list_leaves(field.dataType, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.dataType


def _has_specific_id(names: Sequence[str], spec: SourceSpec) -> bool:
    id_names = spec.match_columns(names).get("comment_id", ["id"])
    return normalize_column_name(id_names[0]) not in GENERIC_ID_NAMES


def _spell_key(key: str) -> set[str]:
    return {json.dumps(key), json.dumps(key, ensure_ascii=False)}


def _drop_repeated_shapes(lines: DataFrame, head: str) -> DataFrame:
    """Replace the lines that have only the first line's scalar keys by one. Matching costs less than inference."""
    try:
        first_record = json.loads(head.partition("\n")[0])
        keys = [key for key, value in first_record.items() if isinstance(value, str | int | float)]
    except (ValueError, AttributeError, RecursionError):
        return lines.select(LINE)
    key_pattern = "|".join(re.escape(spelling) for key in keys for spelling in _spell_key(key)) or "(?!)"
    line_pattern = rf"\A\{{(?: ?(?:{key_pattern}): ?(?:{_SCALAR_PATTERN})(?:,(?!\}})|(?=\}})))++\}}\z"
    example = lines.sparkSession.range(1, numPartitions=1).select(F.lit(json.dumps(dict.fromkeys(keys, ""))))
    return lines.select(LINE).where(~F.col(LINE).rlike(line_pattern)).union(example)


def _infer_flat_schema(
    spark: SparkSession, files: Sequence[SourceFile], lines: DataFrame, spec: SourceSpec
) -> T.StructType | None:
    """Return the records' schema if every line is one valid, flat record with the required columns; else None."""
    if any(file.is_compressed for file in files):
        # A small compressed file can hold a line that exhausts the memory, and this reader stops at a limit.
        lines = spec.limit_to_sample(load_lines(spark, files, str(spec.settings.encoding)))
    elif spec.settings.encoding != "utf-8":
        return None
    line = F.col(LINE)
    is_irregular = line.rlike("\ufffd") | ((F.locate("{", line, 2) > 0) & line.rlike(_NESTING_PATTERN))
    # Spark ignores whatever follows a line's first value. Inside an array, that is a syntax error.
    documents = _drop_repeated_shapes(lines, files[0].read_head(spec)).select(
        F.when(is_irregular, "!").otherwise(F.concat(F.lit('{"line":['), line, F.lit("]}")))
    )
    dataset = getattr(documents._jdf, "as")(cast(Any, spark._jvm).org.apache.spark.sql.Encoders.STRING())
    schema = T.StructType.fromJson(
        json.loads(spark.read.options(**_PARSER_OPTIONS)._jreader.json(dataset).schema().json())
    )
    if schema.names != ["line"] or spec.settings.encoding != "utf-8" or spec.settings.records:
        return None
    record_type = cast(T.ArrayType, schema["line"].dataType).elementType
    if not isinstance(record_type, T.StructType):
        return None
    leaves = dict(_list_leaves(record_type))
    scalar_names = [name for name, data_type in leaves.items() if not isinstance(data_type, T.ArrayType)]
    may_list_comments = spec.record is COMMENTS and any(
        is_comment_list(name) or not _has_specific_id(scalar_names, spec) for name in leaves.keys() - scalar_names
    )
    return None if may_list_comments or spec.find_missing_columns([*leaves, *files[0].partition_keys]) else record_type


def _parse_lines(
    source_name: str,
    lines: DataFrame,
    schema: T.StructType,
    spec: SourceSpec,
    partition_fields: Mapping[str, Column],
    format_description: str,
) -> SourceFrame:
    """Parse flat JSON Lines. Only keys that may fill a column are converted."""
    fields = dict(partition_fields) | {name: F.lit(None).cast("string") for name, _ in _list_leaves(schema)}
    presence, used_fields = {}, []
    for field in schema.fields:
        if spec.match_columns([name for name, _ in _list_leaves(T.StructType([field]))]):
            used_fields.append(field)
            # The parser gives null for a missing key too. Inside a JSON string, the key's quotes would be escaped.
            has_key = F.greatest(F.lit(False), *(F.col(LINE).contains(key) for key in _spell_key(field.name)))
            for name, column in flatten_column(field.name, F.col(_RECORD).getField(field.name), field.dataType):
                fields[name], presence[name] = column, column.isNotNull() | has_key
    rows = lines.withColumn(_RECORD, F.from_json(LINE, T.StructType(used_fields), _PARSER_OPTIONS))
    metadata_columns = build_position_columns() | {
        name: F.col(name) for name in (READ_ERROR, PARENT_ROW) if name in lines.columns
    }
    return SourceFrame(source_name, rows, fields, metadata_columns, presence, format_description)


def _flatten_records(
    source_name: str,
    chunks: DataFrame,
    spec: SourceSpec,
    partition_fields: Mapping[str, Column],
    format_name: str,
    is_whole_file: bool = False,
) -> list[SourceFrame]:
    lines, plan = extract_records(chunks, spec, source_name, tuple(partition_fields), is_whole_file)
    if not plan.renames:
        return []
    schema = T.StructType([T.StructField(name, T.StringType()) for name in plan.output_names])
    description = f"{format_name}, records at {' and '.join(map(format_path, plan.renames))}"
    return [_parse_lines(source_name, lines, schema, spec, partition_fields, description)]


def _check_line_lengths(file: SourceFile) -> None:
    """Refuse a line that would fill the heap. A line of MAX_DOCUMENT_BYTES covers a window, so seeks find it."""
    window = MAX_DOCUMENT_BYTES // 2
    offsets = () if file.is_compressed else range(0, file.size - window, window)
    if any(file.path.count_bytes_to_line_end(offset, window) >= window for offset in offsets):
        raise InputError(f"{file.path} has a line of over {window >> 20} MB; write one record per line")


def _read_lines(spark: SparkSession, files: Sequence[SourceFile], spec: SourceSpec) -> list[SourceFrame]:
    for file in files:
        _check_line_lengths(file)
    source_name, partition_fields = str(files[0].path), build_partition_fields(files[0])
    lines = spec.limit_to_sample(load_files(spark.read.format("text"), files).withColumnRenamed("value", LINE))
    if (schema := _infer_flat_schema(spark, files, lines, spec)) is None:
        return _flatten_records(source_name, lines, spec, partition_fields, "JSON Lines")
    return [
        _parse_lines(source_name, lines.where(F.col(LINE).contains("{")), schema, spec, partition_fields, "JSON Lines")
    ]


def _read_documents(spark: SparkSession, files: Sequence[SourceFile], spec: SourceSpec) -> list[SourceFrame]:
    for file in files:
        if (file.path.count_bytes(MAX_DOCUMENT_BYTES + 1) if file.is_compressed else file.size) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"{file.path} has a JSON document or line of over {MAX_DOCUMENT_BYTES >> 20} MB; "
                "split the file, or write one record per line"
            )
    documents = load_files(spark.read.format("text").option("wholetext", "true"), files).withColumnRenamed(
        "value", LINE
    )
    return _flatten_records(str(files[0].path), documents, spec, build_partition_fields(files[0]), "JSON", True)


def read_json(spark: SparkSession, files: Sequence[SourceFile], spec: SourceSpec) -> list[SourceFrame]:
    groups: dict[tuple[bool, str], list[SourceFile]] = {}
    for file in files:
        if head := file.read_head(spec).strip():
            groups.setdefault((_is_json_lines(file, head, spec), _match_first_keys(head, spec)), []).append(file)
    return [
        frame
        for (is_lines, _), group in groups.items()
        for frame in (_read_lines if is_lines else _read_documents)(spark, group, spec)
    ]


def find_comment_lists(frame: SourceFrame, spec: SourceSpec) -> list[str]:
    """Return the list columns of a table that may hold comments or replies."""
    if spec.record is not COMMENTS or spec.settings.records == ["$"]:
        return []
    leaves = dict(_list_leaves(frame.rows.schema))
    item_types = {
        name: data_type.elementType
        for name, data_type in leaves.items()
        if isinstance(data_type, T.ArrayType) and name in frame.fields
    }
    return [
        name
        for name, item_type in item_types.items()
        if (
            "text" in spec.match_columns(item_type.names)
            if isinstance(item_type, T.StructType)
            else is_comment_list(name) and not _has_specific_id(list(leaves), spec)
        )
    ]


def expand_comment_lists(frame: SourceFrame, spec: SourceSpec) -> list[SourceFrame]:
    """Read a table that has comments in a list column as the same rows in JSON would be read."""
    if not (list_names := find_comment_lists(frame, spec)):
        return [frame]
    lists = {name: F.col(".".join(map(quote_identifier, name.split(".")))) for name in list_names}
    record = F.struct(*(column.alias(name) for name, column in (dict(frame.fields) | lists).items()))
    chunks = frame.rows.select(
        F.to_json(record, {"ignoreNullFields": "false"}).alias(LINE),
        frame.metadata_columns.get(FILE, F.lit(frame.source_name)).alias(FILE),
        frame.metadata_columns.get(OFFSET, F.lit(0).cast("bigint")).alias(OFFSET),
    )
    utf8_spec = replace(spec, settings=spec.settings.model_copy(update={"encoding": "utf-8"}))
    return _flatten_records(frame.source_name, spec.limit_to_sample(chunks), utf8_spec, {}, frame.format_description)
