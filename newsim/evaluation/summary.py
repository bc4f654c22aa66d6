"""The metrics that `newsim evaluate` prints."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from newsim.evaluation.flags import compute_flag_metrics
from newsim.evaluation.metrics import (
    compute_auc,
    compute_calibration_error,
    compute_classification_metrics,
    compute_precision_at_prevalence,
)
from newsim.schema.verdicts import EMPTY, OFF_TOPIC, RELEVANT, SPECIFIC

_WORST_ERROR_COUNT = 10
_BOOTSTRAP_SAMPLE_COUNT = 300


def compute_headline_metrics(rows: pd.DataFrame) -> dict[str, float | None]:
    """`reads` is the AUC of specific against off-topic comments: 0.5 for a model that ignores the article."""
    labels, scores = rows.label.to_numpy(), rows.score.to_numpy()
    return {
        **compute_classification_metrics(labels, rows.is_relevant.to_numpy()),
        "auc": compute_auc(scores[labels], scores[~labels]),
        "reads": compute_auc(scores[rows.kind == SPECIFIC], scores[rows.kind == OFF_TOPIC]),
    }


def select_scored_rows(predictions: pd.DataFrame) -> pd.DataFrame:
    dtypes = {"label": bool, "score": float, "is_relevant": bool, "safe_to_hide": bool}
    return predictions[predictions.score.notna()].astype(dtypes).reset_index(drop=True)


def compute_bootstrap_intervals(
    rows: pd.DataFrame, compute_metrics: Callable[[np.ndarray], dict[str, float | None]]
) -> dict[str, list[float]]:
    """Return 95% confidence intervals of `compute_metrics`, which takes an array of indices into `rows`.

    Whole articles are resampled, because the comments of a thread are correlated.
    """
    row_indices_by_article = list(rows.groupby("article_id").indices.values())
    bootstrap_samples = np.random.default_rng(0).integers(
        len(row_indices_by_article), size=(_BOOTSTRAP_SAMPLE_COUNT, len(row_indices_by_article))
    )
    bootstrap_metrics = pd.DataFrame(
        [
            compute_metrics(np.concatenate([row_indices_by_article[index] for index in sample]))
            for sample in bootstrap_samples
        ],
        dtype=float,
    )
    return {
        name: values.quantile([0.025, 0.975]).tolist()
        for name, values in bootstrap_metrics.items()
        if values.notna().any()
    }


def _compute_group_metrics(rows: pd.DataFrame, column: str) -> dict[str, dict[str, float]]:
    return {
        str(name): {
            "pairs": len(group),
            "accuracy": float((group.label == group.is_relevant).mean()),
            "wrongly_off_topic": float((group.label & (group.verdict == OFF_TOPIC)).mean()),
            "wrongly_hidden": float((group.label & group.safe_to_hide).mean()),
        }
        for name, group in rows.groupby(column)
    }


def _compute_hiding_metrics(rows: pd.DataFrame, prevalence: float) -> dict[str, float | None]:
    off_topic = ~rows.label & (rows.kind != EMPTY)
    recall, false_positive_rate = (
        float(rows.safe_to_hide[mask].mean()) if mask.any() else 0.0 for mask in (off_topic, ~off_topic)
    )
    precision = (
        float(compute_precision_at_prevalence(np.array(recall), np.array(false_positive_rate), prevalence))
        if rows.safe_to_hide.any()
        else None
    )
    return {
        "off_topic_share": prevalence,
        "precision": precision,
        "recall": recall,
        "hidden": int(rows.safe_to_hide.sum()),
    }


def summarise_predictions(predictions: pd.DataFrame, off_topic_share: float) -> dict[str, Any]:
    rows = select_scored_rows(predictions)
    errors = rows[rows.label != rows.is_relevant]
    worst_errors = errors.loc[(errors.label - errors.score).abs().nlargest(_WORST_ERROR_COUNT).index]
    metric_inputs = rows[["label", "score", "is_relevant", "kind", "verdict"]].astype(
        {"kind": "category", "verdict": "category"}
    )
    return {
        **compute_headline_metrics(rows),
        "positive_class": RELEVANT,
        "calibration_error": compute_calibration_error(rows.label.to_numpy(), rows.score.to_numpy()),
        "pairs": len(rows),
        "left_out": len(predictions) - len(rows),
        "intervals": compute_bootstrap_intervals(
            rows, lambda indices: compute_headline_metrics(metric_inputs.iloc[indices])
        ),
        "off_topic": {
            **compute_flag_metrics(rows, off_topic_share),
            "flagged": int((rows.verdict == OFF_TOPIC).sum()),
            "correctly_flagged": int(((rows.verdict == OFF_TOPIC) & ~rows.label).sum()),
            "off_topic_share": off_topic_share,
            "intervals": compute_bootstrap_intervals(
                rows, lambda indices: compute_flag_metrics(metric_inputs.iloc[indices], off_topic_share)
            ),
        },
        "safe_to_hide": _compute_hiding_metrics(rows, off_topic_share),
        "by_kind": _compute_group_metrics(rows, "kind"),
        "by_origin": _compute_group_metrics(rows, "origin"),
        "worst_errors": worst_errors[["article_id", "text", "label", "score"]]
        .astype({"label": int})
        .to_dict("records"),
    }


def compute_threshold_curve(predictions: pd.DataFrame) -> list[dict[str, float]]:
    """Return the metrics of the off-topic flag at each threshold, at the class balance of `predictions`."""
    rows = select_scored_rows(predictions)
    rows = rows[(rows.verdict != EMPTY) & (rows.kind != EMPTY)]
    flags_by_threshold = {index / 20: rows.score.to_numpy() < index / 20 for index in range(1, 20)}
    return [
        {"threshold": threshold, **compute_classification_metrics(~rows.label.to_numpy(), flagged)}
        for threshold, flagged in flags_by_threshold.items()
        if flagged.any()
    ]
