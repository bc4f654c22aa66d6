"""What the review page reads from one version of the tables."""

from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel

from newsim.analysis.overrides import COMMENT_COLUMNS, DecisionStore, Record
from newsim.analysis.random_sample import RandomSample, build_stratum_filter
from newsim.analysis.warehouse import Warehouse
from newsim.schema import tables
from newsim.schema.overrides import hash_text

PAGE_SIZE = 50
_MAX_BODY_CHARACTERS = 3000


class QueueFilter(BaseModel):
    """An empty value matches every comment."""

    day: str = ""
    channel: str = ""
    article: str = ""  # an article_id, or a part of a title
    status: Literal["undecided", "decided"] = "undecided"


class Snapshot:
    def __init__(self, output_directory: str, timezone: str) -> None:
        self.warehouse = Warehouse(output_directory, timezone, only_comments=True)
        for name in (tables.FEATURES, tables.RUNS):
            self.warehouse.register_table(name)
        self.store, self.thresholds = DecisionStore(self.warehouse), self.warehouse.read_all_thresholds()
        self.sample = RandomSample(self.store, self.thresholds)
        # One scan serves every filter and page.
        self.warehouse.execute_query(
            f"""CREATE TEMPORARY TABLE model_flags AS
                SELECT c.* REPLACE (coalesce(c.channel, a.channel) AS channel), a.title, sha256(c.text) AS text_hash
                FROM (
                    SELECT {COMMENT_COLUMNS}, channel, created_on::VARCHAR AS day FROM comment_relevance
                    WHERE {build_stratum_filter(self.thresholds, is_flagged=True)}
                ) c LEFT JOIN article_features a USING (article_id)"""
        )

    @cached_property
    def filter_options(self) -> dict[str, list[str]]:
        sql = "SELECT DISTINCT {0} FROM model_flags WHERE {0} <> '' ORDER BY {0} {1}"
        return {
            name: [value for (value,) in self.warehouse.execute_query(sql.format(name, direction)).rows]
            for name, direction in (("day", "DESC"), ("channel", "ASC"))
        }

    def query_queue(self, queue_filter: QueueFilter) -> tuple[list[Record], int]:
        """Return the first page and the total count. Undecided flags come worst first, decided ones latest first."""
        source = """FROM model_flags f LEFT JOIN latest_decisions d USING (comment_id, article_id, text_hash)
                    WHERE $day IN ('', day) AND $channel IN ('', channel)
                      AND ($article IN ('', article_id) OR contains(title, $article))
                      AND (CASE WHEN d.decided_at IS NULL THEN f.override ELSE d.override END IS NULL)
                          = ($status = 'undecided')"""
        order = "d.decided_at DESC" if queue_filter.status == "decided" else "score"
        parameters = queue_filter.model_dump()
        comments = self.warehouse.execute_query(
            f"""SELECT f.*, d.override AS decision, d.note, d.decided_at {source}
                ORDER BY {order}, comment_id LIMIT {PAGE_SIZE}""",
            parameters,
        ).to_records()
        self.store.cache_comments(comments)
        return comments, self.warehouse.execute_query(f"SELECT count(*) {source}", parameters).rows[0][0]

    def attach_context(self, comments: list[Record]) -> list[dict[str, Any]]:
        """Add each comment's `article`, `parent_text` and `text_hash`."""
        articles = self.warehouse.execute_query(
            f"""SELECT article_id, title, left(clean_body, {_MAX_BODY_CHARACTERS}) AS body, keywords
                FROM article_features WHERE article_id IN (SELECT unnest(?::VARCHAR[]))""",
            [[comment["article_id"] for comment in comments]],
        ).to_records()
        article_by_id = {article["article_id"]: article for article in articles}
        parents = self.store.find_comments([comment["parent_id"] for comment in comments if comment["parent_id"]])
        parent_texts = {(parent["article_id"], key): parent["text"] for key, parent in parents.items()}
        return [
            comment
            | {
                "article": article_by_id.get(comment["article_id"], {"title": None, "body": None, "keywords": []}),
                "parent_text": parent_texts.get((comment["article_id"], comment["parent_id"])),
                "text_hash": hash_text(comment["text"]),
            }
            for comment in comments
        ]
