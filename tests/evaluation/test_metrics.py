import numpy as np
import pytest
from scipy.special import expit

from newsim.evaluation.metrics import compute_auc, compute_calibration_error, compute_classification_metrics
from newsim.scoring.calibration import find_most_accurate_threshold
from newsim.scoring.logistic_regression import fit_logistic_regression


def generate_labelled_log_odds(sample_count, standard_deviation, seed=0):
    """Return true log-odds, and labels sampled from them."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(1.5, standard_deviation, sample_count)
    return log_odds, rng.random(sample_count) < expit(log_odds)


def test_metrics_match_worked_example():
    metrics = compute_classification_metrics(np.array([1, 1, 1, 0, 0], bool), np.array([1, 0, 0, 0, 0], bool))
    assert metrics == pytest.approx(
        {"accuracy": 0.6, "precision": 1, "recall": 1 / 3, "f1": 0.5, "macro_f1": (0.5 + 2 / 3) / 2}
    )
    assert compute_auc(np.array([0.9, 0.5]), np.array([0.5, 0.1])) == 0.875
    assert compute_auc(np.array([0.9]), np.array([])) is None


def test_calibration_corrects_overconfident_log_odds():
    log_odds, labels = generate_labelled_log_odds(5000, 3)
    overconfident = 2.5 * log_odds - 2
    slope, intercept = fit_logistic_regression(overconfident[:, None], labels, (1, 0))
    scores = expit(slope * overconfident + intercept)
    assert compute_calibration_error(labels, expit(overconfident)) > 0.05
    assert compute_calibration_error(labels, scores) < 0.02
    assert find_most_accurate_threshold(scores, labels) == pytest.approx(0.5, abs=0.1)
