"""Upgrades an output from table format 1 in place. Each table is rewritten in one commit, so a rerun continues."""

import logging
from collections.abc import Callable
from itertools import pairwise

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from newsim.schema import tables
from newsim.schema.columns import COMMENTS, match_columns
from newsim.spark.incremental.dependencies import build_hash_columns
from newsim.spark.sources.frames import quote_identifier
from newsim.spark.sources.values import strip_zero_fraction
from newsim.spark.storage.deletion_log import hash_id
from newsim.spark.storage.journal import RunContext, flush_journal
from newsim.spark.storage.models import distribute_code
from newsim.spark.storage.output_directory import Operation, OutputDirectory
from newsim.spark.storage.table import Table
from newsim.text.cleaning_v1 import AFFECTED_PATTERN, has_article_cleaning_changed, has_cleaning_changed

logger = logging.getLogger(__name__)

# "true" while the table's log and old versions may hold what format 1 wrote there: ids, and rows quoted in errors.
FORMAT_1_HISTORY_PROPERTY = "newsim.has_format_1_history"


def _find_missing_columns(table: Table) -> set[str]:
    return table.column_types.keys() - set(table.read().columns) if table.exists() else set()


def _has_format_1_schema(table: Table) -> bool:
    return bool(_find_missing_columns(table) - {tables.IS_CHANNEL_INHERITED})


def is_migration_required(output: OutputDirectory) -> bool:
    """comment_relevance is migrated last. It is missing if the first run was killed."""
    return any(map(_has_format_1_schema, [output.relevance] if output.relevance.exists() else output.tables.values()))


def _add_new_columns(table: Table) -> DataFrame:
    """A kept column that has the name of a new one, such as `parent_id`, becomes that column."""
    rows = table.read()
    names = {name.lower(): name for name in rows.columns}
    own_columns = [
        (F.col(quote_identifier(names[name])) if name in names else F.lit(None)).cast(data_type).alias(name)
        for name, data_type in table.column_types.items()
    ]
    return rows.select(*own_columns, *(quote_identifier(names[n]) for n in names if n not in table.column_types))


def _build_cleaning_check(has_changed: Callable[[str], bool], name: str) -> Column:
    """Return whether text versions 1 and 2 clean the column `name` differently."""

    def check_texts(texts: pd.Series) -> pd.Series:
        return pd.Series([isinstance(text, str) and has_changed(text) for text in texts], dtype=bool)

    return F.pandas_udf(check_texts, "boolean")(F.when(F.col(name).rlike(AFFECTED_PATTERN), F.col(name)))  # type: ignore[call-overload]


def _upgrade_text_version(has_changed: Column) -> Column:
    """A row that stays at text version 1 is outdated, so the next update processes it again."""
    return F.when((F.col("text_version") == 1) & ~has_changed, 2).otherwise(F.col("text_version"))


def _upgrade_comments(relevance: Table, changed_article_ids: DataFrame) -> DataFrame:
    rows = _add_new_columns(relevance)
    names = rows.columns
    # In format 1, keeping a column such as user_id left author_id null.
    kept_names = match_columns(COMMENTS, [n for n in names if n not in relevance.column_types], {}).get("author_id", [])
    author_id = F.coalesce("author_id", *(F.col(quote_identifier(name)).cast("string") for name in kept_names))
    rows = rows.join(changed_article_ids.withColumn("_is_article_changed", F.lit(True)), "article_id", "left")
    has_changed = F.col("_is_article_changed").isNotNull() | _build_cleaning_check(has_cleaning_changed, "text")
    rows = rows.withColumns(
        {
            "author_id": strip_zero_fraction(author_id),
            "parent_id": strip_zero_fraction(F.col("parent_id")),
            "text_version": _upgrade_text_version(has_changed),
            "_format_1_pair_hash": F.col("pair_hash"),
        }
    )
    return rows.select(*map(quote_identifier, names), "_format_1_pair_hash")


def _upgrade_saved_scores(model_scores: Table, comments: DataFrame) -> DataFrame:
    """A score of an earlier text gets no hashes, and so is never used."""
    current = comments.select(
        "comment_id", "article_id", "text", "article_hash", "opening_hash", "text_version",
        F.col("_format_1_pair_hash").alias("pair_hash"),
    )  # fmt: skip
    rows = _add_new_columns(model_scores).join(current, ["comment_id", "pair_hash"], "left")
    return rows.withColumns(build_hash_columns()).select(*model_scores.column_types)


