"""The table `deletions`: tombstones and erasures, which keep an old input from restoring a record.

It holds only hashes of ids, so an erasure never has to remove anything from it.
"""

from functools import cached_property

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from newsim.spark.sources.frames import scope_id
from newsim.spark.storage.output_directory import OutputDirectory

TOMBSTONE = "_tombstone"


def hash_id(identifier: Column) -> Column:
    return F.sha2(identifier, 256)


def build_id_columns(key: str) -> list[Column]:
    """Return the columns of `deletions` that identify a row with the columns `key` and `article_id`."""
    # The second hash takes over if input.comments.id_scope is set later, since a hash cannot be rekeyed.
    scoped_id = scope_id(F.col("article_id"), F.col(key)) if key == "comment_id" else F.lit(None).cast("string")
    return [F.lit(key).alias("kind"), hash_id(F.col(key)).alias("id"), hash_id(scoped_id).alias("article_scoped_id")]


class DeletionLog:
    """Construct it anew after appending to the table."""

    def __init__(self, output: OutputDirectory) -> None:
        self._rows = output.deletions.read()
        self._exists = output.deletions.exists()
        if output.state.has_article_scoped_ids:
            self._rows = self._rows.withColumn("id", F.coalesce("article_scoped_id", "id"))

    @cached_property
    def _entry_types(self) -> set[tuple[str, bool]]:
        """The (kind, erased) pairs that occur. Hashing a whole input is skipped for the others."""
        return set(map(tuple, self._rows.select("kind", "erased").distinct().collect())) if self._exists else set()

    def _select_entries(self, kind: str, erased: bool) -> DataFrame:
        entries = self._rows.where((F.col("kind") == kind) & (F.col("erased") == erased))
        return entries if (kind, erased) in self._entry_types else entries.limit(0)

    def attach_tombstones(self, rows: DataFrame, key: str) -> DataFrame:
        """Add TOMBSTONE, a struct with the `ingestion_sequence` and `updated_at` of the id's latest deletion."""
        latest = F.max(F.struct("ingestion_sequence", "run_id", "updated_at")).alias(TOMBSTONE)
        tombstones = self._select_entries(key, erased=False).groupBy(F.col("id").alias("_id_hash")).agg(latest)
        return rows.join(tombstones, hash_id(F.col(key)) == F.col("_id_hash"), "left").drop("_id_hash")

    def flag_erased(self, rows: DataFrame, kind: str, flag_name: str, id_name: str | None = None) -> DataFrame:
        """Add the boolean `flag_name`: whether the column `id_name` (default: `kind`) holds an erased `kind`."""
        rows = rows.withColumn(flag_name, F.lit(False))
        if (kind, True) not in self._entry_types:
            return rows
        identifier = F.col(id_name or kind)
        # Format 1 stored the author 5 of a float column as 5.0, and erased it under that id.
        for spelling in [identifier, F.concat(identifier, F.lit(".0"))] if kind == "author_id" else [identifier]:
            hashes = self._select_entries(kind, erased=True).select(F.col("id").alias("_id_hash")).distinct()
            rows = rows.join(hashes, hash_id(spelling) == F.col("_id_hash"), "left")
            rows = rows.withColumn(flag_name, F.col(flag_name) | F.col("_id_hash").isNotNull()).drop("_id_hash")
        return rows

    def clear_erased_ids(self, rows: DataFrame, kind: str, id_name: str | None = None) -> DataFrame:
        """Set the column `id_name` (default: `kind`) to null where it holds an erased `kind`."""
        flagged = self.flag_erased(rows, kind, "_is_erased_id", id_name)
        cleared = F.when(~F.col("_is_erased_id"), F.col(id_name or kind))
        return flagged.withColumn(id_name or kind, cleared).drop("_is_erased_id")
