"""The output's tables and directories. docs/tables.md describes each column."""

from collections.abc import Mapping

from newsim.errors import InputError

FORMAT_VERSION = 2
FORMAT_PROPERTY = "newsim.format_version"

RELEVANCE = "comment_relevance"
FEATURES = "article_features"
REJECTS = "rejects"
RUNS = "scoring_runs"
DELETIONS = "deletions"
MODEL_SCORES = "model_scores"
OVERRIDES = "overrides"
FLAG_CHANGES = "flag_changes"

MODELS_DIRECTORY = "models"
CALIBRATIONS_DIRECTORY = "calibrations"
OVERRIDE_QUEUE_DIRECTORY = "_override_queue"
INGESTED_FILES_DIRECTORY = "ingested_files"
PARTIAL_FILE_SUFFIX = ".partial"

# The one column that a comment_relevance of format 2 may lack. It is true if `channel` is the article's.
IS_CHANNEL_INHERITED = "is_channel_inherited"

# Each comment read falls under exactly one of these.
COMMENT_OUTCOMES = (
    "unchanged", "scored", "empty", "waiting", "duplicate", "rejected", "deleted", "outdated", "out_of_range", "erased",
)  # fmt: skip
OTHER_COUNTS = (
    "comments_read", "due", "inferred", "rescored", "reflagged", "removed", "unreadable_times",
    "articles_read", "articles_processed", "articles_rejected", "articles_removed", "files_read", "files_skipped",
)  # fmt: skip


def _parse_columns(*declarations: str) -> dict[str, str]:
    return dict(column.split(" ") for declaration in declarations for column in declaration.split(", "))


COLUMNS = {
    RELEVANCE: _parse_columns(
        "comment_id string, article_id string, text string, created_at timestamp",
        "verdict string, is_relevant boolean, score double, safe_to_hide boolean",
        "model_id string, run_id string, scored_at timestamp",
        "created_on date, updated_at timestamp, author_id string, channel string, override boolean",
        "looks_empty boolean, content_hash bigint, article_hash bigint, pair_hash bigint, text_version int",
        "parent_id string, opening_hash bigint, dependency_hash bigint",
        f"ingestion_sequence bigint, delta_source_id string, {IS_CHANNEL_INHERITED} boolean",
    ),
    FEATURES: _parse_columns(
        "article_id string, title string, keywords array<string>, topics array<float>",
        "body string, published_at timestamp, updated_at timestamp, channel string, model_id string, run_id string",
        "clean_title string, clean_body string, content_hash bigint, article_hash bigint, text_version int",
        "url string, ingestion_sequence bigint, delta_source_id string",
    ),
    REJECTS: _parse_columns(
        "run_id string, source string, reason string, input string, position string",
        "comment_id string, article_id string",
    ),
    RUNS: _parse_columns(
        "run_id string, started_at timestamp, finished_at timestamp, status string, command string",
        *(f"{name} bigint" for name in (*OTHER_COUNTS, *COMMENT_OUTCOMES)),
        "off_topic_rate double, model_id string, threshold double, hide_threshold double, device string, engine string",
        "source_versions map<string,bigint>, stage_seconds map<string,double>, alarms array<string>, error string",
        "newsim_version string, input_paths map<string,array<string>>, since string, until string, settings string",
    ),
    DELETIONS: _parse_columns(
        "kind string, id string, updated_at timestamp, erased boolean, run_id string",
        "article_scoped_id string, ingestion_sequence bigint",
    ),
    MODEL_SCORES: _parse_columns(
        "model_id string, comment_id string, pair_hash bigint, score double, looks_empty boolean, verdict string",
        "dependency_hash bigint",
    ),
    OVERRIDES: _parse_columns(
        "comment_id string, article_id string, text_hash string, override boolean, decided_at timestamp, run_id string",
        "note string, author_id string, sampling_weight double",
    ),
    FLAG_CHANGES: _parse_columns(
        "cursor string, comment_id string, change_type string, previous_verdict string, previous_safe_to_hide boolean",
        "verdict string, safe_to_hide boolean, changed_at timestamp, run_id string, comment_id_hash string",
    ),
}


def check_format(properties: Mapping[str, str], table_path: str) -> None:
    """Raise InputError unless `properties` are those of a table that this release of newsim can read."""
    if FORMAT_PROPERTY not in properties:
        raise InputError(f"{table_path} is a Delta table that newsim did not write; choose another --output")
    if int(properties[FORMAT_PROPERTY]) > FORMAT_VERSION:
        raise InputError(f"{table_path} has format {properties[FORMAT_PROPERTY]}; upgrade newsim to use it")