def _upgrade_tables(output: OutputDirectory) -> dict[Table, DataFrame]:
    """Return the rows in format 2 of each table that is not migrated yet, in the order in which to write them."""
    distribute_code(output.location.spark.sparkContext)
    is_article_changed = _build_cleaning_check(has_article_cleaning_changed, "title") | _build_cleaning_check(
        has_article_cleaning_changed, "body"
    )
    changed_article_ids = output.features.read().where(is_article_changed).select("article_id").localCheckpoint()
    comments = _upgrade_comments(output.relevance, changed_article_ids)
    upgrades: dict[Table, Callable[[], DataFrame]] = {
        output.runs: lambda: _add_new_columns(output.runs).withColumn(
            # The list of a file's columns is its first row if the file has no header.
            "error", F.regexp_replace("error", r"(?s) \(found: .*\)", "")
        ),
        output.deletions: lambda: _add_new_columns(output.deletions).withColumn(
            "id", F.when(F.col("erased"), F.col("id")).otherwise(hash_id(F.col("id")))
        ),
        output.model_scores: lambda: _upgrade_saved_scores(output.model_scores, comments),
        output.features: lambda: _add_new_columns(output.features).withColumn(
            "text_version", _upgrade_text_version(is_article_changed)
        ),
        output.relevance: lambda: comments.drop("_format_1_pair_hash").withColumns(build_hash_columns()),
    }  # fmt: skip
    return {table: upgrade() for table, upgrade in upgrades.items() if _has_format_1_schema(table)}


def preview_migration(output: OutputDirectory) -> None:
    """Make `output` read as if it had been migrated, without writing to it."""
    if is_migration_required(output):
        for table, rows in _upgrade_tables(output).items():
            table.substitute_rows = rows
    elif _find_missing_columns(output.relevance):
        output.relevance.substitute_rows = _add_new_columns(output.relevance)


def _recover_decisions(output: OutputDirectory) -> None:
    """Store the threshold and the promotion that format 1 recorded only in scoring_runs."""
    state, runs = output.state, output.runs.read().where(F.col("status").isin("succeeded", "alarm"))
    runs = runs.where(F.col("threshold").isNotNull()).select("command", "model_id", "threshold").orderBy("started_at")
    history = runs.collect()
    if history and history[-1].threshold != output.read_manifest(history[-1].model_id).calibration.threshold:
        state = state.model_copy(update={"threshold_settings": {"threshold": history[-1].threshold}})
    switches = [run for before, run in pairwise(history) if run.model_id != before.model_id]
    if switches and switches[-1].command != "score" and state.previous_model_id:
        state = state.model_copy(update={"replaced_model_ids": (state.previous_model_id,)})
    output.commit_state(state)


def migrate_output(run: RunContext) -> None:
    output = run.output
    if not is_migration_required(output):
        if missing_names := _find_missing_columns(output.relevance):
            output.begin_operation(Operation.UPDATE)  # which gives the stored comments their articles' channels
            output.relevance.add_columns({name: output.relevance.column_types[name] for name in missing_names})
        return
    existing_tables = [table for table in output.tables.values() if table.exists()]
    logger.info(f"upgrading {output.location} to table format {tables.FORMAT_VERSION}")
    output.begin_operation(Operation.UPDATE)
    if not output.deletions.read().where("erased").isEmpty():
        output.begin_operation(Operation.ERASE)  # format 1 left erased ids behind
    flush_journal(output, except_run_id=run.summary.run_id)
    for table in existing_tables:
        if table.properties[tables.FORMAT_PROPERTY] == "1":
            table.set_properties(table.format_properties | {FORMAT_1_HISTORY_PROPERTY: "true"})
    if output.relevance.exists():
        _recover_decisions(output)
    overrides = output.relevance.read().where(F.col("override").isNotNull())
    if not overrides.isEmpty():
        decided_at = F.coalesce("scored_at", F.timestamp_seconds(F.lit(0)))
        overrides = overrides.withColumns({"text_hash": F.sha2("text", 256), "decided_at": decided_at})
        output.overrides.append(overrides.coalesce(1), transaction_id="migration-to-format-2")
    if output.rejects.exists():  # rewritten only so that its files' statistics hold no ids
        output.rejects.overwrite(output.rejects.read(), transaction_id="migration-to-format-2")
    for table, rows in _upgrade_tables(output).items():
        table.overwrite(rows)
