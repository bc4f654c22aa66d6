"""Overlap between a comment and the whole article, of which the network reads only a summary."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, count

import numpy as np

from newsim.features.documents import Article, Comment
from newsim.schema.network_input import MATCH_LEVELS, OVERLAP_FEATURES

NO_MATCH = -1
_TOKEN_BITS = 21


def _encode_ngrams(tokens: np.ndarray, length: int) -> np.ndarray:
    """Encode each n-gram of `length` tokens as one integer, which is negative if the n-gram holds NO_MATCH."""
    ngram_count = max(0, len(tokens) - length + 1)
    ngrams = tokens[:ngram_count].astype(np.int64)
    for offset in range(1, length):
        ngrams = (ngrams << _TOKEN_BITS) | tokens[offset : offset + ngram_count]
    return ngrams


class NgramIndex:
    """The n-grams of one to three tokens in an article."""

    def __init__(self, tokens: np.ndarray) -> None:
        self._sorted_ngrams = [np.unique(_encode_ngrams(tokens, length)) for length in range(1, MATCH_LEVELS)]

    def compute_match_levels(self, tokens: np.ndarray) -> np.ndarray:
        """Return, for each of `tokens`, the length of the longest n-gram around it that occurs in the article."""
        levels = np.zeros(len(tokens), dtype=np.int8)
        for length, known in enumerate(self._sorted_ngrams, start=1):
            if len(known):
                ngrams = _encode_ngrams(tokens, length)
                nearest = known[np.minimum(np.searchsorted(known, ngrams), len(known) - 1)]
                starts = np.flatnonzero((nearest == ngrams) & (ngrams >= 0))
                for offset in range(length):
                    levels[starts + offset] = length
        return levels


def find_shared_words(article: Article, comment: Comment) -> list[str]:
    distinct = dict.fromkeys(comment.words)
    return [word for word in distinct if len(word) > 1 and (word in article.title or word in article.body)]


def compute_word_overlaps(
    article: Article, comments: Sequence[Comment], compute_rarity: Callable[[str], float]
) -> np.ndarray:
    """Return [comments, OVERLAP_FEATURES]: rarity-weighted overlaps of words of two or more characters.

    The last feature is the article's length, since a long article shares more words by chance.
    """
    distinct_words = [dict.fromkeys(comment.words) for comment in comments]
    occurrences = list(chain.from_iterable(distinct_words))
    word_indices = dict(zip(dict.fromkeys(occurrences), count()))
    word_features = np.array(
        [
            (compute_rarity(word), word in article.body, word in article.title, word in article.keywords)
            if len(word) > 1
            else (0, 0, 0, 0)
            for word in word_indices
        ],
        np.float64,
    ).reshape(-1, 4)
    rarity, in_body, in_title, in_keywords = word_features[list(map(word_indices.__getitem__, occurrences))].T
    comment_indices = np.repeat(np.arange(len(comments)), np.fromiter(map(len, distinct_words), np.int64))
    is_shared = np.maximum(in_body, in_title)
    shared = rarity * is_shared
    total, shared_count, shared_sum, title_sum, keyword_sum = (
        np.bincount(comment_indices, weights, len(comments))
        for weights in (rarity, is_shared, shared, shared * in_title, shared * in_keywords)
    )
    overlaps = np.zeros((len(comments), OVERLAP_FEATURES), np.float32)
    overlaps[:, :3] = (np.stack([shared_sum, title_sum, keyword_sum]) / (total + 0.5)).T
    np.maximum.at(overlaps[:, 3], comment_indices, shared.astype(np.float32))
    overlaps[:, 4] = np.log1p(shared_sum)
    overlaps[shared_count > 0, 5] = math.log1p(min(len(article.body), 3000) / 200) / 3
    return overlaps
