"""The variational E-step of LDA, compiled."""

import numpy as np

from newsim.jit import compile_fastmath_kernel

_ITERATIONS = 12


@compile_fastmath_kernel
def _compute_exp_digamma(x: float) -> float:
    """Return exp(digamma(x)) to about 9 digits, by arithmetic alone, so that a loop over it vectorises."""
    # digamma(x) = digamma(x + 8) - sum(1 / (x + k) for k < 8), whose terms are added in pairs.
    product = x * (x + 7)
    first, second = product * (product + 6), (product + 10) * (product + 12)
    shift = (2 * x + 7) * ((2 * product + 6) * second + (2 * product + 22) * first) / (first * second)
    inverse = 1 / (x + 7.5)
    asymptotic = x + 7.5 + inverse * (1 / 24 + inverse**2 * (-37 / 5760 + inverse**2 * (10313 / 2903040)))
    # exp(-shift), as the 1024th power of a Taylor series.
    y = min(shift, 300.0) * (-1 / 1024)
    power = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720 + y * (1 / 5040)))))))
    for _ in range(10):
        power *= power
    return asymptotic * power


@compile_fastmath_kernel
def infer_topics(word_ids: np.ndarray, lengths: np.ndarray, word_weights: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return [documents, topics] for documents of `lengths` words. A negative id is a word outside the vocabulary."""
    topic_count, start = len(alpha), 0
    distributions = np.empty((len(lengths), topic_count), np.float32)
    gamma, expectations, shares = np.empty(topic_count), np.empty(topic_count), np.empty(topic_count)
    for document in range(len(lengths)):
        expectations[:] = 1
        for iteration in range(_ITERATIONS):
            if iteration:
                for topic in range(topic_count):
                    expectations[topic] = _compute_exp_digamma(gamma[topic])
            for topic in range(topic_count):
                gamma[topic] = alpha[topic]
            for index in range(start, start + lengths[document]):
                word = word_ids[index]
                if word >= 0:
                    total = 0.0
                    for topic in range(topic_count):
                        shares[topic] = (word_weights[word, topic] + 1e-100) * expectations[topic]
                        total += shares[topic]
                    for topic in range(topic_count):
                        gamma[topic] += shares[topic] / total
        total = gamma.sum()
        for topic in range(topic_count):
            distributions[document, topic] = gamma[topic] / total
        start += lengths[document]
    return distributions
