"""Compares each input row with the stored row of its id, and gives it an outcome."""

from collections.abc import Mapping
from datetime import datetime, timezone

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from newsim.schema.columns import COMMENTS, RecordType
from newsim.spark.incremental.id_collisions import has_id_collision
from newsim.spark.incremental.versions import (
    BASE,
    IS_APPLIED,
    IS_AUTHORITATIVE,
    IS_FINAL,
    IS_REPLAY,
    MERGED,
    ROW_HASH,
    SEQUENCE,
    STORED,
    VersionWindow,
    apply_versions,
)
from newsim.spark.sources.frames import ABSENT, ORDER, quote_identifier
from newsim.spark.sources.validation import MAX_CLOCK_SKEW
from newsim.spark.storage.deletion_log import TOMBSTONE, DeletionLog

OUTCOME, CHANGED = "_outcome", "changed"
IS_STORED, STORED_ARTICLE_ID = "_is_stored", "_stored_article_id"
# The id must be added to the erased ids, because it arrived with an erased author or article.
IS_NEWLY_ERASED, HAS_ID_COLLISION, HAS_TOMBSTONE = "_is_newly_erased", "_has_id_collision", "_has_tombstone"
# The stored columns that a changed comment keeps if its `dependency_hash` stays the same.
SCORE_COLUMNS = ("score", "looks_empty", "scored_at")


def _compute_content_hash(values: Mapping[str, Column], data_types: Mapping[str, str]) -> Column:
    """JSON omits nulls, so a new column changes no hash until it has a value. Stored rows hold this hash."""
    fields = {
        name: F.unix_micros(value) if data_types.get(name) == "timestamp" else value for name, value in values.items()
    } | {"deleted": F.lit(False)}
    return F.xxhash64(F.to_json(F.struct(*(fields[name].alias(name) for name in sorted(fields)))))


def _attach_base(rows: DataFrame, stored: DataFrame, deletion_log: DeletionLog, key: str) -> DataFrame:
    """Add STORED and BASE."""
    rows = rows.join(stored.select(key, F.struct(*map(quote_identifier, stored.columns)).alias(STORED)), key, "left")
    rows = deletion_log.attach_tombstones(rows, key)
    is_stored = F.col(STORED).isNotNull()

    def get_field(name: str) -> Column:
        return F.when(is_stored, F.col(STORED)[name]).otherwise(F.col(TOMBSTONE)[name])

    # Format 1 stored times far in the future, which no correct version could outrank.
    updated_at = F.when(get_field("updated_at") <= datetime.now(timezone.utc) + MAX_CLOCK_SKEW, get_field("updated_at"))
    base = F.struct(updated_at.alias("updated_at"), (~is_stored).alias("deleted"), get_field(SEQUENCE).alias(SEQUENCE))
    return rows.withColumn(BASE, base)


def _flag_erased(rows: DataFrame, deletion_log: DeletionLog, record: RecordType) -> DataFrame:
    rows = deletion_log.flag_erased(rows, record.key, "_has_erased_id")
    if record is not COMMENTS:
        return rows.withColumns({"_has_erased_author": F.lit(False), "_has_erased_article": F.lit(False)})
    rows = deletion_log.flag_erased(rows, "author_id", "_has_erased_author")
    rows = deletion_log.flag_erased(rows, "article_id", "_has_erased_article")
    return deletion_log.clear_erased_ids(rows, "comment_id", "parent_id")


def classify_rows(
    rows: DataFrame,
    stored: DataFrame,
    deletion_log: DeletionLog,
    record: RecordType,
    in_range: Column,
    detects_collisions: bool,
) -> DataFrame:
    """Give each row its OUTCOME: CHANGED, or the name of the count that it falls under.

    `rows` has every input column of the table, and `stored` has them too. A CHANGED row has the values to store.
    """
    key, data_types = record.key, dict(rows.dtypes)
    value_names = [n for n in data_types if n not in (ORDER, ABSENT, SEQUENCE, IS_REPLAY, IS_AUTHORITATIVE, "deleted")]
    window = VersionWindow.from_rows(rows, key)
    rows = _attach_base(_flag_erased(rows, deletion_log, record), stored, deletion_log, key)
    rows = apply_versions(rows, window, value_names)

    def aggregate_applied(name: str) -> Column:
        return window.aggregate_all(F.min, F.when(F.col(IS_APPLIED), F.col(name)))

    # If this run changed an id and changed it back, its sequence must advance, or a replay would change it again.
    last_hash = window.aggregate_all(F.max, F.when(F.col(IS_APPLIED), F.col(ROW_HASH)))
    is_changed_by_earlier_file = (
        (aggregate_applied(ROW_HASH) != last_hash)
        & (aggregate_applied(SEQUENCE) < F.col(SEQUENCE))
        & (F.col(SEQUENCE) > F.coalesce(F.col(BASE)[SEQUENCE], F.lit(0)))
        & ~F.col(IS_AUTHORITATIVE)
    )
    rows = rows.withColumns(
        {
            HAS_ID_COLLISION: has_id_collision(window) if detects_collisions else F.lit(False),
            "_is_by_erased_author": window.aggregate_all(F.max, F.col("_has_erased_author")),
            "_is_changed_by_earlier_file": F.coalesce(is_changed_by_earlier_file, F.lit(False)),
        }
    )
    values = {name: F.col(MERGED)[name] for name in value_names}
    if record is COMMENTS:
        # The day is stored in the site's time zone, so that a reader's own zone cannot shift it.
        values["created_on"] = F.to_date(values["created_at"])
    rows = rows.withColumns(values | {"content_hash": _compute_content_hash(values, data_types)})

    is_stored, is_rewritten = F.col(STORED).isNotNull(), F.col("_is_changed_by_earlier_file")
    has_same_tombstone = F.col(TOMBSTONE).isNotNull() & F.col("updated_at").eqNullSafe(F.col(BASE)["updated_at"])
    outcome = (
        F.when(F.col("_has_erased_id") | F.col("_is_by_erased_author") | F.col("_has_erased_article"), "erased")
        .when(~F.col(IS_FINAL), "duplicate")
        .when(~F.col(IS_APPLIED), "outdated")
        .when(
            F.col("deleted"), F.when(is_stored | is_rewritten | ~has_same_tombstone, "deleted").otherwise("unchanged")
        )
        .when(~in_range, "out_of_range")
        .when((F.col("content_hash") == F.col(STORED)["content_hash"]) & ~is_rewritten, "unchanged")
        .otherwise(CHANGED)
    )
    is_erased = F.col("_is_by_erased_author") | (F.col(IS_APPLIED) & F.col("_has_erased_article"))
    previous_names = [*SCORE_COLUMNS, "dependency_hash"] if record is COMMENTS else []
    # Only changed rows need their content from here on.
    unconditional_names = list(dict.fromkeys([key, "article_id", "updated_at"]))
    return rows.withColumn(OUTCOME, outcome).select(
        *unconditional_names,
        *(
            F.when(F.col(OUTCOME) == CHANGED, F.col(quote_identifier(name))).alias(name)
            for name in values
            if name not in unconditional_names
        ),
        *(F.col(STORED)[name].alias(name) for name in previous_names),
        "content_hash",
        SEQUENCE,
        OUTCOME,
        HAS_ID_COLLISION,
        is_stored.alias(IS_STORED),
        F.col(TOMBSTONE).isNotNull().alias(HAS_TOMBSTONE),
        F.col(STORED)["article_id"].alias(STORED_ARTICLE_ID),
        (F.col(IS_FINAL) & is_erased & ~F.col("_has_erased_id")).alias(IS_NEWLY_ERASED),
    )
