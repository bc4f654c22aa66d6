import numpy as np
import pytest
from scipy.special import expit

from newsim.artifact.manifest import Calibration
from newsim.config.scoring import ScoringSettings
from newsim.errors import InputError
from newsim.scoring.flag_quality import estimate_flag_quality
from newsim.scoring.site_calibration import build_site_calibration
from newsim.scoring.thresholds import explain_no_hiding, select_thresholds

SETTINGS = ScoringSettings()


def generate_site(rng):
    is_relevant = rng.random(50_000) > 0.04
    return expit(rng.normal(np.where(is_relevant, 2, -3), 1.5)), is_relevant


@pytest.mark.parametrize("old_threshold", [0.05, 0.2, 0.5])
def test_a_stratified_sample_keeps_the_false_positive_rate(old_threshold):
    rng, rates = np.random.default_rng(0), []
    scores, is_relevant = generate_site(rng)
    strata = [np.flatnonzero(scores < old_threshold), np.flatnonzero(scores >= old_threshold)]
    for _ in range(50):
        labels = [
            (scores[i], is_relevant[i], len(stratum) / 300) for stratum in strata for i in rng.choice(stratum, 300)
        ]
        calibration = build_site_calibration(Calibration(), labels)
        rates.append((scores[is_relevant] < select_thresholds(calibration, SETTINGS).relevant_from).mean())
    assert 0.006 < np.mean(rates) < 0.011
    _, rate, low, high = estimate_flag_quality(calibration, old_threshold, 0.04).metrics[0]
    assert low <= rate <= high and rate == pytest.approx((scores[is_relevant] < old_threshold).mean(), abs=0.015)


def test_few_labels_can_only_lower_the_threshold_for_hiding():
    original = Calibration(relevant_scores=np.linspace(0.1, 1, 2000).tolist(), off_topic_scores=[0.01] * 100)
    hide_below = select_thresholds(original, SETTINGS).hide_below
    labels = [(0.9, True, 1.0)] * 200
    assert select_thresholds(build_site_calibration(original, labels), SETTINGS).hide_below == hide_below > 0.05
    calibration = build_site_calibration(original, [*labels, (0.05, True, 1.0)])
    assert select_thresholds(calibration, SETTINGS).hide_below == 0.05
    assert explain_no_hiding(calibration, SETTINGS) is None
    with pytest.raises(InputError, match="has 99 comments labelled relevant"):
        build_site_calibration(original, labels[:99])


def test_the_reason_for_hiding_nothing_is_named():
    assert "validated on 500 on-topic" in explain_no_hiding(Calibration(relevant_scores=[0.5] * 500), SETTINGS)
    inaccurate = Calibration(relevant_scores=[0.5] * 2000, off_topic_scores=[0.6] * 100)
    assert "scoring.hide_precision=0.9" in explain_no_hiding(inaccurate, SETTINGS)
