"""A calibration from a site's own labels, which replaces a model's validation scores in selecting the thresholds."""

from collections.abc import Sequence
from typing import Any

from newsim.artifact.manifest import Calibration
from newsim.errors import InputError

# Fewer scores cannot show a false positive rate of 1%.
MIN_VALIDATION_SCORES = 100

# A comment's score, whether it is labelled relevant, and its sampling weight.
WeightedLabel = tuple[float, bool, float]


class SiteCalibration(Calibration):
    # The sampling weights of `relevant_scores` and `off_topic_scores`.
    relevant_weights: list[float]
    off_topic_weights: list[float]
    original: Calibration


def build_site_calibration(original: Calibration, labels: Sequence[WeightedLabel]) -> SiteCalibration:
    """Return `original` with the scores of `labels`, which must be a random sample of the site's judged comments."""
    fields: dict[str, Any] = original.model_dump() | {"is_labelled": True, "original": original}
    for name, is_relevant in (("relevant", True), ("off_topic", False)):
        members = sorted((score, weight) for score, label, weight in labels if label == is_relevant)
        fields[f"{name}_scores"] = [score for score, _ in members]
        fields[f"{name}_weights"] = [weight for _, weight in members]
    if (relevant_count := len(fields["relevant_scores"])) < MIN_VALIDATION_SCORES:
        raise InputError(
            f"the random sample has {relevant_count} comments labelled relevant, and a threshold needs "
            f"{MIN_VALIDATION_SCORES}; label more of it in `newsim review`, or pass more --labels"
        )
    return SiteCalibration(**fields)


def get_weights(calibration: Calibration) -> tuple[list[float], list[float]]:
    """Return the weights of the relevant scores and of the off-topic scores."""
    if isinstance(calibration, SiteCalibration):
        return calibration.relevant_weights, calibration.off_topic_weights
    return [1.0] * len(calibration.relevant_scores), [1.0] * len(calibration.off_topic_scores)
