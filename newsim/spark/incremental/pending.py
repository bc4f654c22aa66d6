"""Which comments are pending: those that changed, and the stored ones whose `dependency_hash` no longer holds."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from newsim.artifact.directory import ModelArtifact
from newsim.features.documents import TEXT_VERSION
from newsim.schema.tables import IS_CHANNEL_INHERITED
from newsim.schema.verdicts import OFF_TOPIC, RELEVANT
from newsim.scoring.thresholds import Thresholds
from newsim.spark.incremental.changes import Changes, broadcast_if_small
from newsim.spark.incremental.channels import ARTICLE_CHANNEL, build_channel_columns, is_channel_stale
from newsim.spark.incremental.classification import IS_STORED, SCORE_COLUMNS, STORED_ARTICLE_ID
from newsim.spark.incremental.dependencies import attach_dependencies, compute_article_hash, describe_threads
from newsim.spark.inference.verdicts import is_misflagged
from newsim.spark.storage.journal import RunContext

# A pending row that is neither of these only takes its article's new channel.
IS_FROM_INPUT, IS_RESCORED = "_is_from_input", "_is_rescored"
_CONTEXT_COLUMNS = ("comment_id", "article_id", "created_at", "text")
# Each id in a filter costs calls to the JVM.
_MAX_FILTER_IDS = 5_000


def is_outdated(model_id: str) -> Column:
    return (F.col("model_id") != model_id) | (F.col("text_version") != TEXT_VERSION)


def is_inference_required() -> Column:
    return F.col("article_hash").isNotNull() & F.col("score").isNull()


@dataclass(frozen=True)
class TableStatistics:
    """Counts of the stored comments, before this run changes any. The last three count rows of this run's model."""

    stored_count: int = 0
    hidden_count: int = 0
    outdated_count: int = 0
    other_model_count: int = 0
    misflagged_count: int = 0
    judged_count: int = 0
    off_topic_count: int = 0


def compute_table_statistics(stored: DataFrame, model_id: str, thresholds: Thresholds) -> TableStatistics:
    """Count the rows of `stored` that are outdated for `model_id` or whose flags differ under `thresholds`."""
    has_model = F.col("model_id") == model_id
    conditions = [
        F.lit(True),
        F.col("safe_to_hide"),
        is_outdated(model_id),
        ~has_model,
        has_model & is_misflagged(thresholds),
        has_model & F.col("verdict").isin(RELEVANT, OFF_TOPIC),
        has_model & (F.col("verdict") == OFF_TOPIC),
    ]
    return TableStatistics(*stored.agg(*map(F.count_if, conditions)).collect()[0])


def _build_thread_filter(article_ids: DataFrame) -> Column:
    """Return a condition that holds at least for `article_ids`. Unlike a join, it lets a scan skip row groups."""
    ids = [row.article_id for row in article_ids.take(_MAX_FILTER_IDS + 1)]
    return F.col("article_id").isin(ids) if len(ids) <= _MAX_FILTER_IDS else F.lit(True)


def _select_stale_rows(
    unaffected: DataFrame, threads: DataFrame, edited_parents: DataFrame | None, model_id: str, checks_replies: bool
) -> DataFrame:
    """Return the rows that may be stale, judging by narrow columns. It shuffles nothing."""
    hashes = F.struct("article_hash", "opening_hash")
    current = threads.select("article_id", ARTICLE_CHANNEL, hashes.alias("_current_hashes"))
    rows = unaffected.join(current, "article_id", "inner")
    is_stale = is_outdated(model_id) | ~hashes.eqNullSafe(F.col("_current_hashes")) | is_channel_stale()
    if checks_replies:
        is_stale |= F.col("parent_id").isNotNull()
    elif edited_parents is not None:
        rows = rows.join(edited_parents, F.col("parent_id") == F.col("_edited_id"), "left")
        is_stale |= F.col("_edited_id").isNotNull()
    return rows.where(is_stale).drop(ARTICLE_CHANNEL, "_current_hashes", "_edited_id")


