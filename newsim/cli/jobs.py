"""The commands that run on Spark."""

import logging
from argparse import Namespace

from newsim.cli.spark_session import open_spark_session
from newsim.config.settings import Settings
from newsim.errors import EXIT_ALARM, InputError
from newsim.progress import format_duration
from newsim.schema.tables import COMMENT_OUTCOMES
from newsim.spark.commands.doctor import run_checks
from newsim.spark.commands.erase import erase_records
from newsim.spark.commands.maintenance import compact_tables
from newsim.spark.commands.promote import promote_model, roll_back_model, score_with_candidate
from newsim.spark.commands.register import register_tables
from newsim.spark.commands.score import plan_dry_run, run_scoring
from newsim.spark.commands.train import train_model
from newsim.spark.storage.journal import RunSummary
from newsim.training.recipes import resolve_recipe

logger = logging.getLogger(__name__)


def _format_counts(summary: RunSummary, names: tuple[str, ...]) -> str:
    return ", ".join(f"{summary.counts[name]:,} {name.replace('_', ' ')}" for name in names if summary.counts[name])


def report_run(summary: RunSummary) -> int:
    """Log `summary` and return the exit status."""
    if skipped_count := summary.counts["files_skipped"]:
        logger.info(f"skipped {skipped_count:,} files that earlier runs have read")
    if summary.counts["comments_read"]:
        logger.info(f"of {summary.counts['comments_read']:,} comments: {_format_counts(summary, COMMENT_OUTCOMES)}")
    work = (
        _format_counts(summary, ("inferred", "rescored", "reflagged", "removed", "articles_removed"))
        or "nothing inferred"
    )
    model = f" with model {summary.metadata['model_id']}" if "model_id" in summary.metadata else ""
    logger.info(f"run {summary.run_id} is done{model} in {format_duration(summary.elapsed_seconds)}: {work}")
    for alarm in summary.alarms:
        logger.info(f"alarm: {alarm}")
    return EXIT_ALARM if summary.alarms else 0


def score(settings: Settings, options: Namespace) -> int:
    settings = settings.apply_sample_defaults()
    resolve_recipe("quick", settings.training)
    with open_spark_session(settings) as spark:
        if not options.dry_run:
            return report_run(run_scoring(spark, settings))
        summary = plan_dry_run(spark, settings)
    counts = summary.counts
    print(
        f"due: {counts['due']:,} comments for the model, {counts['articles_processed']:,} articles, "
        f"{counts['reflagged']:,} to re-flag, {counts['removed']:,} to delete; "
        f"{counts['unchanged']:,} unchanged. Nothing was written."
    )
    return 0


def train(settings: Settings, options: Namespace) -> None:
    resolve_recipe(settings.recipe, settings.training)
    with open_spark_session(settings) as spark:
        train_model(spark, settings, options.directory)


def score_candidate(settings: Settings, options: Namespace) -> int:
    with open_spark_session(settings) as spark:
        return report_run(score_with_candidate(spark, settings.apply_sample_defaults(), options.model_name))


def promote(settings: Settings, options: Namespace) -> int:
    with open_spark_session(settings) as spark:
        return report_run(promote_model(spark, settings.apply_sample_defaults(), options.model_name))


def roll_back(settings: Settings, _: Namespace) -> int:
    with open_spark_session(settings) as spark:
        return report_run(roll_back_model(spark, settings.apply_sample_defaults()))


def erase(settings: Settings, options: Namespace) -> int:
    ids = {"comment_id": options.comment, "author_id": options.author, "article_id": options.article}
    if not any(ids.values()):
        raise InputError("nothing was named; give --comment, --author or --article")
    with open_spark_session(settings) as spark:
        return report_run(erase_records(spark, settings.apply_sample_defaults(), ids))


def compact(settings: Settings, options: Namespace) -> int:
    with open_spark_session(settings) as spark:
        return report_run(compact_tables(spark, settings.apply_sample_defaults(), options.retain_hours))


def register(settings: Settings, options: Namespace) -> None:
    with open_spark_session(settings, uses_catalog=True) as spark:
        names = register_tables(spark, settings.apply_sample_defaults().output, options.database)
    logger.info(f"registered in {options.database}: {', '.join(names)}")


def check_deployment(settings: Settings, _: Namespace) -> None:
    failed_names = []
    with open_spark_session(settings) as spark:
        for name, passed, finding in run_checks(spark, settings.apply_sample_defaults()):
            print(f"{'ok    ' if passed else 'FAILED'} {name}: {finding}", flush=True)
            failed_names += [] if passed else [name]
    if failed_names:
        raise InputError(f"the deployment is not ready; these checks failed: {', '.join(failed_names)}")
