"""Fitting of the combiners: the second stage's weights, the routing threshold and the group offsets."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from newsim.artifact.manifest import Calibration, Combiner
from newsim.context.cascade import compute_first_stage_log_odds, find_combiner_indices, route_comments
from newsim.context.features import GROUP_COUNT, ContextFeatures
from newsim.scoring.logistic_regression import fit_logistic_regression
from newsim.scoring.thresholds import MIN_VALIDATION_SCORES, compute_flag_threshold
from newsim.training.context.variants import VARIANT_COUNT

# A prior standard deviation of 0.1 around equal weights. Unpenalised, a few hundred labels give noisy ones.
_EQUAL_WEIGHTS_PENALTY = 50.0
_REFERENCE_RATE = 0.01
# A group of comments with a higher false positive rate than this has its scores raised.
_MAX_GROUP_RATE = 0.0125
_MIN_GROUP_SIZE = 300
# The fraction of the detectable sampled negatives that the first stage may clear.
_MAX_ROUTING_LOSS = 0.02
# The fraction of posted comments that always reach the network, so that a higher threshold flags well too.
_MIN_ROUTED_FRACTION = 0.1
# Without an opening the first stage ranks poorly, and routing fewer comments than this lowers the AUC.
_MIN_ROUTED_FRACTION_WITHOUT_OPENING = 0.5


@dataclass(frozen=True)
class Sample:
    """Examples under every context variant. All arrays have VARIANT_COUNT rows for each example."""

    features: ContextFeatures
    relevant: np.ndarray
    network_log_odds: np.ndarray

    @classmethod
    def from_variants(cls, features: ContextFeatures, relevant: np.ndarray, network_log_odds: np.ndarray) -> "Sample":
        return cls(features, np.tile(relevant, VARIANT_COUNT), np.tile(network_log_odds, VARIANT_COUNT))

    def select(self, rows: np.ndarray) -> "Sample":
        return Sample(self.features.select(rows), self.relevant[rows], self.network_log_odds[rows])

    def select_real_context(self) -> "Sample":
        return self.select(np.arange(len(self.relevant) // VARIANT_COUNT))

    def split_by_combiner(self, combiners: list[Combiner]) -> list["Sample"]:
        indices = find_combiner_indices([combiner.min_opening_size for combiner in combiners], self.features)
        return [self.select(indices == index) for index in range(len(combiners))]

    def compute_log_odds(self, combiners: list[Combiner]) -> np.ndarray:
        routing = route_comments(combiners, self.features)
        return routing.slopes * self.network_log_odds + routing.intercepts

    def estimate_threshold(self, log_odds: np.ndarray, false_positive_rate: float) -> float:
        """Return the log-odds at `false_positive_rate`, for a sample of posted comments and sampled negatives."""
        posted, negatives = (np.sort(log_odds[rows]).tolist() for rows in (self.relevant, ~self.relevant))
        calibration = Calibration(relevant_scores=posted, off_topic_scores=negatives, is_labelled=False)
        return compute_flag_threshold(calibration, false_positive_rate)


def _fit_second_stage(combiner: Combiner, sample: Sample, is_labelled: bool) -> Combiner:
    """The stages get equal weights, which only labels move: context predicts posting better than relevance."""
    inputs = np.column_stack([sample.network_log_odds, compute_first_stage_log_odds(combiner, sample.features)])
    sums = inputs.sum(axis=1, keepdims=True)
    weights = fit_logistic_regression(sums, sample.relevant, (0.6, 0), min_weight=0.05)[[0, 0, 1]]
    if is_labelled:
        weights = fit_logistic_regression(inputs, sample.relevant, weights.tolist(), _EQUAL_WEIGHTS_PENALTY, 0.05)
    return combiner.model_copy(update={"weights": tuple(weights.tolist())})


def _fit_routing(combiner: Combiner, sample: Sample) -> Combiner:
    """Clear the comments above nearly all sampled negatives that both stages together would flag."""
    if sample.relevant.sum() < _MIN_GROUP_SIZE:
        return combiner
    first_stage = compute_first_stage_log_odds(combiner, sample.features)
    log_odds = sample.compute_log_odds([combiner])
    is_detected = ~sample.relevant & (log_odds < sample.estimate_threshold(log_odds, _REFERENCE_RATE))
    if is_detected.sum() < MIN_VALIDATION_SCORES:
        return combiner
    routed_fraction = _MIN_ROUTED_FRACTION if combiner.min_opening_size else _MIN_ROUTED_FRACTION_WITHOUT_OPENING
    clear_from = (
        max(
            np.quantile(first_stage[is_detected], 1 - _MAX_ROUTING_LOSS),
            np.quantile(first_stage[sample.relevant], routed_fraction),
        )
        .round(4)
        .item()
    )
    rows = first_stage >= clear_from
    # The targets are the scores of both stages, which labels may have calibrated differently from `sample`.
    weights = fit_logistic_regression(first_stage[rows, None], expit(log_odds[rows]), (1, 1), min_weight=0.05)
    return combiner.model_copy(update={"clear_from": clear_from, "cleared_weights": tuple(weights.tolist())})


def _fit_group_offsets(combiner: Combiner, sample: Sample, reference_threshold: float) -> Combiner:
    """Move the combiner's own threshold to `reference_threshold`, and raise any group that is flagged too often."""
    if sample.relevant.sum() < _MIN_GROUP_SIZE:
        return combiner
    log_odds = sample.compute_log_odds([combiner])
    own_threshold = sample.estimate_threshold(log_odds, _REFERENCE_RATE)
    offsets = []
    for group_index in range(GROUP_COUNT):
        group = sample.select(rows := sample.features.group_indices == group_index)
        is_measurable = group.relevant.sum() >= _MIN_GROUP_SIZE
        threshold = group.estimate_threshold(log_odds[rows], _MAX_GROUP_RATE) if is_measurable else own_threshold
        offsets.append(round(reference_threshold - min(threshold, own_threshold), 4))
    return combiner.model_copy(update={"group_offsets": tuple(offsets)})


def fit_combiners(
    first_stages: list[Combiner], posted_sample: Sample, labelled_sample: Sample | None, use_cascade: bool
) -> list[Combiner]:
    """Fit the weights on `labelled_sample`, if there is one, and the rest on posted comments and sampled negatives."""
    sample = labelled_sample or posted_sample
    combiners = [
        _fit_second_stage(combiner, part, labelled_sample is not None)
        for combiner, part in zip(first_stages, sample.split_by_combiner(first_stages), strict=True)
    ]
    parts = posted_sample.split_by_combiner(combiners)
    if use_cascade:
        combiners = [_fit_routing(each, part) for each, part in zip(combiners, parts, strict=True)]
    real_sample = posted_sample.select_real_context()
    if real_sample.relevant.sum() < _MIN_GROUP_SIZE:
        return combiners
    threshold = real_sample.estimate_threshold(real_sample.compute_log_odds(combiners), _REFERENCE_RATE)
    return [_fit_group_offsets(each, part, threshold) for each, part in zip(combiners, parts, strict=True)]
