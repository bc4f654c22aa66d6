"""Keeps the stored verdicts in step with the thresholds and the moderators' decisions, without inference."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from newsim.config.scoring import ScoringSettings
from newsim.scoring.thresholds import Thresholds, select_thresholds
from newsim.spark.inference.verdicts import build_stored_verdict_columns, build_verdict_columns, is_misflagged
from newsim.spark.storage.calibrations import read_calibration
from newsim.spark.storage.journal import RunContext
from newsim.spark.storage.output_directory import OutputDirectory
from newsim.spark.storage.override_log import attach_overrides, list_queued_batches, log_queued_overrides


def compute_stored_thresholds(output: OutputDirectory, model_id: str, settings: dict[str, float]) -> Thresholds:
    return select_thresholds(read_calibration(output, model_id), ScoringSettings.model_validate(settings))


def reflag_comments(run: RunContext, model_id: str, thresholds: Thresholds) -> None:
    """Update the flags that differ under `thresholds`, in the rows of `model_id`."""
    is_affected = is_misflagged(thresholds) & (F.col("model_id") == model_id)
    if row_count := run.output.relevance.read().where(is_affected).count():
        flags = build_stored_verdict_columns(thresholds) | {"run_id": F.lit(run.summary.run_id)}
        run.output.relevance.update(is_affected, flags)
    run.summary.counts["reflagged"] += row_count


def reflag_saved_scores(output: OutputDirectory, settings: dict[str, float]) -> None:
    """Give `model_scores` the verdicts that `promote` would give under `settings`, which `compare` then predicts."""
    for (model_id,) in output.model_scores.read().select("model_id").distinct().collect():
        verdict = build_verdict_columns(compute_stored_thresholds(output, model_id, settings))["verdict"]
        is_affected = (F.col("model_id") == model_id) & (F.col("verdict") != verdict)
        if not output.model_scores.read().where(is_affected).isEmpty():
            output.model_scores.update(is_affected, {"verdict": verdict})


def _apply_logged_overrides(run: RunContext, ids: DataFrame) -> None:
    output = run.output
    rows = output.relevance.read().join(F.broadcast(ids), "comment_id", "left_semi")
    rows = attach_overrides(rows.withColumn("_stored_override", F.col("override")), output)
    rows = rows.where(~F.col("override").eqNullSafe(F.col("_stored_override")))
    rows = run.staging.materialize_dataframe(rows, "overrides")
    # A time range may have left rows of an earlier model, which has its own thresholds.
    for model_id, row_count in rows.groupBy("model_id").count().collect():
        flags = build_stored_verdict_columns(
            compute_stored_thresholds(output, model_id, output.state.threshold_settings)
        )
        model_rows = rows.where(F.col("model_id") == model_id)
        output.relevance.upsert(model_rows.withColumns(flags | {"run_id": F.lit(run.summary.run_id)}), "comment_id")
        run.summary.counts["reflagged"] += row_count


def apply_queued_overrides(run: RunContext) -> None:
    """Move the queued decisions to the table `overrides`, and apply them to comment_relevance."""
    if batches := list_queued_batches(run.output):
        _apply_logged_overrides(run, log_queued_overrides(run.output, batches, run.summary.run_id))
        for batch in batches:
            batch.delete()
