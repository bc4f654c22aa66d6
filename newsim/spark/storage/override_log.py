"""The table `overrides`: every decision of a moderator, from which `comment_relevance.override` follows."""

import json
from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.schema.overrides import DECISION_KEY, Decision, serialize_overrides
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.sources.frames import scope_id
from newsim.spark.storage.deletion_log import DeletionLog
from newsim.spark.storage.output_directory import OutputDirectory, write_atomically


def _join_latest_decisions(rows: DataFrame, decisions: DataFrame) -> DataFrame:
    latest = F.max(F.struct("decided_at", "override"))["override"].alias("override")
    return (
        rows.drop("override")
        .withColumn("text_hash", F.sha2("text", 256))
        .join(decisions.groupBy(*DECISION_KEY).agg(latest), list(DECISION_KEY), "left")
        .drop("text_hash")
    )


def attach_overrides(rows: DataFrame, output: OutputDirectory) -> DataFrame:
    """Set `override` to the latest decision on each row's current text under its current article."""
    return _join_latest_decisions(rows, output.overrides.read())


def enqueue_overrides_with_spark(
    spark: SparkSession, output_directory: str, decisions: Mapping[str, Decision]
) -> set[str]:
    """Queue the `decisions` whose comment_id is stored, on any file system that Spark reaches. Return those ids."""
    (output := OutputDirectory(HadoopPath(spark, output_directory))).check_scored()
    ids = output.overrides.build_rows([{"comment_id": comment_id} for comment_id in decisions]).select("comment_id")
    stored = output.relevance.read().join(F.broadcast(ids), "comment_id", "left_semi")
    comments = [row.asDict() for row in stored.select("comment_id", "article_id", "author_id", "text").collect()]
    if comments:
        name, content = serialize_overrides(decisions, comments)
        write_atomically(output.override_queue / name, content)
    return {comment["comment_id"] for comment in comments}


def list_queued_batches(output: OutputDirectory, suffix: str = ".json") -> list[HadoopPath]:
    return [entry.path for entry in output.override_queue.list_children() if entry.path.name.endswith(suffix)]


def _read_batches(output: OutputDirectory, batches: list[HadoopPath]) -> DataFrame:
    queued = output.overrides.build_rows([record for batch in batches for record in json.loads(batch.read_bytes())])
    if output.state.has_article_scoped_ids:  # a decision may have been queued before the ids were scoped
        return queued.withColumn("comment_id", scope_id(F.col("article_id"), F.col("comment_id")))
    return queued


def log_queued_overrides(output: OutputDirectory, batches: list[HadoopPath], run_id: str) -> DataFrame:
    """Append the decisions in `batches` that the table lacks, less the erased ones, and return their ids."""
    queued, deletion_log = _read_batches(output, batches), DeletionLog(output)
    entries = queued.withColumn("run_id", F.lit(run_id))
    for kind in ("comment_id", "author_id", "article_id"):
        entries = deletion_log.flag_erased(entries, kind, "_is_erased").where(~F.col("_is_erased"))
    logged = output.overrides.read()
    if not set(queued.columns) <= set(logged.columns):  # an earlier release created the table
        output.overrides.overwrite(logged.unionByName(queued.limit(0), allowMissingColumns=True))
    output.overrides.append(
        entries.join(output.overrides.read(), ["comment_id", "decided_at"], "left_anti").coalesce(1)
    )
    return queued.select("comment_id")


def read_decided_comments(output: OutputDirectory) -> DataFrame:
    """Return the stored comments that have a decision, queued or applied, with that decision as `label`."""
    queued = _read_batches(output, list_queued_batches(output))
    decisions = queued.unionByName(output.overrides.read(), allowMissingColumns=True)
    comments = output.relevance.read().join(F.broadcast(decisions.select("comment_id")), "comment_id", "left_semi")
    return _join_latest_decisions(comments, decisions).withColumnRenamed("override", "label").dropna(subset="label")
