"""Everything that a run will change, computed before it changes anything."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from newsim.artifact.directory import ModelArtifact
from newsim.schema.columns import ARTICLES, COMMENTS, RecordType
from newsim.scoring.thresholds import Thresholds
from newsim.spark.incremental.changes import Changes, build_empty_changes, find_changes
from newsim.spark.incremental.chunks import Chunk, split_into_chunks
from newsim.spark.incremental.classification import CHANGED
from newsim.spark.incremental.pending import (
    TableStatistics,
    compute_table_statistics,
    fill_saved_scores,
    find_pending_comments,
    is_outdated,
)
from newsim.spark.sources.ingestion import ValidatedInput
from newsim.spark.storage.deletion_log import DeletionLog
from newsim.spark.storage.ingestion_log import IngestionLog
from newsim.spark.storage.journal import RunContext
from newsim.spark.storage.output_directory import Operation

# By input name.
Inputs = Mapping[str, tuple[ValidatedInput, IngestionLog]]


@dataclass(frozen=True)
class PendingArticles:
    rows: DataFrame
    row_count: int
    stored_count: int


@dataclass(frozen=True)
class Plan:
    articles: Changes
    comments: Changes
    statistics: TableStatistics
    pending_articles: PendingArticles
    chunks: list[Chunk]
    threads: DataFrame | None  # those of the chunks' comments

    def get_changes(self, input_name: str) -> Changes:
        return self.comments if input_name == COMMENTS.input_name else self.articles


def make_plan(
    run: RunContext, inputs: Inputs, artifact: ModelArtifact | None, thresholds: Thresholds, in_range: Column
) -> Plan:
    """`artifact` is None only in a dry run on an output that has no model yet."""
    output, model_id = run.output, artifact.model_id if artifact else ""
    deletion_log = DeletionLog(output) if inputs else None

    def find_input_changes(record: RecordType, condition: Column) -> Changes:
        table = output.get_table(record)
        if deletion_log is None or record.input_name not in inputs:
            return build_empty_changes(table, record)
        return find_changes(run, *inputs[record.input_name], table, deletion_log, condition)

    articles, comments = find_input_changes(ARTICLES, F.lit(True)), find_input_changes(COMMENTS, in_range)
    statistics = TableStatistics()
    if output.relevance.exists():
        statistics = compute_table_statistics(output.relevance.read(), model_id, thresholds)
    # An unfinished run may have committed an article or a parent without rescoring what depends on it.
    checks_all_threads = bool(statistics.outdated_count) or output.is_unfinished(Operation.UPDATE)
    chunks, threads = [], None
    article_rows, outdated_count = articles.changed_rows, 0
    has_work = checks_all_threads or articles.affected_count or comments.affected_count
    if (has_work or model_id != output.state.live_model_id) and output.features.exists():
        outdated_articles = articles.select_unaffected_rows(output.features.read().where(is_outdated(model_id)))
        if outdated_count := outdated_articles.count():
            article_rows = article_rows.unionByName(outdated_articles, allowMissingColumns=True)
    article_count = articles.outcomes[CHANGED] + outdated_count
    pending_articles = PendingArticles(article_rows, article_count, articles.edited_count + outdated_count)
    if has_work:
        pending, threads = find_pending_comments(run, articles, comments, artifact, checks_all_threads, in_range)
        if statistics.other_model_count:
            pending = fill_saved_scores(pending, output.model_scores.read(), model_id)
        chunks = split_into_chunks(run, pending)

    run.summary.counts.update({name: count for name, count in comments.outcomes.items() if name != CHANGED})
    run.summary.counts.update(
        due=sum(chunk.inference_count for chunk in chunks),
        articles_processed=article_count,
    )
    return Plan(articles, comments, statistics, pending_articles, chunks, threads)
