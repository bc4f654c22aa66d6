"""The column comments that `newsim register` writes to the catalog. docs/tables.md has the details."""

from newsim.schema import tables

_SHARED_COMMENTS = {
    "comment_id": "Id of the comment",
    "article_id": "Id of the article",
    "author_id": "Id of the author of the comment, which never affects a verdict",
    "updated_at": "Time of the last edit in the source",
    "model_id": "Id of the model, a directory under models/",
    "run_id": "Id of the run that wrote the row",
    "score": "Probability that the comment is relevant; null without its article",
    "verdict": "relevant, off_topic, empty (nothing to judge) or no_article (not scored yet)",
    "override": "Decision of a moderator: true is relevant, false is off topic, null leaves it to the model",
    "safe_to_hide": "Off topic by the stricter threshold or by a moderator; act on this column",
} | dict.fromkeys(
    [
        *("looks_empty", "content_hash", "article_hash", "opening_hash", "pair_hash", "dependency_hash"),
        *("text_version", "ingestion_sequence", "delta_source_id", "is_channel_inherited", "article_scoped_id"),
    ],
    "Internal to the job",
)
_TABLE_COMMENTS = {
    tables.RELEVANCE: {
        "parent_id": "Id of the comment that this one answers",
        "text": "Text of the comment, as given",
        "created_at": "Time of posting",
        "created_on": "Day of posting, in the time zone of the site",
        "is_relevant": "Whether the verdict is relevant; null for no_article",
        "scored_at": "Time of scoring",
        "channel": "Channel of the comment, or else of its article",
    },
    tables.FEATURES: {
        "title": "Title, as given",
        "body": "Body, as given",
        "url": "URL, as given",
        "channel": "Channel, as given",
        "published_at": "Time of publication",
        "keywords": "TextRank keywords",
        "topics": "Weight of each LDA topic",
        "clean_title": "Title without markup",
        "clean_body": "Body without markup",
    },
    tables.REJECTS: {
        "input": "articles or comments",
        "source": "File or table that held the row",
        "position": "Position of the row in its source",
        "reason": "Why the row could not be used",
    },
    tables.RUNS: {
        "status": "succeeded, alarm, failed or killed",
        "comments_read": "Input comments, the sum of the counts from unchanged to erased",
        "due": "Pending comments",
        "inferred": "Comments that went to the model",
        "rescored": "Stored comments that were scored again",
        "reflagged": "Stored comments whose flags changed without inference",
        "removed": "Stored comments that were deleted",
        "rejected": "Input comments that could not be used",
        "off_topic_rate": "Off-topic fraction of the judged comments in the input",
        "threshold": "Score from which a comment is relevant",
        "hide_threshold": "Score below which a comment is safe to hide",
    },
    tables.DELETIONS: {
        "kind": "comment_id, article_id or author_id",
        "id": "SHA-256 of the id",
        "erased": "Whether the id is erased, so that no input restores it",
    },
    tables.OVERRIDES: {
        "text_hash": "SHA-256 of the text that the moderator judged",
        "decided_at": "Time of the decision; the latest one applies",
        "note": "Note of the moderator",
        "sampling_weight": "Weight in the random sample; null for any other decision",
    },
}


def get_column_comments(table_name: str) -> dict[str, str]:
    comments = _SHARED_COMMENTS | _TABLE_COMMENTS.get(table_name, {})
    return {name: comment for name, comment in comments.items() if name in tables.COLUMNS[table_name]}
