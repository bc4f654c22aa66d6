"""Selection of the thresholds from a model's validation scores, by their false positive rate."""

from dataclasses import dataclass

import numpy as np

from newsim.artifact.manifest import Calibration
from newsim.config.scoring import ScoringSettings
from newsim.evaluation.metrics import compute_precision_at_prevalence
from newsim.scoring.site_calibration import MIN_VALIDATION_SCORES, SiteCalibration, get_weights

MAX_HIDDEN_RELEVANT_FRACTION = 0.001
# The quantile intervals of the sampled negatives' scores in which relevant comments are rare.
_CONTAMINATION_INTERVALS = ((0.0, 0.1), (0.1, 0.25))


@dataclass(frozen=True)
class Thresholds:
    relevant_from: float
    hide_below: float  # 0 if nothing is safe to hide.
    empty_below: float  # Applies to comments that look empty, and does not depend on the settings.


def estimate_contamination(posted_scores: np.ndarray, negative_scores: np.ndarray) -> float:
    """Estimate the off-topic fraction of posted comments from the sorted scores of sampled negatives.

    In any score interval, the density ratio of the two samples bounds that fraction from above. The lowest ratio is
    taken, less a standard error, because overestimating the fraction would raise the false positive rate.
    """
    estimates = []
    for interval in _CONTAMINATION_INTERVALS:
        bounds = np.quantile(negative_scores, interval)
        posted_count, negative_count = (
            np.diff(np.searchsorted(scores, bounds, "right")).item() for scores in (posted_scores, negative_scores)
        )
        density_ratio = len(negative_scores) / len(posted_scores) / max(1, negative_count)
        estimates.append((posted_count - np.sqrt(posted_count)) * density_ratio)
    return float(min(*estimates, 0.5))


def estimate_error_rates(calibration: Calibration, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected false positive rate and the recall of flagging the scores below each of `thresholds`."""
    relevant, off_topic = np.array(calibration.relevant_scores), np.array(calibration.off_topic_scores)
    relevant_weights, off_topic_weights = get_weights(calibration)
    recall = np.cumsum([0, *off_topic_weights])[np.searchsorted(off_topic, thresholds)] / (sum(off_topic_weights) or 1)
    # A new comment may fall in any of the n + 1 gaps between n scores. A gap has the weight of the score that ends it.
    cumulative_weights = np.cumsum([*relevant_weights, max(relevant_weights, default=1)])
    flagged_fraction = cumulative_weights[np.searchsorted(relevant, thresholds)] / cumulative_weights[-1]
    if calibration.is_labelled or len(off_topic) < MIN_VALIDATION_SCORES:
        return flagged_fraction, recall
    contamination = estimate_contamination(relevant, off_topic)
    corrected_fraction = (flagged_fraction - contamination * recall) / (1 - contamination)
    return np.maximum(corrected_fraction, 1 / (len(relevant) + 1)), recall


def compute_flag_threshold(calibration: Calibration, false_positive_rate: float) -> float:
    """Return the highest validation score up to which the estimated rate stays within `false_positive_rate`.

    With too few scores to estimate that rate, return the most accurate threshold.
    """
    if len(calibration.relevant_scores) < MIN_VALIDATION_SCORES:
        return calibration.threshold
    candidates = np.array(calibration.relevant_scores)
    rates = np.maximum.accumulate(estimate_error_rates(calibration, candidates)[0])
    return float(candidates[rates <= false_positive_rate].max(initial=candidates[0]))


def compute_hide_threshold(calibration: Calibration, off_topic_share: float, precision: float) -> float:
    """Return the highest score that hides at most 1 relevant comment in 1,000 and reaches `precision`, or 0.

    Every posted comment counts as relevant, because the contamination estimate is too coarse for this rate.
    """
    candidates = np.array(calibration.relevant_scores)
    if not len(candidates):
        return 0.0
    rates, recall = estimate_error_rates(calibration.model_copy(update={"is_labelled": True}), candidates)
    if isinstance(calibration, SiteCalibration) and rates[0] > MAX_HIDDEN_RELEVANT_FRACTION:
        # Too few labels to measure this rate can still lower the model's own threshold.
        return min(float(candidates[0]), compute_hide_threshold(calibration.original, off_topic_share, precision))
    # A site may have no adverts, so they justify only the threshold below every relevant comment.
    advert_recall = np.searchsorted(calibration.advert_scores, candidates[0]) / max(1, len(calibration.advert_scores))
    recall[0] = max(recall[0], advert_recall)
    is_precise = compute_precision_at_prevalence(recall, rates, off_topic_share) >= precision
    return float(candidates[(rates <= MAX_HIDDEN_RELEVANT_FRACTION) & is_precise].max(initial=0.0))


def explain_no_hiding(calibration: Calibration, settings: ScoringSettings) -> str | None:
    """Return why no score is safe to hide and what would change that, or None if some score is."""
    if select_thresholds(calibration, settings).hide_below:
        return None
    if isinstance(calibration, SiteCalibration) and (
        estimate_error_rates(calibration, np.zeros(1))[0] > MAX_HIDDEN_RELEVANT_FRACTION
    ):
        calibration = calibration.original
    required_count, relevant_count = round(1 / MAX_HIDDEN_RELEVANT_FRACTION), len(calibration.relevant_scores)
    if not isinstance(calibration, SiteCalibration) and relevant_count + 1 < required_count:
        return (
            f"the model marks nothing safe_to_hide: it was validated on {relevant_count:,} on-topic comments, and "
            f"showing that at most 1 in {required_count:,} would be hidden takes {required_count:,}; train on a larger "
            "archive, or label the random sample in `newsim review` and run `newsim calibrate`"
        )
    return (
        f"the model marks nothing safe_to_hide: no threshold reaches scoring.hide_precision={settings.hide_precision} "
        f"at scoring.off_topic_share={settings.off_topic_share} and hides at most 1 on-topic comment in "
        f"{required_count:,}; train with labels, or correct those two settings"
    )


def select_thresholds(calibration: Calibration, settings: ScoringSettings) -> Thresholds:
    relevant_from = settings.threshold or compute_flag_threshold(calibration, settings.false_positive_rate)
    hide_below = compute_hide_threshold(calibration, settings.off_topic_share, settings.hide_precision)
    return Thresholds(relevant_from, min(relevant_from, hide_below), calibration.threshold)
