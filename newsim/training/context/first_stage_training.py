"""Fitting of the first stage, a small perceptron that tells posted comments from sampled negatives."""

import random
from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit
from torch.nn import functional

from newsim.artifact.manifest import Combiner
from newsim.context.cascade import find_combiner_indices
from newsim.context.features import ContextFeatures
from newsim.context.model import ContextModel
from newsim.scoring.logistic_regression import fit_logistic_regression
from newsim.training.context.variants import MIN_OPENING_SIZES, VARIANT_COUNT, compute_feature_variants
from newsim.training.data.corpus import Corpus
from newsim.training.data.negatives import inject_title_keyword
from newsim.training.data.sampler import ExampleGroup, add_sampled_negatives, sample_posted_comments

_MAX_POSTED_COMMENTS = 24_000
# The fraction of threads that are repeated with a title keyword in each example, because spam often echoes the title.
_INJECTED_THREAD_FRACTION = 0.2
_MIN_EXAMPLES_PER_COMBINER = 50
_HIDDEN_SIZE = 16
_MAX_STEP_COUNT = 1200
_BATCH_SIZE = 512
_LEARNING_RATE = 0.02
# An L2 penalty on the summed loss, so that it matters most on a small archive.
_PENALTY = 15.0
# How steeply a negative's weight rises with its log-odds under its own article.
_SPECIFICITY_SLOPE = 2.0
# Both advert detectors rank well but are underconfident. These weights cannot be fitted: synthetic adverts are
# separable from posted comments, and the posted ones include real adverts.
_ADVERT_WEIGHTS = (3.0, 6.0)


def _standardize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the standardised values, the means and the scales. A constant feature gets the scale 0."""
    means, deviations = values.mean(axis=0), values.std(axis=0)
    scales = (deviations > 1e-6) / np.maximum(deviations, 1e-6)
    return (values - means) * scales, means, scales


def _weight_examples(features: ContextFeatures, is_posted: np.ndarray, texts: list[str]) -> np.ndarray:
    """Weight a negative by how specific it is to its own article. A generic comment is off topic nowhere."""
    inputs = _standardize(features.values[: len(texts)])[0]
    weights = fit_logistic_regression(inputs, is_posted, penalty=_PENALTY)
    posted_log_odds = inputs[is_posted] @ weights[:-1]
    specificity = expit(_SPECIFICITY_SLOPE * (posted_log_odds - np.median(posted_log_odds)))
    specificity_of_text = dict(zip(np.array(texts, object)[is_posted], specificity / specificity.mean(), strict=True))
    return np.where(is_posted, 1.0, [specificity_of_text.get(text, 1.0) for text in texts])


def fit_perceptron(min_opening_size: int, values: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Combiner:
    standardized, means, scales = _standardize(values)
    inputs, labels, loss_weights = (
        torch.tensor(each, dtype=torch.float32) for each in (standardized, targets, weights)
    )
    generator = torch.Generator().manual_seed(0)
    # Column 0 is the linear part, and the others are the hidden units.
    matrix = (0.1 * torch.randn(len(means), 1 + _HIDDEN_SIZE, generator=generator)).requires_grad_()
    biases, outputs = (torch.zeros(size, requires_grad=True) for size in (1 + _HIDDEN_SIZE, _HIDDEN_SIZE))
    optimizer, step_count = torch.optim.Adam([matrix, biases, outputs], fused=True), min(_MAX_STEP_COUNT, len(inputs))
    for step_index in range(step_count):
        rows = torch.randint(len(inputs), (_BATCH_SIZE,), generator=generator)
        units = inputs[rows] @ matrix + biases
        log_odds = units[:, 0] + units[:, 1:].tanh() @ outputs
        penalty = _PENALTY * (matrix.square().sum() + outputs.square().sum())
        loss = functional.binary_cross_entropy_with_logits(log_odds, labels[rows], loss_weights[rows])
        (loss + penalty / len(inputs)).backward()
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step_index / step_count)
        optimizer.step()
        optimizer.zero_grad()
    raw_matrix = matrix.detach().numpy() * scales[:, None]
    unit_weights = np.vstack([raw_matrix, biases.detach().numpy() - means @ raw_matrix]).T.round(5).tolist()
    return Combiner(
        min_opening_size=min_opening_size,
        feature_weights=unit_weights[0],
        hidden_weights=unit_weights[1:],
        output_weights=outputs.detach().double().numpy().round(5).tolist(),
        advert_weights=_ADVERT_WEIGHTS,
        feature_bounds=np.quantile(values, [0, 1], axis=0).round(4).tolist(),
    )


def _inject_title_keywords(group: ExampleGroup, corpus: Corpus, rng: random.Random) -> ExampleGroup:
    """Posted comments get a keyword too, or the injection would leak the label."""
    article = corpus.articles[group.article_id]
    examples = [replace(each, comment=inject_title_keyword(each.comment, article, rng)) for each in group.examples]
    return replace(group, examples=examples)


def fit_first_stages(context_model: ContextModel, corpus: Corpus, rng: random.Random) -> list[Combiner]:
    """Return a combiner for each amount of context that has enough examples, with only its first stage fitted.

    The context features are cross-fitted, so every article of `corpus` can serve.
    """
    # Negatives are drawn from the sampled comments, whose features under their own article are then known.
    sample = sample_posted_comments(corpus, _MAX_POSTED_COMMENTS, rng)
    groups = add_sampled_negatives(sample, sample, 1, rng)
    examples = [example for group in groups for example in group.examples]
    repeated_groups = groups[: int(_INJECTED_THREAD_FRACTION * len(groups))]
    injected_groups = [_inject_title_keywords(group, corpus, rng) for group in repeated_groups]
    features = compute_feature_variants(context_model, corpus, groups + injected_groups)
    is_posted = np.array([example.relevant for example in examples])
    weights = _weight_examples(features, is_posted, [example.comment.text for example in examples])
    # An injected example has the target and the weight of its original.
    original_rows = np.r_[: len(examples), : sum(len(group.examples) for group in repeated_groups)]
    targets, weights = (np.tile(array[original_rows], VARIANT_COUNT) for array in (is_posted, weights))
    indices = find_combiner_indices(MIN_OPENING_SIZES, features)
    return [
        fit_perceptron(min_opening_size, features.values[rows], targets[rows], weights[rows])
        for index, min_opening_size in enumerate(MIN_OPENING_SIZES)
        if (rows := indices == index).sum() >= _MIN_EXAMPLES_PER_COMBINER or not min_opening_size
    ]
