"""The context encoder: a text is the normalised TF-IDF-weighted sum of its n-grams' embeddings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from newsim.context.ngrams import BUCKET_COUNT

# Cosines are multiplied by this before the softmax over threads.
SIMILARITY_SCALE = 9.0
ARTICLE_WEIGHT = 0.4


@dataclass(frozen=True)
class ContextEncoder:
    """Every field is stored as one tensor."""

    buckets: np.ndarray  # [vocabulary]
    # These three have a last row for every n-gram outside the vocabulary.
    idf: np.ndarray  # [vocabulary + 1]
    embeddings: np.ndarray  # [vocabulary + 1, dimensions]
    # [vocabulary + 1, 2]: the log-likelihood ratios for a thread that has the n-gram, and against one that lacks it.
    log_ratios: np.ndarray
    # Other threads, against which a comment's similarity to its own is normalised.
    reference_articles: np.ndarray  # [references, dimensions]
    reference_threads: np.ndarray  # [references, dimensions]
    # A linear advert detector on the TF-IDF vector. The network's advert class counts only if this agrees.
    advert_weights: np.ndarray  # [vocabulary + 1]
    advert_intercept: np.ndarray  # [1]

    @cached_property
    def row_of_bucket(self) -> np.ndarray:
        rows = np.full(BUCKET_COUNT, len(self.buckets), np.int32)
        rows[self.buckets] = np.arange(len(self.buckets))
        return rows
