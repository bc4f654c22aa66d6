"""The validation set, on which a network's scores are calibrated and its thresholds are measured."""

import random
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from newsim.artifact.manifest import Calibration, Combiner
from newsim.context.cascade import route_comments
from newsim.context.features import ContextFeatures
from newsim.context.model import ContextModel
from newsim.evaluation.metrics import compute_auc, compute_classification_metrics
from newsim.schema.verdicts import ADVERT, EMPTY
from newsim.scoring.calibration import (
    compute_advert_log_odds,
    compute_scores,
    compute_topic_log_odds,
    find_most_accurate_threshold,
    predict_looks_empty,
)
from newsim.scoring.logistic_regression import fit_logistic_regression
from newsim.scoring.thresholds import MIN_VALIDATION_SCORES
from newsim.training.context.combiner_training import Sample, fit_combiners
from newsim.training.context.first_stage_training import fit_first_stages
from newsim.training.context.variants import VARIANT_COUNT, compute_feature_variants
from newsim.training.data.adverts import generate_advert
from newsim.training.data.corpus import Corpus
from newsim.training.data.sampler import ExampleGroup, add_sampled_negatives, sample_posted_comments
from newsim.training.recipes import Recipe

_MAX_LABELLED_PAIRS = 20_000
# Hiding tolerates one false positive in 1,000, and estimating that rate takes several times as many comments.
_MAX_POSTED_COMMENTS = 4_500
_NEGATIVES_PER_POSTED_COMMENT = 1 / 3
_MAX_ADVERT_COUNT = 100
# A posted comment from this advert probability up is the site's own spam, and is not taken for a relevant one.
_CERTAIN_ADVERT_PROBABILITY = 0.99
_TARGET_POSTED_COMMENTS = 1_500
_MAX_VALIDATION_FRACTION = 0.35
# With fewer relevant labels held out, the more numerous posted comments give the better thresholds.
_MIN_RELEVANT_LABELS = 2_000


@dataclass(frozen=True)
class ValidationContext:
    first_stages: list[Combiner]
    features: ContextFeatures  # VARIANT_COUNT rows for each example
    use_cascade: bool


@dataclass(frozen=True)
class ValidationSet:
    groups: list[ExampleGroup]
    context: ValidationContext | None


@dataclass(frozen=True)
class ValidationResult:
    calibration: Calibration
    combiners: list[Combiner]
    metrics: dict[str, float | None]


def _get_relevance(groups: list[ExampleGroup]) -> np.ndarray:
    return np.array([example.relevant for group in groups for example in group.examples], dtype=bool)


def choose_unlabelled_fraction(corpus: Corpus, recipe: Recipe) -> float:
    """Hold out more of a small archive than `held_out_share`, if that lets it measure its false positive rate."""
    comment_count = sum(map(len, corpus.comments.values()))
    if comment_count * _MAX_VALIDATION_FRACTION < MIN_VALIDATION_SCORES:
        return recipe.held_out_share
    return max(recipe.held_out_share, min(_MAX_VALIDATION_FRACTION, _TARGET_POSTED_COMMENTS / comment_count))


def build_validation_set(
    validation_corpus: Corpus, corpus: Corpus, context_model: ContextModel | None, use_cascade: bool, rng: random.Random
) -> ValidationSet:
    """Return the labelled examples of `validation_corpus`, and its posted comments with negatives from `corpus`.

    A model without context that has labels, such as the paper's, is validated on the labels alone.
    """
    max_examples_per_article = max(1, _MAX_LABELLED_PAIRS // max(1, len(validation_corpus.labels)))
    groups = [
        ExampleGroup(article_id, examples[:max_examples_per_article])
        for article_id, examples in validation_corpus.labels.items()
    ]
    if context_model or not groups:
        posted = sample_posted_comments(validation_corpus, _MAX_POSTED_COMMENTS, rng)
        groups += add_sampled_negatives(posted, corpus, _NEGATIVES_PER_POSTED_COMMENT, rng)
    if not context_model:
        return ValidationSet(groups, None)
    for group in groups[-_MAX_ADVERT_COUNT:]:
        group.examples.append(generate_advert(corpus.articles[group.article_id], rng))
    first_stages = fit_first_stages(context_model, corpus, rng)
    features = compute_feature_variants(context_model, corpus, groups)
    return ValidationSet(groups, ValidationContext(first_stages, features, use_cascade))


def evaluate_predictions(validation_set: ValidationSet, logits: np.ndarray, kinds: tuple[str, ...]) -> ValidationResult:
    """Fit the calibration and the combiners on the network's `logits`, which has one row for each example."""
    examples = [(group, example) for group in validation_set.groups for example in group.examples]
    relevant = _get_relevance(validation_set.groups)
    is_synthetic = np.array([example.kind == ADVERT for _, example in examples], dtype=bool)
    is_labelled = np.array([group.is_labelled for group, _ in examples], dtype=bool) & ~is_synthetic
    is_labelled_empty = np.array([example.kind == EMPTY for _, example in examples], dtype=bool)
    log_odds = compute_topic_log_odds(logits, kinds)
    advert_log_odds, looks_empty = compute_advert_log_odds(logits, kinds), predict_looks_empty(logits, kinds)
    if context := validation_set.context:
        routing = route_comments(context.first_stages, context.features.select(np.arange(len(examples))))
        advert_log_odds = routing.advert_slopes * advert_log_odds + routing.advert_intercepts
    is_posted = ~is_labelled & ~is_synthetic & (expit(advert_log_odds) < _CERTAIN_ADVERT_PROBABILITY)
    is_posted &= ~(looks_empty & (log_odds < 0))
    fitting_rows = is_labelled if is_labelled.any() else is_posted

    calibration, combiners = Calibration(), []
    if context:
        sample = Sample.from_variants(context.features, relevant, log_odds)
        posted_sample, labelled_sample = (
            sample.select(np.tile(rows, VARIANT_COUNT)) for rows in (is_posted, is_labelled)
        )
        combiners = fit_combiners(
            context.first_stages, posted_sample, labelled_sample if is_labelled.any() else None, context.use_cascade
        )
        routing = route_comments(combiners, sample.select_real_context().features)
        scores = compute_scores(routing.slopes * log_odds + routing.intercepts, advert_log_odds)
    else:
        slope, intercept = fit_logistic_regression(
            log_odds[fitting_rows, None], relevant[fitting_rows], (1, 0), min_weight=0.1
        )
        calibration = Calibration(slope=slope, intercept=intercept)
        scores = compute_scores(slope * log_odds + intercept, advert_log_odds)

    has_enough_labels = (is_labelled & relevant).sum() >= min(_MIN_RELEVANT_LABELS, (is_posted & relevant).sum())
    threshold_rows = is_labelled & ~is_labelled_empty if has_enough_labels else is_posted
    fitting_scores, fitting_relevant = scores[fitting_rows], relevant[fitting_rows]
    calibration.threshold = find_most_accurate_threshold(fitting_scores, fitting_relevant)
    calibration.relevant_scores = sorted(scores[threshold_rows & relevant].tolist())
    calibration.off_topic_scores = sorted(scores[threshold_rows & ~relevant].tolist())
    calibration.advert_scores = sorted(scores[is_synthetic].tolist())
    calibration.is_labelled = bool(has_enough_labels and is_labelled.any())
    metrics = {
        "pairs": len(fitting_scores),
        **compute_classification_metrics(fitting_relevant, fitting_scores >= calibration.threshold),
        "auc": compute_auc(fitting_scores[fitting_relevant], fitting_scores[~fitting_relevant]),
    }
    return ValidationResult(calibration, combiners, metrics)
