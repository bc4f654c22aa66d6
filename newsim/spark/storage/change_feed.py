"""Writes the table `flag_changes`. newsim.schema.change_feed derives its rows."""

import time

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from newsim.schema.change_feed import (
    LATEST_CHANGES_QUERY,
    OFFSET_FILE,
    STATE_COLUMNS,
    FeedOffset,
    RelevanceLog,
    build_changes_query,
    build_cursor_prefix,
)
from newsim.spark.storage.output_directory import OutputDirectory


def _open_log(output: OutputDirectory) -> RelevanceLog:
    return RelevanceLog(
        lambda path: (output.location / path).get_status() is not None,
        lambda path: (output.location / path).read_bytes(),
    )


def _write_offset(output: OutputDirectory, offset: FeedOffset) -> None:
    output.before_commit()
    (output.location / OFFSET_FILE).write_bytes(offset.serialize())


def start_feed(output: OutputDirectory) -> None:
    """Start the feed of a comment_relevance that was just created. A feed of an earlier table is reconciled."""
    if not output.flag_changes.exists():
        output.flag_changes.create()
        _write_offset(output, _open_log(output).build_offset(version=0, batch_number=0))


def restore_feed(output: OutputDirectory) -> None:
    """Reconcile a feed that is missing or has no valid offset, before the table changes any further."""
    if output.relevance.exists() and _open_log(output).read_offset() is None:
        record_changes(output)


def record_changes(output: OutputDirectory) -> FeedOffset:
    """Append the changes since the offset, and return the new offset. Call it before comment_relevance is vacuumed.

    If no commit has changed data, it runs no Spark job.
    """
    spark, feed, log = output.location.spark, output.flag_changes, _open_log(output)
    stored_offset, relations = log.read_offset(), {}
    if (pending := log.list_batches(stored_offset)) is None:
        last_cursor = feed.read().agg(F.max("cursor")).collect()[0][0]
        pending = log.plan_reconciliation(output.relevance.read_version(), last_cursor)
        relations["comments"] = output.relevance.read()
    if pending.batches:
        feed.create()
        query, files = build_changes_query(pending.batches)
        schema = ", ".join(f"{name} {output.relevance.column_types[name]}" for name in STATE_COLUMNS)
        for name, paths in files.items():
            uris = [(output.location / path).escaped_uri for path in paths]
            relations[name] = spark.read.schema(schema).parquet(*uris)
        feed.append(spark.sql(query, None, changes=feed.read(), **relations))
    if pending.offset != stored_offset:
        _write_offset(output, pending.offset)
    return pending.offset


def select_latest_changes(changes: DataFrame) -> DataFrame:
    return changes.sparkSession.sql(LATEST_CHANGES_QUERY, changes=changes).select(*changes.columns)


def clear_absent_ids(output: OutputDirectory) -> None:
    """Keep only the hash of each id that comment_relevance no longer has."""
    record_changes(output)
    changes = output.flag_changes.read()
    current_ids = output.relevance.read().select("comment_id", F.col("comment_id").alias("_current_id"))
    cleared = changes.join(current_ids, "comment_id", "left").withColumn("comment_id", F.col("_current_id"))
    output.flag_changes.overwrite(cleared.select(*changes.columns))


def expire_changes(output: OutputDirectory, retention_days: float) -> None:
    """Replace the changes older than `retention_days` by their result, as batch 0, which invalidates their cursors.

    The last of them stays, since a consumer that has missed nothing may hold its cursor.
    """
    changes, cursor = output.flag_changes.read(), F.col("cursor")
    is_expired = F.unix_millis("changed_at") <= (time.time() - retention_days * 86_400) * 1000
    first_cursor, kept_cursor = (
        changes.where(is_expired & ~cursor.startswith("00000000")).agg(F.min(cursor), F.max(cursor)).collect()[0]
    )
    if first_cursor == kept_cursor:
        return
    states = select_latest_changes(changes.where(cursor < kept_cursor)).where(F.col("verdict").isNotNull())
    states = states.drop("previous_verdict", "previous_safe_to_hide").withColumns(
        {
            "cursor": F.concat(F.lit(build_cursor_prefix(0, kept_cursor)), F.substring("comment_id_hash", 1, 16)),
            "change_type": F.lit("added"),
        }
    )
    output.flag_changes.overwrite(changes.where(cursor >= kept_cursor).unionByName(states, allowMissingColumns=True))
