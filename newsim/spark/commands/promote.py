"""Scoring with a candidate model beside the live one, promoting it, and rolling back."""

import logging
from functools import reduce

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.artifact.directory import ModelArtifact
from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.scoring.stored_settings import merge_threshold_settings
from newsim.spark.commands.flags import compute_stored_thresholds, reflag_saved_scores
from newsim.spark.commands.inputs import build_time_range_filter
from newsim.spark.commands.merge import stage_article_features
from newsim.spark.commands.update import complete_update, open_run, update_tables
from newsim.spark.incremental.chunks import ChunkScorer, split_into_chunks
from newsim.spark.incremental.classification import IS_STORED
from newsim.spark.incremental.dependencies import attach_dependencies, describe_threads
from newsim.spark.incremental.pending import fill_saved_scores, is_inference_required
from newsim.spark.inference.verdicts import build_verdict_columns
from newsim.spark.storage.journal import RunContext, RunSummary
from newsim.spark.storage.models import distribute_model, store_model

logger = logging.getLogger(__name__)


def _fetch_model(run: RunContext, name: str | None) -> ModelArtifact:
    if (artifact := run.output.resolve_model(name)) is None:
        raise InputError(f"{run.output.location} has no live model; run the scoring job first")
    return artifact


def _find_unscored_comments(run: RunContext, artifact: ModelArtifact, in_range: Column) -> tuple[DataFrame, DataFrame]:
    """Return the stored comments that have no valid score of `artifact` in model_scores, and their threads."""
    stored, articles = run.output.relevance.read(), run.output.features.read()
    context = stored if artifact.manifest.uses_context else None
    threads = describe_threads(articles.select("article_id"), articles.select("article_id", "article_hash"), context)
    threads = run.staging.materialize_dataframe(threads, "threads")
    rows = stored.where(in_range).select("comment_id", "article_id", "parent_id", "text", "created_on")
    rows = attach_dependencies(rows, threads, context, artifact.model_id).withColumns(
        {"score": F.lit(None).cast("double"), "looks_empty": F.lit(None).cast("boolean"), IS_STORED: F.lit(True)}
    )
    rows = fill_saved_scores(rows, run.output.model_scores.read(), artifact.model_id)
    return rows.where(is_inference_required()), threads


def score_with_candidate(spark: SparkSession, settings: Settings, model_name: str) -> RunSummary:
    """Score the stored comments with the model `model_name` into model_scores. The live flags do not change."""
    in_range = build_time_range_filter(spark, settings)
    with open_run(spark, settings, "candidate") as run:
        output, artifact = run.output, _fetch_model(run, model_name)
        if artifact.model_id == output.state.live_model_id:
            raise InputError(f"model {artifact.model_id} is already the live model; give another as --model")
        run.has_begun = True
        complete_update(run)
        store_model(artifact, output.models)
        output.model_scores.create()
        threshold_settings = merge_threshold_settings(output.state, settings.scoring)
        reflag_saved_scores(output, threshold_settings)

        pending, threads = _find_unscored_comments(run, artifact, in_range)
        chunks = split_into_chunks(run, pending)
        run.summary.metadata["model_id"] = artifact.model_id
        run.summary.counts["due"] += sum(chunk.inference_count for chunk in chunks)
        if chunks:
            model = distribute_model(spark.sparkContext, artifact)
            article_ids = reduce(DataFrame.union, [chunk.rows.select("article_id") for chunk in chunks])
            articles = output.features.read().join(article_ids.distinct(), "article_id", "left_semi")
            with run.summary.time_stage("articles"):
                features = stage_article_features(run, articles, articles.count(), model)
            flags = build_verdict_columns(compute_stored_thresholds(output, artifact.model_id, threshold_settings))
            scorer = ChunkScorer(run, chunks, features, threads, model)
            for chunk in chunks:
                scored = scorer.score_chunk(chunk)
                with run.summary.time_stage("merge"):
                    output.model_scores.upsert(scored.withColumns(flags), "model_id", "comment_id")
    return run.summary


def promote_model(spark: SparkSession, settings: Settings, model_name: str) -> RunSummary:
    """Make `model_name` the live model. Only the comments that it has not scored need inference."""
    with open_run(spark, settings, "promote") as run:
        artifact = _fetch_model(run, model_name)
        run.has_begun = True
        update_tables(run, {}, artifact, F.lit(True), settings.scoring)
    return run.summary


def roll_back_model(spark: SparkSession, settings: Settings) -> RunSummary:
    """Make the previous model live. After a rollback, finished or not, another one only completes it."""
    with open_run(spark, settings, "rollback") as run:
        state = run.output.state
        if not (state.previous_model_id or state.replaced_model_ids):
            raise InputError(f"{run.output.location} has had only one model, so there is none to roll back to")
        if not state.previous_model_id:
            logger.info(f"already rolled back to model {state.live_model_id}; use `newsim promote` for any other")
        artifact = _fetch_model(run, state.previous_model_id)
        run.has_begun = True
        update_tables(run, {}, artifact, F.lit(True), settings.scoring)
    return run.summary
