"""The cascade: which comments go to the network, and how its log-odds combine with the context features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from newsim.artifact.manifest import Combiner
from newsim.context.features import ContextFeatures


@dataclass(frozen=True)
class Routing:
    """A comment's calibrated log-odds are `slope` * the network's log-odds + `intercept`. Arrays are [comments]."""

    is_routed: np.ndarray
    slopes: np.ndarray  # 0 unless `is_routed`
    intercepts: np.ndarray
    # The same for the log-odds of an advert. The intercept is -inf for a comment that does not resemble one.
    advert_slopes: np.ndarray
    advert_intercepts: np.ndarray

    @classmethod
    def route_all(cls, comment_count: int, slope: float = 1, intercept: float = 0) -> "Routing":
        return cls(*(np.full(comment_count, value) for value in (True, float(slope), float(intercept), 1.0, 0.0)))


def find_combiner_indices(min_opening_sizes: Sequence[int], features: ContextFeatures) -> np.ndarray:
    return np.searchsorted(min_opening_sizes, features.opening_sizes, "right") - 1


def compute_first_stage_log_odds(combiner: Combiner, features: ContextFeatures) -> np.ndarray:
    weights = np.array([combiner.feature_weights, *combiner.hidden_weights]).T
    values = features.values[:, : len(weights) - 1]
    if combiner.feature_bounds:
        values = values.clip(combiner.feature_bounds[0], combiner.feature_bounds[1])
    units = values @ weights[:-1] + weights[-1]
    return units[:, 0] + np.tanh(units[:, 1:]) @ combiner.output_weights


def route_comments(combiners: Sequence[Combiner], features: ContextFeatures) -> Routing:
    indices = find_combiner_indices([combiner.min_opening_size for combiner in combiners], features)
    routing = Routing.route_all(len(indices))
    for index, combiner in enumerate(combiners):
        selected = features.select(rows := indices == index)
        log_odds = compute_first_stage_log_odds(combiner, selected)
        clear_from = np.inf if combiner.clear_from is None else combiner.clear_from
        routing.is_routed[rows] = is_routed = (log_odds < clear_from) | selected.resembles_advert
        network_weight, context_weight, intercept = combiner.weights
        cleared_slope, cleared_intercept = combiner.cleared_weights
        routing.slopes[rows] = network_weight * is_routed
        routing.intercepts[rows] = np.take(combiner.group_offsets, selected.group_indices) + np.where(
            is_routed, context_weight * log_odds + intercept, cleared_slope * log_odds + cleared_intercept
        )
        routing.advert_slopes[rows], margin_weight = combiner.advert_weights
        routing.advert_intercepts[rows] = np.where(
            selected.resembles_advert, margin_weight * selected.advert_margins, -np.inf
        )
    return routing
