"""The `newsim evaluate` command."""

import json
from argparse import Namespace
from dataclasses import replace
from typing import Any

import pandas as pd

from newsim.analysis.formats import format_table
from newsim.artifact.directory import ModelArtifact
from newsim.cli.spark_session import open_spark_session
from newsim.config.inputs import SourceSettings
from newsim.config.scoring import ScoringSettings
from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.evaluation.summary import summarise_predictions
from newsim.schema.tables import FEATURES
from newsim.scoring.stored_settings import apply_stored_settings
from newsim.scoring.thresholds import explain_no_hiding, select_thresholds
from newsim.spark.commands.evaluate import predict_labels
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.storage.calibrations import read_calibration
from newsim.spark.storage.output_directory import OutputDirectory

# The class or classes that each top-level metric describes.
_CLASS_NAMES = (
    dict.fromkeys(["precision", "recall", "f1"], "of relevant")
    | dict.fromkeys(["accuracy", "macro_f1", "auc", "calibration_error"], "of both classes")
    | {"reads": "(auc of specific against off_topic)"}
)


def compute_predictions(settings: Settings) -> tuple[pd.DataFrame, ModelArtifact, ScoringSettings]:
    """Score the labels. The model, its thresholds and the articles default to those of the output directory."""
    with open_spark_session(settings) as spark:
        output = OutputDirectory(HadoopPath(spark, settings.apply_sample_defaults().output))
        artifact = output.resolve_model(settings.model)
        if artifact is None or not (settings.articles or output.state.live_model_id):
            raise InputError("pass --model and --articles, or an --output that has a live model")
        if not settings.model:
            settings = settings.model_copy(update={"scoring": apply_stored_settings(output.state, settings.scoring)})
            calibration = read_calibration(output, artifact.model_id, artifact.manifest.calibration)
            artifact = replace(artifact, manifest=artifact.manifest.model_copy(update={"calibration": calibration}))
        stored_comments = None
        if not settings.articles:
            stored_comments = output.relevance.read()
            input_settings = settings.input.model_copy(update={"articles": SourceSettings()})
            settings = settings.model_copy(
                update={"articles": (output.location / FEATURES).uri, "input": input_settings}
            )
        return predict_labels(spark, settings, artifact, stored_comments), artifact, settings.scoring


def _print_summary(summary: dict[str, Any], no_hiding_reason: str | None) -> None:
    print(f"model {summary['model_id']}, threshold {summary['threshold']}, {summary['pairs']:,} labelled pairs\n")
    flag, hiding_metrics, header = summary["off_topic"], summary["safe_to_hide"], ["metric", "value", "95% from", "to"]
    prevalence = f"if {flag['off_topic_share']:.0%} of comments are off topic"
    print(
        f"The off_topic flag: {flag['flagged']:,} pairs are flagged, and {flag['correctly_flagged']:,} of them rightly."
    )
    flag_names = {
        "labelled_precision": "precision of off_topic, on these labels",
        "precision": f"precision of off_topic, {prevalence}",
        "recall": "recall of off_topic",
        "false_positive_rate": "false positive rate: relevant comments flagged",
    }
    flag_rows = [(title, flag[key], *flag["intervals"].get(key, (None, None))) for key, title in flag_names.items()]
    print(format_table(header, flag_rows))
    if hiding_metrics["precision"] is None:
        print(f"safe_to_hide: {no_hiding_reason or 'no pair is below the threshold for hiding'}\n")
    else:
        print(
            f"safe_to_hide: {hiding_metrics['hidden']:,} pairs, with precision {hiding_metrics['precision']:.3f} "
            f"{prevalence}, and recall {hiding_metrics['recall']:.3f} of off_topic\n"
        )
    print("The class relevant against off_topic and empty together, at the class balance of these labels:")
    intervals = summary["intervals"] | {"calibration_error": (None, None)}
    print(format_table(header, [(f"{key} {_CLASS_NAMES[key]}", summary[key], *intervals[key]) for key in intervals]))
    for column in ("kind", "origin"):
        if group_metrics := summary[f"by_{column}"]:
            print(
                format_table(
                    [column, *next(iter(group_metrics.values()))],
                    [(name, *group.values()) for name, group in group_metrics.items()],
                )
            )
    worst_error_rows = [
        (error["label"], error["score"], error["article_id"], error["text"][:40]) for error in summary["worst_errors"]
    ]
    print(format_table(["label", "score", "article_id", "worst errors"], worst_error_rows), end="")


def evaluate(settings: Settings, options: Namespace) -> None:
    predictions, artifact, scoring = compute_predictions(settings)
    thresholds = select_thresholds(artifact.manifest.calibration, scoring)
    summary = summarise_predictions(predictions, scoring.off_topic_share)
    summary |= {
        "model_id": artifact.model_id,
        "threshold": thresholds.relevant_from,
        "hide_threshold": thresholds.hide_below,
    }
    if options.predictions:
        options.predictions.parent.mkdir(parents=True, exist_ok=True)
        rows = predictions.astype({"label": "Int64"})
        rows.to_json(options.predictions, orient="records", lines=True, force_ascii=False)
    if options.json:
        print(json.dumps(summary, ensure_ascii=False))
    else:
        _print_summary(summary, explain_no_hiding(artifact.manifest.calibration, scoring))
