"""A stored comment's context, read without a JVM. A test holds it equal to spark.incremental.dependencies."""

from collections.abc import Mapping
from typing import Any

from newsim.analysis.warehouse import Warehouse
from newsim.context.features import OPENING_SIZE


def query_context(warehouse: Warehouse, comment: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `parent` text, or None, and the `opening` texts of the comment_relevance row `comment`."""
    opening = warehouse.execute_query(
        """SELECT text FROM comment_relevance WHERE article_id = ?
           ORDER BY created_at NULLS LAST, try_cast(regexp_extract(comment_id, '[0-9]+$') AS DECIMAL(38, 0)) NULLS LAST,
                    comment_id
           LIMIT ?""",
        [comment["article_id"], OPENING_SIZE],
    ).rows
    parents = warehouse.execute_query(
        "SELECT text FROM comment_relevance WHERE article_id = ? AND comment_id = ? AND comment_id <> ?",
        [comment["article_id"], comment.get("parent_id"), comment["comment_id"]],
    ).rows
    return {"parent": parents[0][0] if parents else None, "opening": [text for (text,) in opening]}
