"""Applies the moderators' decisions that are in the queue."""

from pyspark.sql import SparkSession

from newsim.config.settings import Settings
from newsim.spark.commands.update import complete_update, open_run
from newsim.spark.storage.journal import RunSummary


def apply_overrides(spark: SparkSession, settings: Settings) -> RunSummary:
    """Every run ends by applying the queue, so this one has only to make sure that the thresholds are uniform."""
    with open_run(spark, settings, "override") as run:
        run.has_begun = True
        complete_update(run)
    return run.summary
