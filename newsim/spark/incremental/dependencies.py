"""What a comment's score depends on: its text, its article, its parent, the opening of its thread, and the model."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from newsim.context.features import OPENING_SIZE
from newsim.features.documents import TEXT_VERSION


def build_thread_order() -> list[Column]:
    """Return the sort keys of a thread: `created_at`, then the number that ends `comment_id`, then `comment_id`.

    The order does not depend on arrival, so every history of runs selects the same opening.
    """
    digits = F.regexp_extract("comment_id", "(?<![0-9])[0-9]{1,38}$", 0)
    id_number = F.when(digits != "", digits.cast("decimal(38,0)"))
    return [F.col("created_at").asc_nulls_last(), id_number.asc_nulls_last(), F.col("comment_id").asc()]


def select_opening_comments(comments: DataFrame) -> DataFrame:
    """Return the first OPENING_SIZE rows of each article in `comments`, with their `opening_index` from 1."""
    # Spark applies this limit before the shuffle too, so a long thread is never held by one task.
    index = F.row_number().over(Window.partitionBy("article_id").orderBy(*build_thread_order()))
    return comments.withColumn("opening_index", index).where(F.col("opening_index") <= OPENING_SIZE)


def select_openings(comments: DataFrame) -> DataFrame:
    """Return `article_id` and `opening`, the texts of the article's first OPENING_SIZE comments in thread order.

    `comments` has `comment_id`, `article_id`, `created_at` and `text`, with one row for each current comment.
    """
    opening_comments = select_opening_comments(comments.select("comment_id", "article_id", "created_at", "text"))
    indexed_texts = F.array_sort(F.collect_list(F.struct("opening_index", "text")))
    return opening_comments.groupBy("article_id").agg(indexed_texts["text"].alias("opening"))


def attach_parent_text(rows: DataFrame, comments: DataFrame) -> DataFrame:
    """Add `parent_text` to `rows`, which have `comment_id`, `article_id` and `parent_id`.

    `comments` has `comment_id`, `article_id` and `text`, with one row for each current comment. `parent_text` is
    null if the parent is missing from `comments`, belongs to another article, or is the comment itself.
    """
    keys = ["article_id", "parent_id"]
    parents = comments.select("article_id", F.col("comment_id").alias("parent_id"), F.col("text").alias("parent_text"))
    # The semi-join lets a few rows be broadcast, where the outer join alone would shuffle all of `comments`.
    parents = parents.join(rows.select(*keys).where(F.col("parent_id").isNotNull()), keys, "left_semi")
    parent_text = F.when(~F.col("parent_id").eqNullSafe(F.col("comment_id")), F.col("parent_text"))
    return rows.join(parents, keys, "left").withColumn("parent_text", parent_text)


def compute_article_hash() -> Column:
    return F.xxhash64(F.coalesce("title", F.lit("")), F.coalesce("body", F.lit("")))


def build_hash_columns(parent_text: Column | None = None) -> dict[str, Column]:
    """Return `dependency_hash`, of everything that a score depends on, and `pair_hash`, of the text and its article.

    A stored score is valid exactly as long as its `dependency_hash` is. Both are null while the article is missing.
    xxhash64 skips nulls, so context that is null leaves the hash as it is for a model that uses none.
    """
    has_article = F.col("article_hash").isNotNull()
    dependencies = ["model_id", "text_version", "article_id", "article_hash", "opening_hash", "text"]
    dependency_hash = F.xxhash64(*dependencies, *([] if parent_text is None else [parent_text]))
    return {
        "dependency_hash": F.when(has_article, dependency_hash),
        "pair_hash": F.when(has_article, F.xxhash64("article_hash", "text")),
    }


def describe_threads(article_ids: DataFrame, articles: DataFrame, comments: DataFrame | None) -> DataFrame:
    """Return `article_id`, `article_hash`, `opening` and `opening_hash` for each of the distinct `article_ids`.

    `articles` has `article_id`, the current `article_hash`, and any other columns to return. `comments` has the
    current comments of these articles, or is None for a model that uses no context. The other columns are null for a
    missing article.
    """
    hashes = articles.join(article_ids, "article_id", "left_semi")
    if comments is None:
        threads = hashes.withColumn("opening", F.lit(None).cast("array<string>"))
    else:
        threads = hashes.join(select_openings(comments), "article_id", "left")
    threads = threads.withColumn("opening_hash", F.when(F.col("opening").isNotNull(), F.xxhash64("opening")))
    return article_ids.join(threads, "article_id", "left")


def attach_dependencies(rows: DataFrame, threads: DataFrame, comments: DataFrame | None, model_id: str) -> DataFrame:
    """Set the model, the text version and the hashes of `rows` to their current values, and add `parent_text`.

    `threads` is the result of `describe_threads`, whose other columns are added too, and `comments` is as there.
    """
    # Parents are attached first: after a join, Spark overestimates `rows` and would not broadcast their parent ids.
    rows = rows if comments is None else attach_parent_text(rows, comments)
    rows = rows.drop("article_hash", "opening_hash").join(threads.drop("opening"), "article_id", "left")
    rows = rows.withColumns({"model_id": F.lit(model_id), "text_version": F.lit(TEXT_VERSION)})
    return rows.withColumns(build_hash_columns(None if comments is None else F.col("parent_text")))
