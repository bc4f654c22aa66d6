"""Conversion of the network's logits to scores."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from newsim.schema.verdicts import ADVERT, EMPTY, OFF_TOPIC, RELEVANT_KINDS

_SCORE_DIGITS = 6


def _compute_log_odds(logits: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    logits = logits.astype(np.float64)
    return np.logaddexp.reduce(logits[:, is_selected], axis=1) - np.logaddexp.reduce(logits[:, ~is_selected], axis=1)


def compute_relevance_log_odds(logits: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
    """Return the log-odds of the relevant kinds against the others, from `logits` [pairs, kinds]."""
    return _compute_log_odds(logits, np.isin(kinds, RELEVANT_KINDS))


def compute_topic_log_odds(logits: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
    """Return the relevance log-odds given that the comment is no advert."""
    return compute_relevance_log_odds(logits[:, ~np.isin(kinds, ADVERT)], [kind for kind in kinds if kind != ADVERT])


def compute_advert_log_odds(logits: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
    """Return -inf for a network without that class."""
    return _compute_log_odds(logits, np.isin(kinds, ADVERT))


def predict_looks_empty(logits: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
    """Return whether each comment's `empty` logit exceeds those of the off-topic kinds."""
    if EMPTY not in kinds:
        return np.zeros(len(logits), dtype=bool)
    return logits[:, kinds.index(EMPTY)] > logits[:, np.isin(kinds, (OFF_TOPIC, ADVERT))].max(axis=1)


def compute_scores(log_odds: np.ndarray, advert_log_odds: np.ndarray) -> np.ndarray:
    """Return the probability that a comment is on topic and is no advert. No context can outweigh the second factor."""
    return (expit(log_odds) * expit(-advert_log_odds)).round(_SCORE_DIGITS)


def find_most_accurate_threshold(scores: np.ndarray, relevant: np.ndarray) -> float:
    """Return the threshold with the highest smoothed accuracy."""
    # Accuracy is noisy as a function of the threshold, so each label is averaged with its calibrated probability.
    candidates = np.arange(20, 81) / 100
    gains = (np.where(relevant, 1, -1) + 2 * (2 * scores - 1)) / 3
    smooth_accuracy = expit((scores - candidates[:, None]) / 0.05) @ gains - 20 * (candidates - 0.5) ** 2
    return float(candidates[smooth_accuracy.argmax()])
