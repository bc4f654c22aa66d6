"""Tells a comment that moved to another article from another comment that has the same id, as floor numbers do."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from newsim.spark.incremental.versions import IS_REPLAY, SEQUENCE, STORED, VersionWindow

_IDENTITY_COLUMNS = ("article_id", "text", "created_at", "author_id", "updated_at")


def _are_different_comments(first: Column, second: Column, is_same_file: Column) -> Column:
    """Compare two structs of _IDENTITY_COLUMNS. Without evidence of a move, they count as different comments."""

    def differ(name: str) -> Column:
        return F.coalesce(first[name] != second[name], F.lit(False))

    def match(name: str) -> Column:
        return F.coalesce(first[name] == second[name], F.lit(False))

    is_move = differ("updated_at") | (match("created_at") & match("author_id")) | (match("text") & ~is_same_file)
    return differ("article_id") & (differ("created_at") | differ("author_id") | ~is_move)


def has_id_collision(window: VersionWindow) -> Column:
    """Return whether a row of `apply_versions` is another comment than the version of its id that precedes it."""
    row = F.struct(*_IDENTITY_COLUMNS, SEQUENCE)
    is_compared = ~F.col("deleted") & ~F.col(IS_REPLAY)
    previous = window.select_previous(F.when(is_compared, row))
    collides_with_previous = _are_different_comments(row, previous, row[SEQUENCE] == previous[SEQUENCE])
    # An input may repeat an id's whole history, so one version that continues the stored row is enough.
    collides_with_stored = is_compared & _are_different_comments(row, F.col(STORED), F.lit(False))
    return (is_compared & collides_with_previous) | window.aggregate_all(F.min, collides_with_stored)
