"""Which version of an id is current. The versions are applied in order, as if each row were a run of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.window import WindowSpec

from newsim.spark.sources.frames import ABSENT, ORDER, quote_identifier

SEQUENCE = "ingestion_sequence"
# Structs that describe what precedes this run: the stored row, and the time and sequence of that row or its tombstone.
STORED, BASE = "_stored", "_base"
# Whether the row's file was ingested before, and whether its source overrules what is stored.
IS_REPLAY, IS_AUTHORITATIVE = "_is_replay", "_is_authoritative"
# Added by `apply_versions`. Exactly one row of each id IS_FINAL: the last that IS_APPLIED, or else the last.
ROW_HASH, VERSION_INDEX, IS_APPLIED, IS_FINAL = "_row_hash", "_version_index", "_is_applied", "_is_final"
MERGED = "_merged"

_MIN_PRIORITY = -(2**63)

# An aggregate function that returns one of its values, such as max.
Selection = Callable[[Column], Column]


@dataclass(frozen=True)
class VersionWindow:
    """Window functions over the versions of each `key`. If `is_unique`, none needs a shuffle or a sort."""

    key: str
    is_unique: bool

    @classmethod
    def from_rows(cls, rows: DataFrame, key: str) -> "VersionWindow":
        return cls(key, rows.groupBy(key).count().where(F.col("count") > 1).isEmpty())

    @property
    def _spec(self) -> WindowSpec:
        """Rows of one table have no order, so there a deletion is last, and then a hash decides."""
        return Window.partitionBy(self.key).orderBy(SEQUENCE, ORDER, "deleted", ROW_HASH)

    def compute_index(self) -> Column:
        return F.lit(1) if self.is_unique else F.row_number().over(self._spec)

    def select_previous(self, value: Column) -> Column:
        return F.when(F.lit(False), value) if self.is_unique else F.lag(value).over(self._spec)

    def aggregate_preceding(self, select: Selection, value: Column) -> Column:
        """Aggregate the versions up to and including the current one."""
        return self._aggregate_until(Window.currentRow, select, value)

    def aggregate_all(self, select: Selection, value: Column) -> Column:
        return self._aggregate_until(Window.unboundedFollowing, select, value)

    def _aggregate_until(self, end: int, select: Selection, value: Column) -> Column:
        return value if self.is_unique else select(value).over(self._spec.rowsBetween(Window.unboundedPreceding, end))


def _compute_priority(updated_at: Column, is_deleted: Column) -> Column:
    """A version applies unless an earlier one has a higher priority. At the same time, a deletion is higher."""
    return F.coalesce(F.unix_micros(updated_at) * 2 + is_deleted.cast("bigint"), F.lit(_MIN_PRIORITY))


def apply_versions(rows: DataFrame, window: VersionWindow, value_names: Sequence[str]) -> DataFrame:
    """Add IS_APPLIED, IS_FINAL and MERGED, a struct with the record's `value_names` after each row has been applied.

    A column that is ABSENT from a row keeps its previous value. So does `updated_at` in a deletion without one.
    """
    base, deleted, own_time, index = F.col(BASE), F.col("deleted"), F.col("updated_at"), F.col(VERSION_INDEX)
    values = {name: F.col(quote_identifier(name)) for name in value_names}
    rows = rows.withColumn(ROW_HASH, F.xxhash64("deleted", *values.values()))
    rows = rows.withColumn(VERSION_INDEX, window.compute_index())

    is_superseded = F.col(IS_REPLAY) & F.coalesce(F.col(SEQUENCE) < base[SEQUENCE], F.lit(False))
    inherits_time = F.array_contains(ABSENT, "updated_at") | (deleted & own_time.isNull())
    latest_time = F.greatest(window.aggregate_preceding(F.max, F.when(~is_superseded, own_time)), base["updated_at"])
    # An undated row that precedes the stored version in the input is older than it, as when an input is read twice.
    is_stored_version = ~deleted & ~base["deleted"] & (own_time == base["updated_at"])
    precedes_stored = F.coalesce(index < window.aggregate_all(F.max, F.when(is_stored_version, index)), F.lit(False))
    rows = rows.withColumns(
        {
            "_time": F.when(inherits_time, latest_time).otherwise(own_time),
            "_is_ignored": is_superseded | (inherits_time & precedes_stored),
        }
    )

    priority = _compute_priority(F.col("_time"), deleted)
    outranks_base = F.col(IS_AUTHORITATIVE) | (priority >= _compute_priority(base["updated_at"], base["deleted"]))
    priority = F.when(~F.col("_is_ignored") & outranks_base, priority)
    rows = rows.withColumn(
        IS_APPLIED, F.coalesce(priority == window.aggregate_preceding(F.max, priority), F.lit(False))
    )

    def merge_value(name: str) -> Column:
        if name == "updated_at":
            return F.col("_time")
        if name in (window.key, "article_id", "text"):  # never absent
            return values[name]
        # The struct tells a null that a version set from no version having set the column.
        is_set = F.col(IS_APPLIED) & (deleted | ~F.array_contains(ABSENT, name))
        own_value = F.when(is_set, F.struct(F.when(~deleted, values[name]).alias("value")))
        latest = window.aggregate_preceding(partial(F.last, ignorenulls=True), own_value)
        return F.coalesce(latest, F.struct(F.col(STORED)[name].alias("value")))["value"]

    final_index = window.aggregate_all(F.max, F.struct(IS_APPLIED, VERSION_INDEX))[VERSION_INDEX]
    merged = F.struct(*(merge_value(name).alias(name) for name in value_names))
    return rows.withColumns({MERGED: merged, IS_FINAL: index == final_index}).drop("_time", "_is_ignored")


def select_current_versions(versioned_rows: DataFrame, key: str) -> DataFrame:
    """Return the current version of each id in `versioned_rows`, for commands that store nothing."""
    value_names = [name for name in versioned_rows.columns if name not in (ORDER, ABSENT, "deleted")]
    nothing_stored = {
        STORED: F.when(F.lit(False), F.struct(*map(quote_identifier, value_names))),
        BASE: F.lit(None).cast(f"struct<updated_at:timestamp,deleted:boolean,{SEQUENCE}:bigint>"),
        SEQUENCE: F.lit(0),
        IS_REPLAY: F.lit(False),
        IS_AUTHORITATIVE: F.lit(False),
    }
    window = VersionWindow.from_rows(versioned_rows, key)
    applied = apply_versions(versioned_rows.withColumns(nothing_stored), window, value_names)
    return applied.where(F.col(IS_FINAL) & ~F.col("deleted")).select(f"{MERGED}.*")