def find_pending_comments(
    run: RunContext,
    articles: Changes,
    comments: Changes,
    artifact: ModelArtifact | None,
    checks_all_threads: bool,
    in_range: Column,
) -> tuple[DataFrame, DataFrame]:
    """Return the whole rows to write, and their threads as `describe_threads` gives them.

    Only the threads that `articles` and `comments` affect are examined, unless `checks_all_threads`.
    """
    model_id, uses_context = (artifact.model_id, artifact.manifest.uses_context) if artifact else ("", False)
    stored, changed = run.output.relevance.read(), comments.changed_rows.drop(STORED_ARTICLE_ID)
    affected_ids = comments.select_affected_ids()

    def hint(ids: DataFrame) -> DataFrame:
        id_count = 2 * comments.affected_count + articles.affected_count
        return ids if checks_all_threads else broadcast_if_small(ids, id_count)

    article_ids = changed.select("article_id").union(articles.select_affected_ids().select("article_id"))
    if checks_all_threads:
        article_ids = article_ids.union(stored.select("article_id"))
    elif uses_context:
        article_ids = article_ids.union(affected_ids.select(STORED_ARTICLE_ID).dropna())
    article_ids = article_ids.distinct()
    reads_stored = run.output.relevance.exists() and (checks_all_threads or uses_context or articles.affected_count)
    if reads_stored and not checks_all_threads:
        stored = stored.where(_build_thread_filter(article_ids))
    unaffected = comments.select_unaffected_rows(stored)
    current_articles = (
        articles.select_unaffected_rows(run.output.features.read())
        .select("article_id", "article_hash", F.col("channel").alias(ARTICLE_CHANNEL))
        .union(articles.changed_rows.select("article_id", compute_article_hash(), "channel"))
    )
    context = thread_comments = None
    if uses_context:
        context = unaffected.select(*_CONTEXT_COLUMNS).union(changed.select(*_CONTEXT_COLUMNS))
        thread_comments = context if checks_all_threads else context.join(hint(article_ids), "article_id", "left_semi")
    threads = run.staging.materialize_dataframe(
        describe_threads(article_ids, current_articles, thread_comments), "threads"
    )
    thread_hashes = hint(threads.drop("opening"))

    rows = changed.withColumns({IS_FROM_INPUT: F.lit(True), IS_CHANNEL_INHERITED: F.lit(False)})
    if reads_stored:
        edited_parents = hint(affected_ids.select(F.col("comment_id").alias("_edited_id"))) if uses_context else None
        checks_replies = uses_context and checks_all_threads
        stale = _select_stale_rows(unaffected, thread_hashes, edited_parents, model_id, checks_replies)
        # A time range defers only a change of model. An edited or late article is always acted on.
        stale = stale.where(in_range | (F.col("model_id") == model_id))
        flags = {IS_FROM_INPUT: F.lit(False), IS_STORED: F.lit(True), "_is_outdated": is_outdated(model_id)}
        rows = rows.unionByName(stale.withColumns(flags), allowMissingColumns=True)
        if uses_context:  # the lookup of parents reads the rows twice
            rows = run.staging.materialize_dataframe(rows, "suspects")
    else:
        rows = rows.withColumn("_is_outdated", F.lit(False))

    rows = rows.withColumn("_stored_hash", F.col("dependency_hash"))
    rows = attach_dependencies(rows, thread_hashes, context, model_id)
    is_score_valid = F.col("dependency_hash").eqNullSafe(F.col("_stored_hash"))
    rows = rows.withColumn(IS_RESCORED, F.col("_is_outdated") | ~is_score_valid)
    rows = rows.where(F.col(IS_FROM_INPUT) | F.col(IS_RESCORED) | is_channel_stale())
    scores = {name: F.when(is_score_valid, F.col(name)) for name in SCORE_COLUMNS}
    rows = rows.withColumns(scores | build_channel_columns())
    return rows.drop("_stored_hash", "_is_outdated", ARTICLE_CHANNEL), threads


def fill_scores(rows: DataFrame, scores: DataFrame, keys: list[str]) -> DataFrame:
    """Fill `score` and `looks_empty` of `rows` from `scores`, where they are null."""
    new_names = {"score": "_new_score", "looks_empty": "_new_looks_empty"}
    joined = rows.join(scores.select(*keys, *new_names).withColumnsRenamed(new_names), keys, "left")
    filled = joined.withColumns({name: F.coalesce(name, new_name) for name, new_name in new_names.items()})
    return filled.drop(*new_names.values())


def fill_saved_scores(rows: DataFrame, saved_scores: DataFrame, model_id: str) -> DataFrame:
    return fill_scores(rows, saved_scores.where(F.col("model_id") == model_id), ["comment_id", "dependency_hash"])
