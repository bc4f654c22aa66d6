"""The expected quality of the off-topic flag, estimated from a model's validation scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from newsim.artifact.manifest import Calibration
from newsim.evaluation.metrics import compute_precision_at_prevalence
from newsim.scoring.site_calibration import get_weights
from newsim.scoring.thresholds import estimate_error_rates

_BOOTSTRAP_SAMPLE_COUNT = 200


@dataclass(frozen=True)
class FlagQuality:
    source: str
    # Each metric's name, value, and the bounds of its 95% interval.
    metrics: list[tuple[str, float, float, float]]


def estimate_flag_quality(
    calibration: Calibration, threshold: float, off_topic_share: float, format_text: Callable[..., str] = str.format
) -> FlagQuality | None:
    """Return None if the validation set lacks one of the two classes. `format_text` may translate the names."""
    samples = (calibration.relevant_scores, calibration.off_topic_scores)
    if not all(samples):
        return None

    def compute_metrics(*class_indices: np.ndarray) -> np.ndarray:
        columns = {
            f"{class_name}_{column_name}": np.take(values, indices).tolist()
            for column_name, class_values in (("scores", samples), ("weights", get_weights(calibration)))
            for class_name, values, indices in zip(("relevant", "off_topic"), class_values, class_indices, strict=True)
        }
        sample = calibration.model_copy(update=columns)
        rate, recall = estimate_error_rates(sample, np.array([threshold]))
        return np.concatenate([rate, recall, compute_precision_at_prevalence(recall, rate, off_topic_share)])

    rng = np.random.default_rng(0)
    resampled = [
        compute_metrics(*(np.sort(rng.choice(len(scores), len(scores))) for scores in samples))
        for _ in range(_BOOTSTRAP_SAMPLE_COUNT)
    ]
    names = [
        format_text(name, off_topic_share)
        for name in ("false positive rate", "recall", "precision if {:.0%} of comments are off topic")
    ]
    estimates = compute_metrics(*(np.arange(len(scores)) for scores in samples))
    columns = (estimates, *np.quantile(resampled, [0.025, 0.975], axis=0))
    source = (
        "{:,} relevant and {:,} off-topic labels"
        if calibration.is_labelled
        else "{:,} posted comments and {:,} sampled negatives, without labels"
    )
    return FlagQuality(
        format_text(source, *map(len, samples)), list(zip(names, *(each.tolist() for each in columns), strict=True))
    )
