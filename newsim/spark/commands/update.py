"""Brings the tables to what one clean run over all inputs so far would give. Several commands share these steps."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from newsim.artifact.directory import ModelArtifact
from newsim.artifact.manifest import Calibration
from newsim.config.scoring import ScoringSettings
from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.schema.columns import ARTICLES, COMMENTS
from newsim.schema.state import OutputState
from newsim.schema.verdicts import OFF_TOPIC, RELEVANT
from newsim.scoring.stored_settings import merge_threshold_settings
from newsim.scoring.thresholds import Thresholds, select_thresholds
from newsim.spark.commands import alarms, merge
from newsim.spark.commands.flags import (
    apply_queued_overrides,
    reflag_comments,
    reflag_saved_scores,
)
from newsim.spark.incremental.chunks import ChunkScorer
from newsim.spark.incremental.plan import Inputs, Plan, make_plan
from newsim.spark.storage.calibrations import read_calibration
from newsim.spark.storage.change_feed import record_changes, restore_feed
from newsim.spark.storage.id_scope import scope_stored_ids
from newsim.spark.storage.journal import RunContext, open_exclusive_run
from newsim.spark.storage.migrations import migrate_output
from newsim.spark.storage.models import distribute_model
from newsim.spark.storage.output_directory import Operation
from newsim.spark.storage.purge import purge_erased


def decide_state(
    run: RunContext, artifact: ModelArtifact | None, scoring: ScoringSettings
) -> tuple[OutputState, Thresholds]:
    """Return the state that the run will commit, and its thresholds: the stored ones, updated by those in `scoring`."""
    state = run.output.state
    settings = merge_threshold_settings(state, scoring)
    calibration = (
        read_calibration(run.output, artifact.model_id, artifact.manifest.calibration) if artifact else Calibration()
    )
    thresholds = select_thresholds(calibration, ScoringSettings.model_validate(settings))
    if artifact:
        state = state.make_live(artifact.model_id, run.summary.command)
        run.summary.metadata |= {
            "model_id": artifact.model_id,
            "threshold": thresholds.relevant_from,
            "hide_threshold": thresholds.hide_below,
        }
    if not run.output.relevance.exists():
        state = state.model_copy(update={"has_article_scoped_ids": run.settings.input.comments.id_scope == "article"})
    return state.model_copy(update={"threshold_settings": settings, "thresholds": asdict(thresholds)}), thresholds


def _check_rescore_limit(run: RunContext, plan: Plan, model_id: str) -> None:
    live_model_id, scoring = run.output.state.live_model_id, run.settings.scoring
    is_unconfirmed = run.summary.command == "score" and live_model_id not in (None, model_id) and not scoring.rescore
    if is_unconfirmed and plan.statistics.other_model_count > scoring.rescore_limit:
        raise InputError(
            f"model {model_id} is not the live model {live_model_id}, so all {plan.statistics.other_model_count:,} "
            f"stored comments would be rescored ({run.summary.counts['due']:,} need inference); "
            "add --rescore to do that, or use `newsim candidate` to try it first"
        )


def _record_drift(run: RunContext, plan: Plan, verdict_counts: Counter[str]) -> None:
    off_topic_count, judged_count = verdict_counts[OFF_TOPIC], verdict_counts[RELEVANT] + verdict_counts[OFF_TOPIC]
    run.summary.metadata["off_topic_rate"] = off_topic_count / judged_count if judged_count else None
    stored_counts = (plan.statistics.off_topic_count, plan.statistics.judged_count)
    run.summary.alarms += alarms.check_drift(stored_counts, (off_topic_count, judged_count), run.settings.alarms)


def update_tables(
    run: RunContext, inputs: Inputs, artifact: ModelArtifact, in_range: Column, scoring: ScoringSettings
) -> Plan:
    """Plan, extract article features, score and merge. The threshold settings given in `scoring` are stored."""
    output, summary = run.output, run.summary
    state, thresholds = decide_state(run, artifact, scoring)
    with summary.time_stage("plan"):
        plan = make_plan(run, inputs, artifact, thresholds, in_range)
    _check_rescore_limit(run, plan, artifact.model_id)

    has_new_thresholds = output.relevance.exists() and state.threshold_settings != output.state.threshold_settings
    is_recovery = output.is_unfinished(Operation.UPDATE)
    output.begin_operation(Operation.UPDATE)
    with summary.time_stage("tables"):
        merge.activate_model(run, artifact, state)
        for record in (ARTICLES, COMMENTS):
            if record.input_name in inputs:
                output.get_table(record).add_kept_columns(merge.get_kept_types(run, record))
    model = distribute_model(run.spark.sparkContext, artifact)

    with summary.time_stage("articles"):
        if (articles := plan.pending_articles).row_count:
            features = merge.stage_article_features(run, articles.rows, articles.row_count, model)
            merge.merge_articles(run, articles, features, artifact.model_id)
        merge.merge_deletions(run, plan.articles, output.features)
    with summary.time_stage("merge"):
        merge.merge_deletions(run, plan.comments, output.relevance)
    summary.counts.update(articles_removed=plan.articles.removed_count, removed=plan.comments.removed_count)

    verdict_counts: Counter[str] = Counter()
    if plan.threads is not None:
        scorer = ChunkScorer(run, plan.chunks, output.features.read(), plan.threads, model)
        for chunk in plan.chunks:
            scored = scorer.score_chunk(chunk)
            with summary.time_stage("merge"):
                verdict_counts += merge.merge_comments(run, chunk, scored, thresholds)

    with summary.time_stage("merge"):
        if plan.statistics.misflagged_count:
            reflag_comments(run, artifact.model_id, thresholds)
        if has_new_thresholds or is_recovery:
            reflag_saved_scores(output, state.threshold_settings)
    output.finish_operation(Operation.UPDATE)
    _record_drift(run, plan, verdict_counts)
    return plan


def complete_erasure(run: RunContext) -> None:
    if run.output.is_unfinished(Operation.ERASE):
        apply_queued_overrides(run)  # empties the queue, which may name an erased comment
        purge_erased(run)


def complete_update(run: RunContext) -> None:
    """Finish the update that a killed run, an erasure or a migration left, as far as it needs no input."""
    if run.output.is_unfinished(Operation.UPDATE) and (artifact := run.output.resolve_model()):
        update_tables(run, {}, artifact, F.lit(True), ScoringSettings())  # keeps the stored thresholds


@contextmanager
def open_run(spark: SparkSession, settings: Settings, command: str) -> Iterator[RunContext]:
    """Hold the output in the current format, with no erasure unfinished.

    At the end, apply the queued overrides, record the change feed, and publish it.
    """
    with open_exclusive_run(spark, settings, command) as run:
        restore_feed(run.output)
        migrate_output(run)
        if run.output.is_unfinished(Operation.SCOPE_IDS):
            scope_stored_ids(run.output)
        complete_erasure(run)
        yield run
        apply_queued_overrides(run)
        with run.summary.time_stage("feed"):
            offset = record_changes(run.output)
        if settings.publish.url:
            from newsim.spark.commands.publish import publish_flags  # other runs are spared SQLAlchemy's import

            with run.summary.time_stage("publish"):
                publish_flags(run, offset)
