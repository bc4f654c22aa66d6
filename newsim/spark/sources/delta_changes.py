"""A Delta source, read whole the first time and afterwards from its offset, as long as that can be trusted."""

import hashlib
import logging
from dataclasses import dataclass, replace

from delta.tables import DeltaTable
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.sources.frames import (
    OFFSET,
    SourceFrame,
    SourceSpec,
    build_text_fields,
    map_source_columns,
    quote_identifier,
)

logger = logging.getLogger(__name__)

_COMMIT_HASH_BYTES = 64 * 1024
# Added to a commit's version, it orders the rows of the change feed after any file's modification time.
_CHANGE_ORDER_BASE = 2**50
_MAX_BROADCAST_CHANGES = 300_000


@dataclass(frozen=True)
class SourceOffset:
    """How far a table has been read, and how."""

    table_id: str = ""  # for a database table, the column that `watermark` is from
    version: int = 0
    # A table that was restored from a backup has the same id, and may reach the same version by other commits.
    commit_hash: str | None = None
    settings_hash: str | None = None
    has_change_feed: bool = False
    # Every row of a database table whose `updated_at` is at most this value has been read.
    watermark: str | None = None


@dataclass(frozen=True)
class DeltaRows:
    rows: DataFrame
    offset: SourceOffset
    # The ids that the change feed names. One that `rows` lacks was deleted.
    removed_ids: DataFrame | None = None
    is_partial: bool = False


def hash_reader_settings(spark: SparkSession, spec: SourceSpec) -> str:
    """Hash the settings that decide how a source is read. Defaults are left out, so a new setting changes nothing."""
    settings = f"{spec.settings.model_dump_json(exclude_defaults=True)}{spark.conf.get('spark.sql.session.timeZone')}"
    return hashlib.sha256(settings.encode()).hexdigest()[:16]


def _hash_commit(table_path: HadoopPath, version: int) -> str:
    """Return "" if the log no longer has the commit."""
    commit_file = table_path / "_delta_log" / f"{version:020}.json"
    return hashlib.sha256(commit_file.read_bytes(_COMMIT_HASH_BYTES)).hexdigest()[:16] if commit_file.exists() else ""


def _map_columns(rows: DataFrame, source_name: str, spec: SourceSpec, order: Column) -> DataFrame:
    return map_source_columns(SourceFrame(source_name, rows, build_text_fields(rows), {OFFSET: order}), spec)


def _select_changed_ids(feed: DataFrame, current: DataFrame, spec: SourceSpec) -> tuple[DataFrame, DataFrame]:
    """Return the ids in `feed`, and all of their rows in `current`, since a source may hold several versions of one."""
    key, row_hash = spec.record.key, F.xxhash64(*map(quote_identifier, spec.columns))
    # Read now, while a feed that cannot be read can still be replaced by a whole read.
    changes = feed.groupBy(F.col(key).alias("_id"), row_hash.alias("_hash")).agg(F.max(OFFSET).alias("_change_order"))
    changes = changes.localCheckpoint()
    hint = F.broadcast if changes.count() <= _MAX_BROADCAST_CHANGES else lambda rows: rows
    rows = current.join(hint(changes.select("_id")), F.col(key).eqNullSafe(F.col("_id")), "left_semi")
    rows = rows.join(hint(changes), F.col(key).eqNullSafe(F.col("_id")) & (row_hash == F.col("_hash")), "left")
    rows = rows.withColumn(OFFSET, F.coalesce("_change_order", OFFSET)).drop("_id", "_hash", "_change_order")
    return hint(changes.select(F.col("_id").alias(key))), rows


def read_delta(
    spark: SparkSession, path: str, source_name: str, spec: SourceSpec, since: SourceOffset | None
) -> DeltaRows:
    """Read the table at `path` from the offset `since`, or whole if that offset cannot be trusted."""
    table, table_path = DeltaTable.forPath(spark, path), HadoopPath(spark, path)
    detail, version = table.detail().collect()[0], table.history(1).collect()[0]["version"]
    has_change_feed = detail["properties"].get("delta.enableChangeDataFeed", "").lower() == "true"
    offset = SourceOffset(
        detail["id"], version, _hash_commit(table_path, version), hash_reader_settings(spark, spec), has_change_feed
    )

    def load_version(number: int) -> DataFrame:
        return spark.read.format("delta").option("versionAsOf", number).load(path)

    # Of two rows without `updated_at`, the one that was written later wins.
    write_order = F.unix_millis("_metadata.file_modification_time")
    whole = DeltaRows(_map_columns(load_version(version), source_name, spec, write_order), offset)
    if since is None:
        return whole
    is_same_history = since.table_id == offset.table_id and since.version <= version
    if not is_same_history or since.commit_hash not in (None, _hash_commit(table_path, since.version)):
        logger.info(f"{source_name} no longer has the version {since.version} that was last read, so it is read whole")
        return whole
    is_read_alike = (since.settings_hash, since.has_change_feed) == (offset.settings_hash, has_change_feed)
    if since.version == version:
        return DeltaRows(whole.rows.limit(0), offset, is_partial=True) if is_read_alike else whole
    try:
        if has_change_feed:
            feed = spark.read.format("delta").options(
                readChangeFeed=True, startingVersion=since.version + 1, endingVersion=version
            )
            change_order = F.col("_commit_version") + _CHANGE_ORDER_BASE
            ids, rows = _select_changed_ids(
                _map_columns(feed.load(path), source_name, spec, change_order), whole.rows, spec
            )
            return DeltaRows(rows, offset, ids, is_partial=True) if is_read_alike else replace(whole, removed_ids=ids)
        if not is_read_alike:
            return whole
        old_files = set(load_version(since.version).inputFiles())
        new_names = [file.rpartition("/")[2] for file in load_version(version).inputFiles() if file not in old_files]
        new_rows = load_version(version).where(F.col("_metadata.file_name").isin(new_names))
        return DeltaRows(_map_columns(new_rows, source_name, spec, write_order), offset, is_partial=True)
    except (PySparkException, Py4JJavaError):
        logger.info(f"the changes of {source_name} since version {since.version} cannot be read, so it is read whole")
        return whole
