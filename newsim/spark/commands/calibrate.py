"""Resets the live model's thresholds from labels, and re-flags the stored scores."""

import logging

from pyspark.sql import SparkSession

from newsim.config.settings import Settings
from newsim.errors import OutputBusyError
from newsim.scoring.site_calibration import WeightedLabel, build_site_calibration
from newsim.spark.commands.update import complete_update, open_run
from newsim.spark.storage.calibrations import replace_calibration
from newsim.spark.storage.journal import RunSummary
from newsim.spark.storage.output_directory import Operation

logger = logging.getLogger(__name__)


def calibrate_thresholds(
    spark: SparkSession, settings: Settings, labelled_scores: tuple[str, list[WeightedLabel]] | None
) -> RunSummary:
    """`labelled_scores` holds a model_id and the labels with that model's scores. None restores the model's own."""
    with open_run(spark, settings, "calibrate") as run:
        output, old_state, calibration = run.output, run.output.state, None
        model_id = str(old_state.live_model_id)
        if labelled_scores:
            if labelled_scores[0] != model_id:
                raise OutputBusyError(f"another run made {model_id} the live model meanwhile; rerun the command")
            calibration = build_site_calibration(output.read_manifest(model_id).calibration, labelled_scores[1])
        run.has_begun = True
        output.begin_operation(Operation.UPDATE)
        replace_calibration(output, model_id, calibration)
        complete_update(run)
        for name, key in (("threshold", "relevant_from"), ("hide_threshold", "hide_below")):
            logger.info(f"{name} was {old_state.thresholds.get(key)} and is {output.state.thresholds[key]}")
        if "threshold" in old_state.threshold_settings:
            logger.warning(
                "the output keeps a fixed --threshold, so the labels set only hide_threshold; "
                "give the scoring job --false-positive-rate to use them for both"
            )
    return run.summary
