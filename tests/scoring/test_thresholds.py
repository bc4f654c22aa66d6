import numpy as np
import pytest
from scipy.special import expit

from newsim.artifact.manifest import Calibration
from newsim.config.scoring import ScoringSettings
from newsim.scoring.thresholds import Thresholds, compute_hide_threshold, select_thresholds
from newsim.scoring.verdicts import decide_verdict

RELEVANT_MEAN, OFF_TOPIC_MEAN = 3.0, -3.0


def sample_scores(rng, mean, count):
    return expit(rng.normal(mean, 2, count))


def create_calibration(rng, relevant_count, contaminant_count=0, contaminant_mean=OFF_TOPIC_MEAN, is_labelled=False):
    posted = [
        *sample_scores(rng, RELEVANT_MEAN, relevant_count),
        *sample_scores(rng, contaminant_mean, contaminant_count),
    ]
    negatives = sample_scores(rng, OFF_TOPIC_MEAN, 2000)
    return Calibration(relevant_scores=sorted(posted), off_topic_scores=sorted(negatives), is_labelled=is_labelled)


def measure_mean_rate(field, settings, **sample):
    """Return the true false positive rate of a threshold, averaged over validation sets."""
    rng = np.random.default_rng(0)
    fresh_scores = sample_scores(rng, RELEVANT_MEAN, 200_000)
    thresholds = [select_thresholds(create_calibration(rng, 4000, **sample), settings) for _ in range(20)]
    return np.mean([(fresh_scores < getattr(each, field)).mean() for each in thresholds])


@pytest.mark.parametrize("rate", [0.01, 0.05])
@pytest.mark.parametrize("sample", [{"is_labelled": True}, {}, {"contaminant_count": 40}, {"contaminant_count": 160}])
def test_false_positive_rate_holds_whatever_the_contamination(rate, sample):
    actual_rate = measure_mean_rate("relevant_from", ScoringSettings(false_positive_rate=rate), **sample)
    assert 0.25 * rate < actual_rate < 1.1 * rate


def test_contaminants_that_score_below_the_sampled_negatives_do_not_raise_the_rate():
    assert measure_mean_rate("relevant_from", ScoringSettings(), contaminant_count=100, contaminant_mean=-12) < 0.011


@pytest.mark.parametrize("sample", [{"is_labelled": True}, {}])
def test_at_most_one_relevant_comment_in_a_thousand_is_hidden(sample):
    assert 0 < measure_mean_rate("hide_below", ScoringSettings(), **sample) < 0.0012


def test_hide_threshold_follows_the_settings():
    calibration = create_calibration(np.random.default_rng(0), 20_000, is_labelled=True)
    hide_threshold = compute_hide_threshold(calibration, 0.04, 0.9)
    assert compute_hide_threshold(calibration, 0.04, 0.98) < hide_threshold
    assert compute_hide_threshold(calibration, 0.005, 0.9) < hide_threshold
    thresholds = select_thresholds(calibration, ScoringSettings(threshold=hide_threshold / 2))
    assert thresholds.hide_below == thresholds.relevant_from == hide_threshold / 2


def test_adverts_justify_hiding_only_below_every_posted_comment():
    calibration = create_calibration(np.random.default_rng(0), 4000, contaminant_count=400)
    assert compute_hide_threshold(calibration, 0.04, 0.9) == 0
    calibration.advert_scores = [0.0] * 100
    assert compute_hide_threshold(calibration, 0.04, 0.9) == calibration.relevant_scores[0] > 0


def test_nothing_is_hidden_without_evidence():
    rng = np.random.default_rng(0)
    assert compute_hide_threshold(create_calibration(rng, 500, is_labelled=True), 0.04, 0.9) == 0
    inseparable = [sorted(sample_scores(rng, 0, 3000)) for _ in range(2)]
    assert (
        compute_hide_threshold(Calibration(relevant_scores=inseparable[0], off_topic_scores=inseparable[1]), 0.04, 0.9)
        == 0
    )


def test_a_small_validation_set_keeps_the_most_accurate_threshold():
    calibration = create_calibration(np.random.default_rng(0), 50)
    assert select_thresholds(calibration, ScoringSettings()).relevant_from == calibration.threshold


@pytest.mark.parametrize("threshold", [0.01, 0.99])
def test_empty_does_not_depend_on_the_threshold(threshold):
    verdicts = [decide_verdict(score, True, Thresholds(threshold, 0, 0.5)) for score in (0.3, 0.7)]
    assert [verdict == "empty" for verdict in verdicts] == [True, False]
