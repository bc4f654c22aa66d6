"""Moderators' decisions as training labels."""

import logging
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.features.documents import extract_own_words
from newsim.schema.verdicts import OFF_TOPIC
from newsim.spark.commands.corpus_sampling import collect_corpus
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.storage.output_directory import OutputDirectory
from newsim.spark.storage.override_log import read_decided_comments
from newsim.text.segmentation import Lexicon
from newsim.training.data.corpus import Corpus, Example
from newsim.training.recipes import Recipe

logger = logging.getLogger(__name__)


def read_decision_labels(spark: SparkSession, settings: Settings) -> DataFrame | None:
    """Return the current decisions in `settings.output` as labels, or None if it is not set or has none."""
    if "output" not in settings.model_fields_set:
        return None
    output = OutputDirectory(HadoopPath(spark, settings.output))
    if not output.relevance.exists():  # the first training may precede the first scoring run
        logger.warning(f"{output.location} holds no scored comments, so no decision is trained on")
        return None
    comments = read_decided_comments(output)
    names = [name for name in ("article_id", "comment_id", "parent_id", "text", "label") if name in comments.columns]
    decisions = comments.select(*names, F.when(~F.col("label"), OFF_TOPIC).alias("kind")).localCheckpoint()
    return None if decisions.isEmpty() else decisions


def collect_corpus_with_decisions(
    articles: DataFrame,
    comments: DataFrame,
    labels: DataFrame | None,
    decisions: DataFrame,
    lexicon: Lexicon,
    recipe: Recipe,
) -> Corpus:
    """Collect `decisions` like labels, and then move them to `Corpus.decisions`, which is never validated on."""
    known_labels = comments.select("parent_id").limit(0) if labels is None else labels
    if labels is not None:
        decisions = decisions.join(labels, ["article_id", "text"], "left_anti")
    keys = {(row.article_id, extract_own_words(row.text)) for row in decisions.select("article_id", "text").collect()}
    all_labels = decisions.unionByName(known_labels, allowMissingColumns=True)
    corpus = collect_corpus(articles, comments, all_labels, lexicon, recipe)
    examples_by_origin: dict[bool, dict[str, list[Example]]] = {False: {}, True: {}}
    for article_id, examples in corpus.labels.items():
        for example in examples:
            examples_by_origin[(article_id, example.comment.text) in keys].setdefault(article_id, []).append(example)
    decision_count = sum(map(len, examples_by_origin[True].values()))
    if labels is None:
        try:
            corpus.check_labels()
        except InputError:
            logger.info(f"the {decision_count:,} usable decisions of moderators are too few to train on")
            return replace(corpus, labels={})
    logger.info(f"training on {decision_count:,} decisions of moderators")
    return replace(corpus, labels=examples_by_origin[False], decisions=examples_by_origin[True])
