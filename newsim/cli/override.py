"""The `newsim override` command."""

import logging
import os
from argparse import Namespace
from collections.abc import Collection, Mapping

from newsim.analysis.formats import replace_control_characters
from newsim.analysis.local_overrides import apply_queue_locally
from newsim.analysis.override_files import read_decisions
from newsim.analysis.overrides import DecisionStore
from newsim.analysis.warehouse import Warehouse
from newsim.config.paths import is_on_local_disk
from newsim.config.settings import Settings
from newsim.errors import InputError, NewsimError, describe_failure
from newsim.schema.overrides import OVERRIDE_BY_VERDICT, Decision

logger = logging.getLogger(__name__)


def _collect_decisions(options: Namespace) -> dict[str, Decision]:
    if options.file and not options.comment_ids:
        return read_decisions(options.file, options.verdict, options.note)
    if options.file or not (options.comment_ids and options.verdict):
        raise InputError("give either comment ids with --verdict, or --file; see `newsim override --help`")
    return dict.fromkeys(options.comment_ids, Decision(OVERRIDE_BY_VERDICT[options.verdict], options.note))


def _report_saved(decisions: Mapping[str, Decision], saved_ids: Collection[str], output_directory: str) -> None:
    missing_ids = [replace_control_characters(comment_id) for comment_id in decisions if comment_id not in saved_ids]
    for comment_id in missing_ids:
        print(comment_id)
    if not saved_ids:
        raise InputError(f"there is no comment with any of these ids in {output_directory}; check the ids and --output")
    skipped = "; standard output lists the ids that are not stored" if missing_ids else ""
    logger.info(f"saved {len(saved_ids):,} of {len(decisions):,} decisions{skipped}")


def _report_deferral(error: NewsimError) -> int:
    logger.info(f"the next run to finish does the rest ({describe_failure(error)})")
    return 0


def _override_with_spark(settings: Settings, unsaved_decisions: Mapping[str, Decision]) -> int:
    # These import pyspark, which a local output does not need.
    from newsim.cli.jobs import report_run
    from newsim.cli.spark_session import open_spark_session
    from newsim.spark.commands.override import apply_overrides
    from newsim.spark.storage.override_log import enqueue_overrides_with_spark

    if "lock_wait_seconds" not in settings.scoring.model_fields_set:
        settings = settings.model_copy(update={"scoring": settings.scoring.model_copy(update={"lock_wait_seconds": 0})})
    with open_spark_session(settings) as spark:
        if unsaved_decisions:
            saved_ids = enqueue_overrides_with_spark(spark, settings.output, unsaved_decisions)
            _report_saved(unsaved_decisions, saved_ids, settings.output)
        try:
            return report_run(apply_overrides(spark, settings))
        except NewsimError as error:
            return _report_deferral(error)


def override(settings: Settings, options: Namespace) -> int:
    """Queue the decisions, which needs no lease, and then apply them unless another run holds the output."""
    settings, decisions = settings.apply_sample_defaults(), _collect_decisions(options)
    # Under spark-submit, a path without a scheme may be on the cluster's default file system.
    if not is_on_local_disk(settings.output) or "PYSPARK_GATEWAY_PORT" in os.environ:
        return _override_with_spark(settings, decisions)
    store = DecisionStore(Warehouse(settings.output, only_comments=True))
    store.enqueue(decisions)
    _report_saved(decisions, store.find_comments(decisions), store.warehouse.location)
    try:
        if is_applied := apply_queue_locally(store):
            logger.info("applied them to comment_relevance")
        # Write-back to the site's database is a step of a Spark run.
        return 0 if is_applied and not settings.publish.url else _override_with_spark(settings, {})
    except NewsimError as error:
        return _report_deferral(error)
