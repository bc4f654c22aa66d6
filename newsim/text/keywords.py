"""TextRank (Mihalcea and Tarau, 2004)."""

from collections.abc import Callable, Sequence

import numpy as np

KEYWORD_COUNT = 20
_WINDOW = 5
_DAMPING = 0.85
_ITERATIONS = 20


def extract_keywords(
    words: Sequence[str], is_candidate: Callable[[str], bool], count: int = KEYWORD_COUNT
) -> list[str]:
    """Return the `count` highest-ranked candidates among `words`. Ties go to the first occurrence."""
    candidates = [word for word in dict.fromkeys(words) if is_candidate(word)]
    node_indices = {word: node for node, word in enumerate(candidates)}
    nodes = np.array([node_indices.get(word, -1) for word in words], dtype=np.int64)
    left = np.concatenate([nodes[:-gap] for gap in range(1, _WINDOW)])
    right = np.concatenate([nodes[gap:] for gap in range(1, _WINDOW)])
    linked = (left >= 0) & (right >= 0) & (left != right)
    source = np.concatenate([left[linked], right[linked]])
    target = np.concatenate([right[linked], left[linked]])

    size = len(candidates)
    degree = np.maximum(np.bincount(source, minlength=size), 1)
    rank = np.ones(size)
    for _ in range(_ITERATIONS):
        rank = 1 - _DAMPING + _DAMPING * np.bincount(target, (rank / degree)[source], size)
    return [candidates[node] for node in np.argsort(-rank.round(9), kind="stable")[:count]]
