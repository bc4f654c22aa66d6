"""The training job: text analysis on the executors, then training on the driver or on one executor's GPU."""

import logging
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from newsim.artifact.directory import ModelArtifact
from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.features.storage import load_lexicon
from newsim.schema.columns import ARTICLES, COMMENTS, LABELS
from newsim.spark.commands.corpus_sampling import collect_corpus
from newsim.spark.commands.decision_labels import collect_corpus_with_decisions, read_decision_labels
from newsim.spark.commands.inputs import open_input, read_current
from newsim.spark.incremental.versions import select_current_versions
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.runtime.jars import get_cache_directory
from newsim.spark.sources.ingestion import ingest_source
from newsim.spark.storage.models import (
    check_replaceable,
    create_scratch_directory,
    distribute_code,
    fetch_model,
    publish_model,
)
from newsim.spark.storage.staging import Staging
from newsim.text.segmentation import Lexicon
from newsim.training.initial_recipe import choose_initial_recipe
from newsim.training.recipes import resolve_recipe

logger = logging.getLogger(__name__)


def _read_word_list(spark: SparkSession, path: str | None) -> str:
    if path is None:
        return ""
    if not (file := HadoopPath(spark, path)).exists():
        raise InputError(f"the word list {file} does not exist; check the path")
    try:
        return file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"the word list {file} is not UTF-8; save it as UTF-8") from error


def _train_from_dataframes(
    settings: Settings,
    recipe_name: str,
    articles: DataFrame,
    comments: DataFrame,
    labels: DataFrame | None,
    decisions: DataFrame | None = None,
) -> ModelArtifact:
    spark = articles.sparkSession
    recipe = resolve_recipe(recipe_name, settings.training)
    base_model = fetch_model(HadoopPath(spark, settings.from_model)) if settings.from_model else None
    if base_model and (settings.dictionary or settings.stop_words):
        raise InputError(
            "dictionary and stop_words cannot be set with --from-model, which reuses that model's word lists"
        )
    lexicon = (
        load_lexicon(base_model)
        if base_model
        else Lexicon.from_user_word_lists(
            _read_word_list(spark, settings.dictionary), _read_word_list(spark, settings.stop_words)
        )
    )
    distribute_code(spark.sparkContext)
    if decisions is None:
        corpus = collect_corpus(articles, comments, labels, lexicon, recipe)
    else:
        corpus = collect_corpus_with_decisions(articles, comments, labels, decisions, lexicon, recipe)
    if labels is not None:
        corpus.check_labels()
    elif not corpus.comments:
        raise InputError(
            "the training corpus is empty: no non-empty comment matches an article; check the article_id columns"
        )

    # Imported late, because they import torch.
    from newsim.spark.commands.executor_training import is_executor_gpu_needed, train_on_executor
    from newsim.training.trainer import TrainingTask, train

    checkpoint_directory = Path(get_cache_directory(), "checkpoints")
    task = TrainingTask(recipe_name, recipe, lexicon, settings.scoring.device, checkpoint_directory, base_model)
    if is_executor_gpu_needed(spark.sparkContext, task.device):
        return train_on_executor(spark.sparkContext, corpus, task)
    return train(corpus, task, create_scratch_directory(spark.sparkContext))


def train_initial_model(settings: Settings, articles: DataFrame, comments: DataFrame) -> ModelArtifact:
    """Train a model without labels, for an output directory that has no model."""
    current_comments = select_current_versions(comments, COMMENTS.key)
    recipe_name = choose_initial_recipe(comment_count := current_comments.count())
    logger.info(f"training the recipe `{recipe_name}` without labels, which suits {comment_count:,} comments")
    current_articles = select_current_versions(articles, ARTICLES.key)
    return _train_from_dataframes(settings, recipe_name, current_articles, current_comments, None)


def train_model(spark: SparkSession, settings: Settings, model_directory: str) -> ModelArtifact:
    """Train a model on the inputs in `settings` and publish it to `model_directory`."""
    target_path = HadoopPath(spark, model_directory)
    check_replaceable(target_path)
    articles, comments = (open_input(spark, settings, record) for record in (ARTICLES, COMMENTS))
    labels = (
        ingest_source(open_input(spark, settings, LABELS), Staging(), settings.input).valid_rows
        if settings.labels
        else None
    )
    current_articles = read_current(articles, settings)
    current_comments = read_current(comments, settings, current_articles)
    decisions = read_decision_labels(spark, settings)
    artifact = _train_from_dataframes(settings, settings.recipe, current_articles, current_comments, labels, decisions)
    publish_model(artifact, target_path)
    logger.info(f"published model {artifact.model_id} to {target_path}")
    return artifact
