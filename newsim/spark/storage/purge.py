"""Removes from every table and version what `deletions` lists as erased. Repeating it is safe."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from newsim.schema import tables
from newsim.spark.storage.change_feed import record_changes
from newsim.spark.storage.deletion_log import DeletionLog, build_id_columns
from newsim.spark.storage.journal import RunContext
from newsim.spark.storage.migrations import FORMAT_1_HISTORY_PROPERTY
from newsim.spark.storage.output_directory import Operation
from newsim.spark.storage.override_log import list_queued_batches
from newsim.spark.storage.table import Table


def _select_erased_rows(rows: DataFrame, deletion_log: DeletionLog) -> DataFrame:
    kinds = [kind for kind in ("comment_id", "author_id", "article_id") if kind in rows.columns]
    for kind in kinds:
        rows = deletion_log.flag_erased(rows, kind, f"_has_erased_{kind}")
    return rows.where(F.greatest(F.lit(False), *(f"_has_erased_{kind}" for kind in kinds)))


def _delete_erased_rows(run: RunContext, table: Table, deletion_log: DeletionLog, key: str) -> int:
    if not table.exists():
        return 0
    ids = _select_erased_rows(table.read().select(key), deletion_log).select(key)
    ids = run.staging.materialize_dataframe(ids, f"erased_{key}_in_{table.name}")
    if row_count := ids.count():
        table.delete_keys(ids, key)
    return row_count


def _erase_comments(run: RunContext) -> DeletionLog:
    """Delete the comments that have an erased id, author or article. Return the log with their ids added."""
    output = run.output
    stored = output.relevance.read().select("comment_id", "author_id", "article_id")
    erased = _select_erased_rows(stored, DeletionLog(output)).select("comment_id", "article_id")
    erased = run.staging.materialize_dataframe(erased, "erased_comments")
    if row_count := erased.count():
        # Their own ids are logged too, since an old file may lack the author's column.
        entries = erased.select(*build_id_columns("comment_id"), F.lit(True).alias("erased"))
        output.deletions.append(entries.withColumn("run_id", F.lit(run.summary.run_id)).coalesce(1))
        if output.read_manifest(str(output.state.live_model_id)).uses_context:
            output.begin_operation(Operation.UPDATE)
        output.relevance.delete_keys(erased, "comment_id")
    run.summary.counts["removed"] += row_count
    return DeletionLog(output)


def _clear_erased_ids(run: RunContext, table: Table, deletion_log: DeletionLog, id_name: str, key: str) -> None:
    """Set the column `id_name` to null where it holds an erased comment's id. `key` identifies a row of `table`."""
    rows = deletion_log.flag_erased(table.read().where(F.col(id_name).isNotNull()), "comment_id", "_is_erased", id_name)
    rows = run.staging.materialize_dataframe(rows.where("_is_erased").drop(id_name), f"cleared_{table.name}")
    if not rows.isEmpty():
        table.upsert(rows, key)


def purge_erased(run: RunContext) -> None:
    """Complete an ERASE operation."""
    output = run.output
    deletion_log = _erase_comments(run)
    _clear_erased_ids(run, output.relevance, deletion_log, "parent_id", "comment_id")
    if output.relevance.exists():
        record_changes(output)
    _clear_erased_ids(run, output.flag_changes, deletion_log, "comment_id", "cursor")
    run.summary.counts["articles_removed"] += _delete_erased_rows(run, output.features, deletion_log, "article_id")
    for table in (output.model_scores, output.rejects, output.overrides):
        _delete_erased_rows(run, table, deletion_log, "comment_id")
    for table in (output.rejects, output.overrides):
        _delete_erased_rows(run, table, deletion_log, "article_id")
    if "author_id" in output.overrides.read().columns:  # the note on a deleted comment is erased with its author
        _delete_erased_rows(run, output.overrides, deletion_log, "author_id")
    for batch in list_queued_batches(output, tables.PARTIAL_FILE_SUFFIX):  # left by a killed writer
        batch.delete()

    # Old versions hold earlier edits as well, so all of them are deleted, whether or not a row was found.
    with run.summary.time_stage("vacuum"):
        for table in output.tables.values():
            has_format_1_history = table.properties.get(FORMAT_1_HISTORY_PROPERTY) == "true"
            holds_ids = table.name not in (tables.RUNS, tables.DELETIONS)
            if has_format_1_history or (holds_ids and table.exists()):
                table.vacuum(all_old_versions=True)
            if has_format_1_history:
                table.truncate_log({FORMAT_1_HISTORY_PROPERTY: "false"})
    output.finish_operation(Operation.ERASE)
