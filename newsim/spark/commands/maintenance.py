"""Compaction and vacuum."""

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from newsim.config.settings import Settings
from newsim.spark.commands.update import complete_update, open_run
from newsim.spark.storage.change_feed import expire_changes, record_changes
from newsim.spark.storage.journal import RunSummary


def compact_tables(spark: SparkSession, settings: Settings, retention_hours: int | None) -> RunSummary:
    """Merge small files, and delete the files of versions older than `retention_hours`.

    The tables keep a `retention_hours` above 0 for later calls with None.
    """
    with open_run(spark, settings, "compact") as run:
        output, live_model_id = run.output, run.output.state.live_model_id
        run.has_begun = True
        complete_update(run)
        other_model_rows = output.relevance.read().where(F.col("model_id") != live_model_id)
        if output.model_scores.exists() and other_model_rows.isEmpty():
            output.model_scores.delete(F.col("model_id") == F.lit(live_model_id))
        record_changes(output)
        expire_changes(output, settings.changes.retention_days)
        for table in filter(lambda table: table.exists(), output.tables.values()):
            if retention_hours:
                table.set_retention(retention_hours)
            with run.summary.time_stage("compact"):
                table.compact()
            with run.summary.time_stage("vacuum"):
                table.vacuum(all_old_versions=retention_hours == 0)
    return run.summary
