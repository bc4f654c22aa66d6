"""Logistic regression with an L2 penalty towards given weights."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import expit


def fit_logistic_regression(
    inputs: np.ndarray | sparse.csr_matrix,
    targets: np.ndarray,
    prior: Sequence[float] | None = None,
    penalty: float = 2.0,
    min_weight: float | None = None,
) -> np.ndarray:
    """Return the weights with the intercept last. `targets` are booleans or probabilities.

    `prior`, by default zeros, keeps a small sample from overfitting.
    """
    from scipy.optimize import minimize

    initial_weights = np.zeros(inputs.shape[1] + 1) if prior is None else np.array(prior, dtype=np.float64)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, deviation = inputs @ weights[:-1] + weights[-1], weights - initial_weights
        residuals = expit(log_odds) - targets
        loss = (np.logaddexp(0, log_odds) - targets * log_odds).sum() + penalty * deviation @ deviation
        return float(loss), np.append(inputs.T @ residuals, residuals.sum()) + 2 * penalty * deviation

    bounds = None if min_weight is None else [*[(min_weight, None)] * inputs.shape[1], (None, None)]
    return minimize(compute_loss, initial_weights, jac=True, method="L-BFGS-B", bounds=bounds).x.round(4)
