"""Binary classification metrics. The positive class is "relevant", as in the paper."""

import numpy as np


def _divide_or_zero(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else 0.0


def compute_classification_metrics(labels: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    true_positives, true_negatives = (labels & predictions).sum(), (~labels & ~predictions).sum()
    f1 = _divide_or_zero(2 * true_positives, labels.sum() + predictions.sum())
    return {
        "accuracy": _divide_or_zero(true_positives + true_negatives, len(labels)),
        "precision": _divide_or_zero(true_positives, predictions.sum()),
        "recall": _divide_or_zero(true_positives, labels.sum()),
        "f1": f1,
        "macro_f1": (f1 + _divide_or_zero(2 * true_negatives, (~labels).sum() + (~predictions).sum())) / 2,
    }


def compute_auc(positive_scores: np.ndarray, negative_scores: np.ndarray) -> float | None:
    """Return the ROC AUC of two score arrays, or None if either is empty."""
    if not len(positive_scores) or not len(negative_scores):
        return None
    sorted_negatives = np.sort(negative_scores)
    doubled_ranks = np.searchsorted(sorted_negatives, positive_scores, "left") + np.searchsorted(
        sorted_negatives, positive_scores, "right"
    )
    return float(doubled_ranks.sum() / (2 * len(positive_scores) * len(negative_scores)))


def compute_calibration_error(labels: np.ndarray, scores: np.ndarray, bin_count: int = 10) -> float:
    """Return the expected calibration error over `bin_count` bins of equal width."""
    bin_residuals = np.bincount(np.minimum((scores * bin_count).astype(int), bin_count - 1), scores - labels)
    return _divide_or_zero(np.abs(bin_residuals).sum(), len(labels))


def estimate_proportion(outcomes: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """Return the weighted mean of the boolean `outcomes`, and its 95% Wilson interval at Kish's effective size."""
    proportion, effective_size = float(np.average(outcomes, weights=weights)), weights.sum() ** 2 / (weights**2).sum()
    correction = 1.96**2 / effective_size
    centre = (proportion + correction / 2) / (1 + correction)
    margin = np.sqrt(correction * proportion * (1 - proportion) + correction**2 / 4) / (1 + correction)
    return proportion, max(0.0, float(centre - margin)), min(1.0, float(centre + margin))


def compute_precision_at_prevalence(
    recall: np.ndarray, false_positive_rate: np.ndarray, prevalence: float
) -> np.ndarray:
    """Return the precision of the off-topic flag if the fraction `prevalence` of all comments is off topic."""
    return prevalence * recall / np.maximum(prevalence * recall + (1 - prevalence) * false_positive_rate, 1e-300)
