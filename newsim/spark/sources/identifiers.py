"""Ids for exports that lack them: an article's from its URL or title, and a comment's from its content."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from newsim.schema import reject_reasons
from newsim.spark.sources.frames import ABSENT, FILE, HINT, OFFSET, PARENT_ROW, ROW
from newsim.spark.sources.validation import REASON
from newsim.spark.sources.values import trim_to_null

# The HINT of a comment whose URL or title matches no article.
UNKNOWN_ARTICLE = "unknown_article"


def _is_absent(name: str) -> Column:
    return F.array_contains(F.split(ABSENT, ","), name)


def _remove_absent(name: str) -> Column:
    return F.array_join(F.array_remove(F.split(ABSENT, ","), name), ",")


def derive_comment_ids(rows: DataFrame) -> DataFrame:
    """Give each comment without an id a hash of its article, author, time, text and occurrence within its file.

    The occurrence keeps equal comments apart. The file's name is left out, so that overlapping exports agree.
    """
    content = F.struct("article_id", "author_id", F.col("created_at").cast("string").alias("created_at"), "text")
    hashed = rows.withColumn("_digest", F.sha2(F.to_json(content), 256))
    occurrence = F.row_number().over(Window.partitionBy(FILE, "_digest").orderBy(OFFSET, ROW))
    derived_id = F.substring(F.sha2(F.concat_ws(":", "_digest", occurrence.cast("string")), 256), 1, 32)
    needs_id = _is_absent("comment_id") & F.col(REASON).isNull()
    rows = hashed.withColumns(
        {
            "comment_id": F.when(needs_id, derived_id).otherwise(F.col("comment_id")),
            ABSENT: _remove_absent("comment_id"),
        }
    ).drop("_digest")
    if rows.where(F.col(PARENT_ROW).isNotNull()).isEmpty():
        return rows
    parents = rows.select(FILE, OFFSET, F.col(ROW).alias(PARENT_ROW), F.col("comment_id").alias("_parent_id"))
    joined = rows.join(parents, [FILE, OFFSET, PARENT_ROW], "left")
    return joined.withColumn("parent_id", F.coalesce("parent_id", "_parent_id")).select(*rows.columns)


def _normalize_reference(text: Column) -> Column:
    """Ignore whitespace, and a URL's scheme and trailing slash."""
    return F.regexp_replace(trim_to_null(text), r"^https?://|[\s\u00a0\u3000]+|/$", "")


def resolve_article_ids(rows: DataFrame, articles: DataFrame) -> DataFrame:
    """Look up the article of each comment that names it by URL or title. An unknown one keeps the URL or title."""
    joined = rows
    for name in ("url", "title"):
        reference = F.col(name) if name in articles.columns else F.lit(None).cast("string")
        candidates = articles.groupBy(_normalize_reference(reference).alias(f"_{name}")).agg(
            F.collect_set("article_id").alias(f"_ids_by_{name}")
        )
        joined = joined.join(candidates, _normalize_reference(F.col(f"article_{name}")) == F.col(f"_{name}"), "left")
    candidate_ids = F.when(_is_absent("article_id"), F.coalesce("_ids_by_url", "_ids_by_title"))
    is_unknown = _is_absent("article_id") & candidate_ids.isNull() & F.col(REASON).isNull()
    return joined.withColumns(
        {
            "article_id": F.when(F.size(candidate_ids) == 1, candidate_ids[0]).otherwise(F.col("article_id")),
            REASON: F.coalesce(REASON, F.when(F.size(candidate_ids) > 1, reject_reasons.AMBIGUOUS_ARTICLE)),
            HINT: F.coalesce(HINT, F.when(is_unknown, UNKNOWN_ARTICLE)),
            ABSENT: _remove_absent("article_id"),
        }
    ).select(*rows.columns)
