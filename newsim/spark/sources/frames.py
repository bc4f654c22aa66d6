"""What every reader returns, and the mapping from a source's columns to the record's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from newsim.config.inputs import SourceSettings
from newsim.errors import InputError
from newsim.schema.columns import (
    ARTICLE_REFERENCES,
    ARTICLES,
    COMMENTS,
    NO_PARENT_VALUES,
    RecordType,
    build_missing_column_error,
    find_missing_columns,
    match_columns,
    normalize_column_name,
)
from newsim.spark.sources.values import (
    NUMBER_PATTERN,
    cast_to_text,
    has_value,
    is_rounded_number,
    strip_zero_fraction,
    trim_to_null,
)

# Metadata columns. READ_ERROR is a reject reason, and HINT is evidence about the file that ingestion counts.
READ_ERROR, HINT = "_read_error", "_hint"
# A row's position. ROW only orders the rows of one OFFSET, except in a worksheet, where it is the row number.
LOCATION, FILE, SHEET, OFFSET, ROW = "_location", "_file", "_sheet", "_offset", "_row"
# The ROW of the comment that holds a nested reply, where comments have no ids.
PARENT_ROW = "_parent_row"
# The position as one sortable struct, and the names of the columns that the row's source lacks.
ORDER, ABSENT = "_order", "_absent"

_TEXT_SAMPLE_SIZE = 200
# Names that articles use as often as comments do.
GENERIC_TEXT_NAMES = ("content", "text", "内容")
GENERIC_ID_NAMES = ("id", "编号")
_ID_LIKE_NAMES = {
    "article_id": r"[a-z]{1,2}id|artid|(article|news|post|doc|文章|新闻).*(id|no|key|号)",
    "comment_id": r"(?!tid|aid|nid|uid)[a-z]{1,2}id|cmtid|idstr|(comment|评论)(id.*|no|key|.?号)",
}


@dataclass(frozen=True)
class SourceSpec:
    """How to read one input. With a `sample_size`, readers stop after about that many rows."""

    record: RecordType
    settings: SourceSettings
    sample_size: int | None = None

    @property
    def column_mapping(self) -> dict[str, str]:
        return {name: name for name in self.settings.keep if name not in self.record.aliases} | self.settings.columns

    @property
    def columns(self) -> list[str]:
        """The columns that are read."""
        return list(dict.fromkeys([*self.record.aliases, *self.settings.keep]))

    @property
    def output_columns(self) -> list[str]:
        """The columns of a valid row."""
        return [name for name in self.columns if name not in ARTICLE_REFERENCES or name in self.settings.keep]

    def format_setting_name(self, name: str) -> str:
        return f"input.{self.record.input_name}.{name}"

    def match_columns(self, source_columns: Sequence[str]) -> dict[str, list[str]]:
        return match_columns(self.record, source_columns, self.column_mapping)

    def find_missing_columns(self, source_columns: Sequence[str]) -> list[str]:
        return find_missing_columns(self.record, source_columns, self.column_mapping)

    def limit_to_sample(self, rows: DataFrame) -> DataFrame:
        return rows if self.sample_size is None else rows.limit(self.sample_size)


@dataclass(frozen=True)
class SourceFrame:
    """Rows that share one layout.

    `fields` are the source's own columns as text, by name. `presence` tells whether a row has a field at all, for
    formats in which that varies. `format_description` is what `newsim inspect` shows.
    """

    source_name: str
    rows: DataFrame
    fields: Mapping[str, Column]
    metadata_columns: Mapping[str, Column] = field(default_factory=dict)
    presence: Mapping[str, Column] = field(default_factory=dict)
    format_description: str = "table"


def flatten_column(name: str, column: Column, data_type: T.DataType) -> Iterator[tuple[str, Column]]:
    """Yield the leaves of `column` as text, under dotted names."""
    if isinstance(data_type, T.StructType):
        for inner in data_type.fields:
            yield from flatten_column(f"{name}.{inner.name}", column.getField(inner.name), inner.dataType)
    else:
        yield name, cast_to_text(column, data_type)


def quote_identifier(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def build_text_fields(rows: DataFrame) -> dict[str, Column]:
    """Return every column of `rows` as text, with nested fields under dotted names."""
    return dict(
        leaf
        for column in rows.schema.fields
        for leaf in flatten_column(column.name, F.col(quote_identifier(column.name)), column.dataType)
    )


def scope_id(article_id: Column, identifier: Column) -> Column:
    """Return `<article_id>:<identifier>`. An id that has the prefix already is unchanged."""
    prefix = F.concat(article_id, F.lit(":"))
    return F.when(identifier.startswith(prefix), identifier).otherwise(F.concat(prefix, identifier))


def _find_comment_columns(source_columns: Sequence[str]) -> set[str]:
    """Return the columns that belong to the comment in a flat table, which has one row per comment; else none."""
    comment_columns = match_columns(COMMENTS, source_columns, {})
    if find_missing_columns(COMMENTS, source_columns, {}) or "text" not in comment_columns:
        return set()
    text_name = normalize_column_name(comment_columns["text"][0])
    id_name = normalize_column_name(comment_columns.get("comment_id", ["id"])[0])
    # A table of articles may have its own `id`, its body under a generic name, and a count named 评论.
    if id_name in GENERIC_ID_NAMES and text_name in (*GENERIC_TEXT_NAMES, "评论", "comment"):
        is_body = comment_columns["text"] == match_columns(ARTICLES, source_columns, {}).get("body")
        if is_body or not {"comment_id", "article_id"} <= comment_columns.keys():
            return set()
    return {
        name for column in ("comment_id", "text", "updated_at", "deleted") for name in comment_columns.get(column, [])
    }


def _exclude_count_columns(frame: SourceFrame, source_columns: list[str], spec: SourceSpec) -> list[str]:
    """Drop text aliases that hold numbers in a sample of the rows, while another alias is left to take their place."""
    while "text" not in spec.column_mapping and (names := spec.match_columns(source_columns).get("text")):
        remaining = [name for name in source_columns if name not in names]
        if "text" not in spec.match_columns(remaining):
            break
        sample = frame.rows.select(frame.fields[names[0]]).limit(_TEXT_SAMPLE_SIZE).collect()
        values = [row[0].strip() for row in sample if row[0] and row[0].strip()]
        # Some sites show the column's own name in place of a count of zero.
        number_count = sum(value == names[0] or bool(re.search(NUMBER_PATTERN, value)) for value in values)
        if 2 * number_count < len(values):
            break
        source_columns = remaining
    return source_columns


def _check_key_is_absent(frame: SourceFrame, matched: Mapping[str, list[str]], spec: SourceSpec) -> None:
    """Refuse to derive ids for a source that seems to have its own, or to be a table of articles."""
    key = spec.record.key
    used_names = {name for names in matched.values() for name in names}
    for name in frame.fields:
        if name not in used_names and re.fullmatch(_ID_LIKE_NAMES[key], normalize_column_name(name)):
            setting = spec.format_setting_name(f"columns.{key}")
            raise InputError(
                f"{frame.source_name} has no column {key}, but {name} may be one; "
                f"set {setting}={name}, or {setting}='' to derive the ids"
            )
    if (
        spec.record is COMMENTS
        and {"article_id", "article_title"} <= matched.keys()
        and "text" not in spec.column_mapping
    ):
        text_name = matched["text"][0]
        has_commenter = matched.get("author_id", ["author"])[0].lower() not in ("author", "作者")
        if normalize_column_name(text_name) in GENERIC_TEXT_NAMES and not has_commenter:
            raise InputError(
                f"{frame.source_name} has no column comment_id and looks like a table of articles; check --comments, "
                f"or if {text_name} is the comment, set {spec.format_setting_name('columns.text')}={text_name}"
            )


def resolve_columns(frame: SourceFrame, spec: SourceSpec) -> dict[str, list[str]]:
    """Return the fields of `frame` that fill each column, or raise InputError if a required one is missing."""
    source_columns = list(frame.fields)
    if spec.record is ARTICLES:
        excluded = _find_comment_columns(source_columns) - set(spec.column_mapping.values())
        source_columns = [name for name in source_columns if name not in excluded]
    if missing_columns := spec.find_missing_columns(source_columns):
        raise build_missing_column_error(spec.record, frame.source_name, missing_columns, list(frame.fields))
    matched = spec.match_columns(_exclude_count_columns(frame, source_columns, spec))
    if spec.record.key not in matched and spec.record.key not in spec.column_mapping:
        _check_key_is_absent(frame, matched, spec)
    if spec.record is ARTICLES and "article_id" not in matched:
        matched["article_id"] = matched.get("url") or matched["title"]
    if "article_id" in matched:
        return {name: names for name, names in matched.items() if name in spec.output_columns}
    return matched


def _normalize_ids(columns: dict[str, Column], spec: SourceSpec) -> dict[str, Column]:
    ids = {
        name: trim_to_null(columns[name])
        for name in ("comment_id", "article_id", "parent_id", "author_id", *ARTICLE_REFERENCES)
        if name in columns and name in spec.record.aliases
    }
    if "article_id" not in ids:
        # A placeholder, until ingestion looks the article up.
        ids["article_id"] = F.coalesce(*(ids[name] for name in ARTICLE_REFERENCES if name in ids), F.lit(None))
    # One null makes pandas store a column of integers as floats.
    ids |= {name: strip_zero_fraction(ids[name]) for name in ("parent_id", "author_id") if name in ids}
    if "parent_id" in ids:
        parent_id = ids["parent_id"]
        ids["parent_id"] = F.when(has_value(parent_id) & ~parent_id.isin(*NO_PARENT_VALUES), parent_id)
    if spec.settings.id_scope == "article":
        for name in ids.keys() & {"comment_id", "parent_id"}:
            # A rounded id stays as it is, so that validation rejects it.
            ids[name] = F.when(is_rounded_number(ids[name]), ids[name]).otherwise(
                scope_id(ids["article_id"], ids[name])
            )
    return ids


def _list_absent_columns(frame: SourceFrame, matched: Mapping[str, list[str]], spec: SourceSpec) -> Column:
    """Return the comma-separated names of the columns that a row lacks."""
    names = [name for name in spec.output_columns if name != "deleted"]
    varying = [
        F.when(~F.greatest(F.lit(False), *(frame.presence[key] for key in matched[name])), name)
        for name in names
        if name in matched
        and name not in ("comment_id", "article_id", "text")
        and frame.presence.keys() >= set(matched[name])
    ]
    return F.concat_ws(",", *(F.lit(name) for name in names if name not in matched), *varying)


def map_source_columns(
    frame: SourceFrame, spec: SourceSpec, extra: Sequence[str] = (), matched: Mapping[str, list[str]] | None = None
) -> DataFrame:
    """Select `spec.columns` as text, the metadata columns and `extra`. Ids are normalized.

    A column that the source lacks has the void type, which lets validation skip it.
    """
    matched = matched or resolve_columns(frame, spec)
    columns = {name: F.coalesce(*(frame.fields[key] for key in keys)) for name, keys in matched.items()}
    columns |= _normalize_ids(columns, spec)
    null_text, null_number = F.lit(None).cast("string"), F.lit(None).cast("bigint")
    metadata_columns = {
        READ_ERROR: null_text,
        HINT: null_text,
        FILE: F.lit(frame.source_name),
        SHEET: null_text,
        OFFSET: F.lit(0).cast("bigint"),
        ROW: null_number,
        PARENT_ROW: null_number,
        ABSENT: _list_absent_columns(frame, matched, spec),
    } | dict(frame.metadata_columns)
    rows = frame.rows.select(
        *(columns.get(name, F.lit(None)).alias(name) for name in spec.columns),
        *(column.alias(name) for name, column in metadata_columns.items()),
        *extra,
    )
    if spec.record is ARTICLES and _find_comment_columns(list(frame.fields)):
        # A flat table may give an article's title and body on its first row only.
        return rows.where(
            F.concat_ws("", F.col("title").cast("string"), F.col("body").cast("string"), READ_ERROR) != ""
        )
    return rows
