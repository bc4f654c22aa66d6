"""The nightly job: open and read the inputs, update the tables, and record what was read."""

import logging

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.artifact.directory import ModelArtifact
from newsim.config.paths import redact_credentials
from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.schema.columns import ARTICLES, COMMENTS
from newsim.spark.commands import alarms
from newsim.spark.commands.advice import list_advice
from newsim.spark.commands.inputs import IncrementalSource, build_time_range_filter, open_incremental_input
from newsim.spark.commands.merge import get_kept_types
from newsim.spark.commands.train import train_initial_model
from newsim.spark.commands.update import complete_erasure, decide_state, open_run, update_tables
from newsim.spark.incremental.plan import Inputs, Plan, make_plan
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.sources.ingestion import ingest_source
from newsim.spark.sources.reading import Source
from newsim.spark.storage.deletion_log import DeletionLog
from newsim.spark.storage.id_scope import apply_stored_id_scope, preview_scoped_ids, scope_stored_ids
from newsim.spark.storage.journal import RunContext, RunSummary, write_summary
from newsim.spark.storage.migrations import preview_migration
from newsim.spark.storage.models import store_model
from newsim.spark.storage.output_directory import Operation, OutputDirectory
from newsim.spark.storage.staging import Staging

logger = logging.getLogger(__name__)


def _open_sources(run: RunContext) -> list[IncrementalSource]:
    output = run.output
    run.settings = settings = apply_stored_id_scope(run.settings, output)
    records = [record for record in (ARTICLES, COMMENTS) if settings.get_locations(record.input_name)]
    if not records:
        raise InputError("no input was named; give --comments and --articles, or name them in the settings")
    run.summary.metadata["input_paths"] = {
        record.input_name: list(map(redact_credentials, settings.get_locations(record.input_name)))
        for record in records
    }
    sources = [open_incremental_input(output, settings, record) for record in records]
    if not output.relevance.exists() and len(sources) < 2:
        raise InputError(f"the first run into {output.location} needs both inputs; give --articles and --comments")
    for record in records:
        output.get_table(record).find_missing_kept_columns(get_kept_types(run, record))
    return sources


def _select_model(run: RunContext) -> ModelArtifact | None:
    artifact, state = run.output.resolve_model(run.settings.model), run.output.state
    if artifact is None or artifact.model_id not in state.replaced_model_ids:
        return artifact
    logger.warning(
        f"model {artifact.model_id} was replaced by promote or rollback, so the live model {state.live_model_id} "
        "is used; remove `model` from the settings, or return to it with `newsim promote`"
    )
    return run.output.resolve_model()


def _is_id_scope_new(run: RunContext) -> bool:
    is_stored_unscoped = run.output.relevance.exists() and not run.output.state.has_article_scoped_ids
    return is_stored_unscoped and run.settings.input.comments.id_scope == "article"


def _has_unread_data(source: Source) -> bool:
    """Return False if all of `source` is files that earlier runs have read."""
    return bool(source.layouts or source.files or not source.skipped_file_count)


def _read_inputs(run: RunContext, sources: list[IncrementalSource]) -> Inputs:
    """Read the articles first, since a comment may name its article by title or URL."""
    run.summary.counts["files_skipped"] += sum(each.source.skipped_file_count for each in sources)
    run.summary.metadata["source_versions"] = {}
    if not (sources := [each for each in sources if _has_unread_data(each.source)]):
        return {}
    inputs, articles = {}, run.output.features.read().select("article_id", "title", "url")
    for incremental_source in sources:
        source = incremental_source.source
        validated_input = ingest_source(source, run.staging, run.settings.input, articles)
        input_name = source.spec.record.input_name
        inputs[input_name] = (validated_input, incremental_source.log)
        if source.spec.record is ARTICLES:
            articles = validated_input.valid_rows.select(*articles.columns).union(articles)
        run.summary.counts.update(
            {
                f"{input_name}_read": validated_input.row_count,
                "rejected" if source.spec.record is COMMENTS else "articles_rejected": validated_input.rejected_count,
                "unreadable_times": validated_input.unreadable_time_count,
                "files_read": len(source.files),
            }
        )
    run.summary.metadata["source_versions"] = {
        f"{input_name}{index or ''}": delta_read.offset.version
        for input_name, (validated_input, _) in inputs.items()
        for index, delta_read in enumerate(validated_input.source.delta_reads.values())
    }
    return inputs


