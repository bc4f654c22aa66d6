"""The steps that write a plan to the tables. After any of their commits, a later run can continue."""

from collections import Counter
from datetime import datetime, timezone

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from newsim.artifact.directory import ModelArtifact
from newsim.features.documents import TEXT_VERSION
from newsim.schema.columns import RecordType
from newsim.schema.state import OutputState
from newsim.schema.verdicts import EMPTY, NO_ARTICLE
from newsim.scoring.thresholds import Thresholds
from newsim.spark.commands.flags import compute_stored_thresholds
from newsim.spark.incremental.changes import Changes, broadcast_if_small
from newsim.spark.incremental.chunks import Chunk
from newsim.spark.incremental.dependencies import compute_article_hash
from newsim.spark.incremental.pending import IS_FROM_INPUT, IS_RESCORED
from newsim.spark.incremental.plan import PendingArticles
from newsim.spark.inference.article_features import extract_article_features
from newsim.spark.inference.verdicts import build_stored_verdict_columns, build_verdict_columns
from newsim.spark.runtime.session import compute_partition_count
from newsim.spark.storage.change_feed import start_feed
from newsim.spark.storage.journal import RunContext
from newsim.spark.storage.models import DistributedModel, store_model
from newsim.spark.storage.output_directory import Operation
from newsim.spark.storage.override_log import attach_overrides
from newsim.spark.storage.table import Table

# An article's text stages cost about as much as this many comments' inference.
_ARTICLE_COST = 2


def get_kept_types(run: RunContext, record: RecordType) -> dict[str, str]:
    """Return the types of the `keep` columns, less those that newsim reads into its own columns anyway."""
    table = run.output.get_table(record)
    return {
        name: data_type
        for name, data_type in run.settings.input.get_source_settings(record).keep.items()
        if not (name in record.aliases and name in (*table.column_types, "deleted"))
    }


def activate_model(run: RunContext, artifact: ModelArtifact, state: OutputState) -> None:
    """Create the tables that are missing, and commit `state`, in which `artifact` is the live model."""
    output, outgoing_id = run.output, run.output.state.live_model_id
    is_first_run = not output.relevance.exists()
    store_model(artifact, output.models)
    if outgoing_id is None:
        for table in (output.runs, output.rejects, output.features, output.model_scores):
            table.create()
    elif outgoing_id != artifact.model_id:
        # With its scores saved, a rollback to the outgoing model needs no inference.
        scored = output.relevance.read().where((F.col("model_id") == outgoing_id) & F.col("score").isNotNull())
        thresholds = compute_stored_thresholds(output, outgoing_id, state.threshold_settings)
        output.model_scores.replace_partition(scored.withColumns(build_verdict_columns(thresholds)), outgoing_id)
    output.commit_state(state)
    if is_first_run:
        start_feed(output)


def stage_article_features(
    run: RunContext, articles: DataFrame, article_count: int, model: DistributedModel
) -> DataFrame:
    partition_count = compute_partition_count(run.spark, _ARTICLE_COST * article_count)
    return run.staging.materialize_dataframe(extract_article_features(articles, model, partition_count), "features")


def merge_articles(run: RunContext, articles: PendingArticles, features: DataFrame, model_id: str) -> None:
    rows = articles.rows.drop(*features.columns[1:]).join(features, "article_id", "inner")
    constants = {"model_id": model_id, "text_version": TEXT_VERSION, "run_id": run.summary.run_id}
    columns = {name: F.lit(value) for name, value in constants.items()} | {"article_hash": compute_article_hash()}
    if articles.stored_count:
        run.output.features.upsert(rows.withColumns(columns), "article_id")
    else:
        run.output.features.append(rows.withColumns(columns))


def merge_deletions(run: RunContext, changes: Changes, table: Table) -> None:
    """Log the deletions first, so that no replay restores a deleted row."""
    if changes.requires_purge:
        run.output.begin_operation(Operation.ERASE)
    if changes.deletion_entries is not None:
        run.output.deletions.append(
            changes.deletion_entries.withColumn("run_id", F.lit(run.summary.run_id)).coalesce(1)
        )
    if changes.removed_count:
        table.delete_keys(changes.removed_ids, changes.key)


def merge_comments(run: RunContext, chunk: Chunk, scored: DataFrame, thresholds: Thresholds) -> Counter[str]:
    """Write the `scored` rows of `chunk`. Return the verdicts of the comments that came from the input."""
    scored_at = F.when(F.col("score").isNotNull(), F.coalesce("scored_at", F.lit(datetime.now(timezone.utc))))
    columns = build_stored_verdict_columns(thresholds) | {"run_id": F.lit(run.summary.run_id), "scored_at": scored_at}
    rows = attach_overrides(scored, run.output).withColumns(columns)
    if chunk.stored_count:
        run.output.relevance.upsert(broadcast_if_small(rows, chunk.row_count), "comment_id")
    else:
        run.output.relevance.append(rows)
    verdict_counts: Counter[str] = Counter()
    counted_rows = rows.where(F.col(IS_FROM_INPUT) | F.col(IS_RESCORED))
    for is_from_input, verdict, row_count in counted_rows.groupBy(IS_FROM_INPUT, "verdict").count().collect():
        outcome = {EMPTY: "empty", NO_ARTICLE: "waiting"}.get(verdict, "scored") if is_from_input else "rescored"
        run.summary.counts[outcome] += row_count
        verdict_counts[verdict] += row_count * is_from_input
    return verdict_counts
