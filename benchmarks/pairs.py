"""Pairs as the paper's cross-encoder reads them."""

from collections.abc import Sequence

import numpy as np

Pair = tuple[list[int], list[int]]  # tokens and their types
ENCODER = "google-bert/bert-base-chinese"


def build_pairs(threads, config) -> list[Pair]:
    return [
        (
            [config.cls_token, *thread.tokens, config.sep_token, *comment, config.sep_token],
            [0] * (len(thread.tokens) + 2) + [1] * (len(comment) + 1),
        )
        for thread in threads
        for comment in np.split(thread.comments.tokens, np.cumsum(thread.comments.lengths))[:-1]
    ]


def build_padded_batches(pairs: Sequence[Pair], size: int) -> list[list[np.ndarray]]:
    """Tokens, mask and types."""
    batches = []
    for start in range(0, len(pairs), size):
        group = pairs[start : start + size]
        arrays = np.zeros((3, len(group), max(len(tokens) for tokens, _ in group)), dtype=np.int64)
        for row, (tokens, types) in enumerate(group):
            arrays[:, row, : len(tokens)] = tokens, [1] * len(tokens), types
        batches.append(list(arrays))
    return batches


def sort_by_length(pairs: Sequence[Pair]) -> list[Pair]:
    return sorted(pairs, key=lambda pair: len(pair[0]))
