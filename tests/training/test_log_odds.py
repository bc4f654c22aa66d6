import numpy as np
import pytest
import torch

from newsim.model import network
from newsim.schema.verdicts import KINDS, OFF_TOPIC, SPECIFIC
from newsim.scoring import calibration


@pytest.mark.parametrize("kinds", [KINDS, KINDS[::-1], (SPECIFIC, OFF_TOPIC)])
def test_numpy_relevance_log_odds_equal_torch_log_odds(kinds):
    # The largest scale overflows an implementation that exponentiates the logits directly.
    scales = np.repeat([1, 10, 1000], 100)[:, None]
    logits = scales * np.random.default_rng(0).normal(size=(len(scales), len(kinds)))
    expected = network.compute_relevance_log_odds(torch.from_numpy(logits), kinds).numpy()
    actual = calibration.compute_relevance_log_odds(logits, kinds)
    np.testing.assert_allclose(actual, expected, atol=1e-9, equal_nan=False)
