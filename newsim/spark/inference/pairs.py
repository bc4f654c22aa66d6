"""Scoring of pairs outside the output tables: a labelled set, or a user's DataFrame."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote

from newsim.artifact.directory import ModelArtifact
from newsim.config.scoring import ScoringSettings
from newsim.scoring.thresholds import select_thresholds
from newsim.spark.inference.article_features import extract_article_features
from newsim.spark.inference.connect import upload_model
from newsim.spark.inference.scoring import score_comments
from newsim.spark.inference.verdicts import build_verdict_columns
from newsim.spark.storage.models import distribute_model
from newsim.spark.storage.staging import Staging

PAIR_KEY = ["article_id", "text", "parent_text"]


def score_pairs(
    pairs: DataFrame, articles: DataFrame, artifact: ModelArtifact, settings: ScoringSettings, partition_count: int
) -> DataFrame:
    """Return one row for each distinct PAIR_KEY of `pairs`, with its score and verdict columns.

    The context is optional: the column `parent_text` of `pairs`, and `opening` of `articles`.
    """
    spark = pairs.sparkSession
    model = upload_model(spark, artifact) if is_remote() else distribute_model(spark.sparkContext, artifact)
    pair_hash = F.sha2(F.to_json(F.struct(*PAIR_KEY)), 256)
    if "parent_text" not in pairs.columns:
        pairs = pairs.withColumn("parent_text", F.lit(""))
    distinct_pairs = (
        pairs.where(F.col("text").isNotNull()).select(*PAIR_KEY).distinct().withColumn("comment_id", pair_hash)
    )
    # These DataFrames are read more than once; localCheckpoint keeps the model from running again.
    distinct_pairs = distinct_pairs.localCheckpoint()
    features = extract_article_features(
        articles.join(distinct_pairs, "article_id", "left_semi"), model, partition_count
    ).localCheckpoint()
    if "opening" in articles.columns:
        features = features.join(articles.select("article_id", "opening"), "article_id", "inner")
    comments = distinct_pairs.join(features, "article_id", "left_semi")
    scores = score_comments(comments, features, model, settings, partition_count, Staging()).localCheckpoint()
    verdict_columns = build_verdict_columns(select_thresholds(artifact.manifest.calibration, settings))
    return (
        distinct_pairs.join(scores, "comment_id", "left")
        .withColumns(verdict_columns)
        .select(*PAIR_KEY, "score", *verdict_columns)
    )
