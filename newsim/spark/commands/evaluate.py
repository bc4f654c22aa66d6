"""Scoring of a labelled set with the scoring job's inference stages."""

import logging

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.artifact.directory import ModelArtifact
from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.schema.columns import ARTICLES, COMMENTS, LABELS
from newsim.spark.commands.inputs import open_input, read_current
from newsim.spark.incremental.dependencies import attach_parent_text, select_openings
from newsim.spark.inference.pairs import PAIR_KEY, score_pairs
from newsim.spark.runtime.session import compute_partition_count
from newsim.spark.sources.frames import FILE, OFFSET, ROW
from newsim.spark.sources.ingestion import ingest_source
from newsim.spark.storage.staging import Staging

logger = logging.getLogger(__name__)

_PREDICTION_COLUMNS = [
    "article_id",
    "text",
    "label",
    "kind",
    "origin",
    "score",
    "verdict",
    "is_relevant",
    "safe_to_hide",
]


def _select_context_comments(labels: DataFrame, comments: DataFrame | None) -> DataFrame:
    """Return the labels that have a `comment_id`, and the other rows of `comments`."""
    columns, keys = ["comment_id", "article_id", "created_at", "text"], ["article_id", "comment_id"]
    labelled = labels.where(F.col("comment_id").isNotNull()).select(*columns).dropDuplicates(keys)
    if comments is None:
        return labelled
    others = comments.join(labels, "article_id", "left_semi").join(labelled, keys, "left_anti")
    return labelled.unionByName(others.select(*columns))


def predict_labels(
    spark: SparkSession, settings: Settings, artifact: ModelArtifact, stored_comments: DataFrame | None = None
) -> pd.DataFrame:
    """Return one prediction per label, in input order. The score is null if the row is rejected or has no article.

    The context comes from `stored_comments` or else from `settings.comments`, and from labels with a `comment_id`.
    """
    articles = read_current(open_input(spark, settings, ARTICLES), settings)
    validated_input = ingest_source(open_input(spark, settings, LABELS), Staging(), settings.input, articles)
    comments = stored_comments
    if comments is None and settings.comments and artifact.manifest.uses_context:
        comments = read_current(open_input(spark, settings, COMMENTS), settings, articles)
    context = _select_context_comments(validated_input.valid_rows, comments)
    labels = validated_input.rows
    if stored_comments is not None:
        stored_parents = stored_comments.select(
            "article_id", "comment_id", F.col("parent_id").alias("stored_parent_id")
        )
        labels = labels.join(stored_parents, ["article_id", "comment_id"], "left")
        labels = labels.withColumn("parent_id", F.coalesce("parent_id", "stored_parent_id"))
    labels = attach_parent_text(labels, context).fillna({"parent_text": ""}).localCheckpoint()
    scored_pairs = score_pairs(
        labels,
        articles.join(select_openings(context), "article_id", "left"),
        artifact,
        settings.scoring,
        compute_partition_count(spark, validated_input.row_count),
    )
    rows = labels.join(scored_pairs, PAIR_KEY, "left").orderBy(FILE, OFFSET, ROW).select(*_PREDICTION_COLUMNS).collect()
    predictions = pd.DataFrame(rows, columns=_PREDICTION_COLUMNS, dtype=object)
    unscored_count = int(predictions.score.isna().sum())
    if unscored_count == len(predictions):
        raise InputError("no label's article_id is in the articles input; check --articles and --labels")
    if unscored_count:
        logger.info(
            f"{unscored_count:,} labels are excluded from the metrics: "
            f"{validated_input.rejected_count:,} rejected, the others have no matching article"
        )
    return predictions
