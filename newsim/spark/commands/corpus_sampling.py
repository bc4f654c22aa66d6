"""Deterministic sampling of a bounded training corpus, analysed on the executors and collected on the driver."""

import logging
from collections.abc import Iterable, Iterator

import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from newsim.features.documents import Article, Comment, analyse_article, analyse_comment, extract_own_words
from newsim.spark.incremental.dependencies import attach_parent_text, select_openings
from newsim.spark.runtime.session import count_task_slots
from newsim.text.segmentation import Lexicon, get_segmenter
from newsim.training.data.corpus import Corpus, Example
from newsim.training.recipes import Recipe

logger = logging.getLogger(__name__)

_MAX_BODY_CHARACTERS = 20_000


def _collect_analysed_articles(articles: DataFrame, lexicon: Lexicon) -> dict[str, Article]:
    def analyse_batches(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for batch in batches:
            analysed = [
                analyse_article(*texts, get_segmenter(lexicon)) for texts in zip(batch.title, batch.body, strict=True)
            ]
            yield batch.assign(
                title=[article.title for article in analysed],
                body=[article.body[:_MAX_BODY_CHARACTERS] for article in analysed],
                keywords=[list(article.keywords) for article in analysed],
            )

    rows = articles.select("article_id", "title", "body").repartition(count_task_slots(articles.sparkSession))
    collected = rows.mapInPandas(
        analyse_batches, "article_id string, title string, body string, keywords array<string>"
    ).collect()
    return {row.article_id: Article(row.title, row.body, tuple(row.keywords)) for row in sorted(collected)}


def _collect_analysed_comments(rows: DataFrame, lexicon: Lexicon) -> list[tuple[str, Comment, bool, str | None]]:
    """Return (article_id, comment, label, kind) in a deterministic order, without comments that cleaning empties."""

    def analyse_batches(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for batch in batches:
            analysed = [
                analyse_comment(text, get_segmenter(lexicon), parent_text)
                for text, parent_text in zip(batch.text, batch.parent_text, strict=True)
            ]
            yield batch.assign(
                text=[comment.text for comment in analysed],
                words=[list(comment.words) for comment in analysed],
                parent_text=[comment.parent for comment in analysed],
            )

    rows = rows.select(
        "article_id", F.xxhash64("text").alias("text_hash"), "text", "label", "kind", "parent_text"
    ).repartition(count_task_slots(rows.sparkSession))
    schema = (
        "article_id string, text_hash bigint, text string, label boolean, kind string, "
        "parent_text string, words array<string>"
    )
    collected = sorted(
        rows.mapInPandas(analyse_batches, schema).where(F.col("text") != "").collect(),
        key=lambda row: (*row[:4], row.parent_text),
    )
    return [
        (row.article_id, Comment(row.text, tuple(row.words), row.parent_text), row.label, row.kind) for row in collected
    ]


def _sample_round_robin(rows: DataFrame, max_row_count: int, seed: int) -> DataFrame:
    """Return at most `max_row_count` rows, sampled round-robin over the articles."""
    shuffle_key = F.xxhash64("article_id", "text", F.lit(seed))
    round_index = F.row_number().over(Window.partitionBy("article_id").orderBy(shuffle_key))
    return (
        rows.withColumn("round_index", round_index)
        .orderBy("round_index", shuffle_key)
        .limit(max_row_count)
        .drop("round_index")
    )


def _resolve_label_conflicts(labels: DataFrame) -> DataFrame:
    """Return one label per (article_id, text) by majority vote. Tied pairs are dropped."""
    votes = labels.groupBy("article_id", "text").agg(
        F.count_if("label").alias("positive_votes"),
        F.count_if(~F.col("label")).alias("negative_votes"),
        F.min(F.when(F.col("label"), F.col("kind"))).alias("positive_kind"),
        F.max(F.when(~F.col("label"), F.col("kind"))).alias("negative_kind"),
        F.min("parent_text").alias("parent_text"),
    )
    conflicts = votes.where("positive_votes > 0 AND negative_votes > 0")
    if conflict_count := conflicts.count():
        article_ids = [
            row.article_id for row in conflicts.select("article_id").distinct().orderBy("article_id").head(5)
        ]
        logger.info(
            f"{conflict_count:,} pairs have conflicting labels (articles "
            f"{', '.join(article_ids)}); using the majority label and dropping ties"
        )
    label = F.col("positive_votes") > F.col("negative_votes")
    kind = F.when(label, F.col("positive_kind")).otherwise(F.col("negative_kind"))
    return votes.where("positive_votes != negative_votes").select(
        "article_id", "text", label.alias("label"), kind.alias("kind"), "parent_text"
    )


def collect_corpus(
    articles: DataFrame, comments: DataFrame, labels: DataFrame | None, lexicon: Lexicon, recipe: Recipe
) -> Corpus:
    """Collect a corpus within the size limits of `recipe`. Labelled articles are sampled first."""
    comments = comments.select("comment_id", "article_id", "parent_id", "created_at", "text")
    posted = comments.withColumns({"label": F.lit(True), "kind": F.lit(None).cast("string")})
    labelled = posted.limit(0) if labels is None else _resolve_label_conflicts(attach_parent_text(labels, comments))
    if labels is not None and (orphan_count := labelled.join(articles, "article_id", "left_anti").count()):
        logger.info(f"{orphan_count:,} labels are skipped, because their article_id is not in the articles input")
    candidates = labelled.select("article_id", F.lit(0).alias("priority")).union(posted.select("article_id", F.lit(1)))
    prioritised_articles = (
        candidates.groupBy("article_id")
        .agg(F.min("priority").alias("priority"))
        .join(articles, "article_id", "left_semi")
    )
    sampled_ids = (
        prioritised_articles.orderBy("priority", F.xxhash64("article_id", F.lit(recipe.seed)))
        .limit(recipe.max_articles)
        .localCheckpoint()
    )

    sampled_comments = posted.join(sampled_ids, "article_id", "left_semi").localCheckpoint()

    def sample_comments(rows: DataFrame) -> list[tuple[str, Comment, bool, str | None]]:
        return _collect_analysed_comments(_sample_round_robin(rows, recipe.max_comments, recipe.seed), lexicon)

    corpus = Corpus(_collect_analysed_articles(articles.join(sampled_ids, "article_id", "left_semi"), lexicon), {}, {})
    distinct_comments = (
        attach_parent_text(sampled_comments, sampled_comments)
        .groupBy("article_id", "text", "label", "kind")
        .agg(F.min("parent_text").alias("parent_text"))
    )
    for article_id, comment in dict.fromkeys(row[:2] for row in sample_comments(distinct_comments)):
        corpus.comments.setdefault(article_id, []).append(comment)
    if recipe.context_model:
        for article_id, opening in sorted(select_openings(sampled_comments).collect()):
            corpus.openings[article_id] = list(map(extract_own_words, opening))
    labelled = labelled.join(sampled_ids, "article_id", "left_semi")
    for article_id, comment, label, kind in sample_comments(labelled) if labels is not None else []:
        corpus.labels.setdefault(article_id, []).append(Example(comment, label, kind))
    return corpus
