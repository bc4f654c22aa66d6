"""Casting the columns to their types, and assigning each invalid row its reject reason."""

from collections.abc import Mapping
from datetime import datetime, timedelta, timezone

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from newsim.schema import reject_reasons
from newsim.schema.columns import ARTICLES, COMMENTS, LABELS, MAX_CHARACTERS
from newsim.schema.verdicts import EMPTY, KINDS, OFF_TOPIC, RELEVANT, RELEVANT_KINDS
from newsim.spark.sources.frames import (
    ABSENT,
    FILE,
    HINT,
    LOCATION,
    OFFSET,
    PARENT_ROW,
    READ_ERROR,
    ROW,
    SHEET,
    SourceSpec,
    quote_identifier,
)
from newsim.spark.sources.values import (
    NUMBER_PATTERN,
    has_time_value,
    has_value,
    is_rounded_number,
    join_paragraphs,
    mask_time,
    parse_boolean,
    parse_timestamp,
    trim_to_null,
)

REASON, IS_NUMBER = "_reason", "_is_number"
# For each time column, the column that holds the shape of a value that could not be parsed.
TIME_SHAPES = {name: f"_shape_of_{name}" for name in ("created_at", "published_at", "updated_at")}
MAX_CLOCK_SKEW = timedelta(days=7)


def _get_column_type(name: str, spec: SourceSpec) -> str:
    if name not in spec.record.aliases:
        return spec.settings.keep[name]
    return "timestamp" if name in TIME_SHAPES else "boolean" if name in ("deleted", "label") else "string"


def _cast_column(name: str, spec: SourceSpec) -> Column:
    text = F.col(quote_identifier(name))
    if name not in spec.record.aliases:
        sql_type = spec.settings.keep[name]
        if sql_type == "string":
            return F.when(text != "", text)
        return F.expr(f"try_cast({quote_identifier(name)} AS {sql_type})")
    if name in TIME_SHAPES:
        if time_format := spec.settings.time_format:
            return F.coalesce(F.try_to_timestamp(F.trim(text), F.lit(time_format)), parse_timestamp(text))
        return parse_timestamp(text)
    if name == "deleted":
        return parse_boolean(text)
    if name == "label":
        return parse_boolean(text, (RELEVANT, *RELEVANT_KINDS, "相关"), (OFF_TOPIC, EMPTY, "不相关", "无关"))
    if name == "kind":
        return F.lower(trim_to_null(text))
    if name in ("title", "body"):
        return F.when(trim_to_null(text).isNotNull(), join_paragraphs(text))
    return text if name == "text" or name.endswith("_id") else trim_to_null(text)


def _is_longer_than(text: Column, limit: int) -> Column:
    # The length in bytes takes constant time, and the length in characters does not.
    return (F.octet_length(text) > limit) & (F.length(text) > limit)


def _compute_reject_reason(typed: Mapping[str, Column], source_columns: set[str], spec: SourceSpec) -> Column:
    record = spec.record
    reason = F.when(F.col(READ_ERROR).isNotNull(), F.col(READ_ERROR))
    is_deleted = F.coalesce(typed["deleted"], F.lit(False)) if "deleted" in record.aliases else F.lit(False)
    for name in dict.fromkeys([record.key, "article_id"]):
        # A deletion needs only its own id, and ingestion derives the id of a comment whose source has none.
        is_required = ~is_deleted if name != record.key else F.lit(True)
        if name == COMMENTS.key:
            is_required = ~F.col(ABSENT).startswith(name)
        reason = reason.when(typed[name].isNull() & is_required, reject_reasons.MISSING_ID)
        reason = reason.when(_is_longer_than(typed[name], MAX_CHARACTERS["id"]), reject_reasons.TOO_LONG)
        reason = reason.when(is_rounded_number(typed[name]), reject_reasons.INEXACT_ID)
    if record is LABELS:
        reason = reason.when(typed["label"].isNull(), reject_reasons.BAD_LABEL)
    else:
        if "deleted" in source_columns:
            reason = reason.when(typed["deleted"].isNull() & has_value(F.col("deleted")), reject_reasons.BAD_DELETED)
        latest_valid_time = F.timestamp_seconds(F.lit(int((datetime.now(timezone.utc) + MAX_CLOCK_SKEW).timestamp())))
        reason = reason.when(typed["updated_at"] > latest_valid_time, reject_reasons.FUTURE_TIME)
    text_names = ("title", "body") if record is ARTICLES else ("text",)
    is_missing = F.coalesce(*(typed[name] for name in text_names)).isNull()
    reason = reason.when(~is_deleted & is_missing, reject_reasons.MISSING_TEXT)
    for name in text_names:
        reason = reason.when(~is_deleted & _is_longer_than(typed[name], MAX_CHARACTERS[name]), reject_reasons.TOO_LONG)
    return reason


def validate_rows(rows: DataFrame, spec: SourceSpec) -> DataFrame:
    """Cast the output of `map_source_columns`. A rejected row keeps its ids and its position, and no other value."""
    source_columns = {name for name, sql_type in rows.dtypes if sql_type != "void"}
    if spec.record is LABELS:
        # An exported row that nobody labelled is not an error.
        rows = rows.where(has_value(F.col("label")) | F.col(READ_ERROR).isNotNull())
    typed = {name: F.lit(None).cast(_get_column_type(name, spec)) for name in spec.columns}
    casts = {name: _cast_column(name, spec) for name in spec.columns if name in source_columns}
    rows = rows.withColumns({f"_typed_{name}": column for name, column in casts.items()})
    typed |= {name: F.col(quote_identifier(f"_typed_{name}")) for name in casts}
    rows = rows.withColumn(REASON, _compute_reject_reason(typed, source_columns, spec))

    if spec.record is LABELS:
        label = F.lower(trim_to_null(F.col("label")))
        typed["kind"] = F.coalesce(typed["kind"], F.when(label.isin(*KINDS), label))
    else:
        typed["deleted"] = F.coalesce(typed["deleted"], F.lit(False))
    values = typed | {
        TIME_SHAPES[name]: F.when(typed[name].isNull() & has_time_value(F.col(name)), mask_time(F.col(name)))
        for name in TIME_SHAPES
        if name in casts and name in spec.record.aliases
    }
    if "text" in spec.record.aliases:
        text = typed["text"]
        values[IS_NUMBER] = F.when(text != "", (F.octet_length(text) < 24) & text.rlike(NUMBER_PATTERN))
    return rows.select(
        *(
            (column if name in ("comment_id", "article_id") else F.when(F.col(REASON).isNull(), column)).alias(name)
            for name, column in values.items()
        ),
        *(REASON, HINT, ABSENT, LOCATION, FILE, SHEET, OFFSET, ROW, PARENT_ROW),
    )
