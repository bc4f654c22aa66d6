"""Removes comments and articles permanently."""

from collections.abc import Mapping, Sequence

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from newsim.config.settings import Settings
from newsim.spark.commands.update import complete_erasure, complete_update, open_run
from newsim.spark.sources.values import strip_zero_fraction
from newsim.spark.storage.deletion_log import hash_id
from newsim.spark.storage.journal import RunSummary
from newsim.spark.storage.output_directory import Operation


def erase_records(spark: SparkSession, settings: Settings, ids: Mapping[str, Sequence[str]]) -> RunSummary:
    """Erase `ids`, which is keyed by comment_id, author_id and article_id. An article takes its comments with it."""
    with open_run(spark, settings, "erase") as run:
        run.has_begun = True
        records = [
            {"kind": kind, "id": value.strip(), "erased": True, "run_id": run.summary.run_id}
            for kind, values in ids.items()
            for value in values
        ]
        identifier = F.when(F.col("kind") == "author_id", strip_zero_fraction(F.col("id"))).otherwise(F.col("id"))
        run.output.begin_operation(Operation.ERASE)
        run.output.deletions.append(run.output.deletions.build_rows(records).withColumn("id", hash_id(identifier)))
        complete_erasure(run)
        complete_update(run)  # rescores the comments whose context was erased
    return run.summary