def _train_model(run: RunContext, inputs: Inputs) -> ModelArtifact:
    logger.info(f"there is no --model and {run.output.location} has none, so one is being trained")
    articles, comments = (inputs[record.input_name][0].versioned_rows for record in (ARTICLES, COMMENTS))
    artifact = train_initial_model(run.settings, articles, comments)
    store_model(artifact, run.output.models)
    logger.info(f"it is stored in {run.output.models / artifact.model_id}; for a better one, see jobs/train_model.py")
    return artifact


def _append_rejects(run: RunContext, rejects: DataFrame) -> None:
    deletion_log = DeletionLog(run.output)
    for kind in ("comment_id", "article_id"):
        rejects = deletion_log.clear_erased_ids(rejects, kind)
    run.output.rejects.append(rejects.withColumn("run_id", F.lit(run.summary.run_id)).coalesce(1))


def _record_inputs(run: RunContext, inputs: Inputs, plan: Plan) -> None:
    """Log the rejects, the files and the offsets. This is last, so that a run that fails reads the same again."""
    for input_name, (validated_input, log) in inputs.items():
        if validated_input.rejected_count:
            _append_rejects(run, validated_input.select_rejects())
        if run.settings.since or run.settings.until:  # such a run has left rows unread
            continue
        log.record_files(validated_input, run.summary.run_id)
        if not plan.get_changes(input_name).withheld_count:
            run.output.relevance.set_properties(log.build_offset_properties(validated_input))


def _check_inputs(run: RunContext, inputs: Inputs, plan: Plan) -> None:
    for input_name, (validated_input, _) in inputs.items():
        run.summary.alarms += alarms.check_reject_rate(validated_input, run.settings.alarms)
        run.summary.alarms += alarms.check_withheld_deletions(
            validated_input, plan.get_changes(input_name).withheld_count
        )
        if input_name == COMMENTS.input_name:
            run.summary.alarms += alarms.check_empty_input(validated_input, run.settings.alarms)
    if run.settings.get_locations(COMMENTS.input_name):
        run.summary.alarms += alarms.check_staleness(run.output.relevance.read(), run.settings.alarms)


def run_scoring(spark: SparkSession, settings: Settings) -> RunSummary:
    in_range = build_time_range_filter(spark, settings)
    with open_run(spark, settings, "score") as run:
        with run.summary.time_stage("open"):
            sources, artifact = _open_sources(run), _select_model(run)
        run.has_begun = True
        with run.summary.time_stage("read"):
            inputs = _read_inputs(run, sources)
        if artifact is None:
            with run.summary.time_stage("training"):
                artifact = _train_model(run, inputs)
        if _is_id_scope_new(run):
            run.output.begin_operation(Operation.SCOPE_IDS)
            scope_stored_ids(run.output)
        plan = update_tables(run, inputs, artifact, in_range, settings.scoring)
        complete_erasure(run)
        with run.summary.time_stage("tables"):
            _record_inputs(run, inputs, plan)
        _check_inputs(run, inputs, plan)
        for advice in list_advice(run.output, artifact, plan):
            logger.info(advice)
    return run.summary


def plan_dry_run(spark: SparkSession, settings: Settings) -> RunSummary:
    """Count the pending work, without taking the lease or writing to the output."""
    output = OutputDirectory(HadoopPath(spark, settings.output))
    run = RunContext(spark, settings, output, Staging(), RunSummary("dry-run"))
    preview_migration(output)
    in_range, sources, artifact = build_time_range_filter(spark, settings), _open_sources(run), _select_model(run)
    if _is_id_scope_new(run):
        preview_scoped_ids(output)
    _, thresholds = decide_state(run, artifact, settings.scoring)
    plan = make_plan(run, _read_inputs(run, sources), artifact, thresholds, in_range)
    run.summary.counts.update(reflagged=plan.statistics.misflagged_count, removed=plan.comments.removed_count)
    run.summary.finish()
    write_summary(spark, settings, run.summary)
    return run.summary
