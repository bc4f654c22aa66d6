"""The `newsim calibrate` command."""

from argparse import Namespace

from newsim.analysis.overrides import DecisionStore
from newsim.analysis.random_sample import RandomSample
from newsim.cli.analysis import open_warehouse
from newsim.cli.evaluation import compute_predictions
from newsim.cli.jobs import report_run
from newsim.cli.spark_session import open_spark_session
from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.evaluation.summary import select_scored_rows
from newsim.schema.verdicts import EMPTY
from newsim.scoring.site_calibration import WeightedLabel
from newsim.spark.commands.calibrate import calibrate_thresholds


def _score_label_files(settings: Settings) -> tuple[str, list[WeightedLabel]]:
    predictions, artifact, _ = compute_predictions(settings.model_copy(update={"model": None}))
    rows = select_scored_rows(predictions)
    # The other pairs of `label export` were selected by their score.
    rows = rows[(rows.origin.isna() | (rows.origin == "random")) & (rows.verdict != EMPTY) & (rows.kind != EMPTY)]
    return artifact.model_id, [(score, label, 1.0) for score, label in zip(rows.score, rows.label, strict=True)]


def _read_random_sample(settings: Settings) -> tuple[str, list[WeightedLabel]]:
    warehouse = open_warehouse(settings)
    (store := DecisionStore(warehouse)).refresh()
    sample = RandomSample(store, warehouse.read_all_thresholds())
    if not sample.has_labels_in_each_stratum():
        raise InputError("the random sample has too few labels; label more of it in `newsim review`, or pass --labels")
    return str(warehouse.state.live_model_id), sample.read_labels()


def calibrate(settings: Settings, options: Namespace) -> int:
    labelled_scores = None
    if options.label_files:
        labelled_scores = _score_label_files(settings.model_copy(update={"labels": options.label_files}))
    elif not options.reset:
        labelled_scores = _read_random_sample(settings)
    with open_spark_session(settings) as spark:
        return report_run(calibrate_thresholds(spark, settings.apply_sample_defaults(), labelled_scores))
