"""A stored comment's `channel` is its own, or else its article's."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from newsim.schema.tables import IS_CHANNEL_INHERITED

ARTICLE_CHANNEL = "_article_channel"


def select_own_channel() -> Column:
    return F.when(~F.col(IS_CHANNEL_INHERITED).eqNullSafe(True), F.col("channel"))


def build_channel_columns() -> dict[str, Column]:
    """Return the values to store, for rows that have ARTICLE_CHANNEL."""
    is_inherited = select_own_channel().isNull() & F.col(ARTICLE_CHANNEL).isNotNull()
    return {
        "channel": F.coalesce(select_own_channel(), ARTICLE_CHANNEL),
        IS_CHANNEL_INHERITED: F.when(is_inherited, True),  # else null, as in the rows that precede the column
    }


def is_channel_stale() -> Column:
    return ~F.col("channel").eqNullSafe(build_channel_columns()["channel"])
