"""Estimation of how much more often an n-gram occurs in the context of a comment that has it than in any other."""

import numpy as np
from scipy import sparse

from newsim.context.features import OPENING_SIZE

# An unseen n-gram recurs in its own context with this probability, which counts as _PRIOR_WEIGHT observations.
_PRIOR_RECURRENCE = 0.12
_PRIOR_WEIGHT = 4
_UNSEEN_CONTEXT_COUNT = 0.3
_MAX_PROBABILITY = 0.98


def estimate_log_ratios(counts: sparse.csr_matrix, thread_sizes: list[int]) -> np.ndarray:
    """Return ContextEncoder.log_ratios. The rows of `counts` are each article, then each thread's comments."""
    thread_count, occurrences = len(thread_sizes), counts.sign()
    thread_ids = np.repeat(np.arange(thread_count), thread_sizes)
    is_opening = np.arange(len(thread_ids)) - np.searchsorted(thread_ids, thread_ids) < OPENING_SIZE
    in_opening, in_rest = (
        sparse.csr_matrix((mask * 1.0, (thread_ids, np.arange(len(mask)))), (thread_count, len(mask)))
        @ occurrences[thread_count:]
        for mask in (is_opening, ~is_opening)
    )
    in_context, in_comments = occurrences[:thread_count] + in_opening, in_opening + in_rest
    # A comment of the opening is not its own context.
    recurrences = in_opening.multiply(in_context > 1) + in_rest.multiply(in_context > 0)
    # A thread counts as the square root of its occurrences, because they are not independent.
    observation_counts, recurrence_counts, context_counts = (
        np.append(np.asarray(matrix.sum(axis=0)), 0)
        for matrix in (in_comments.sqrt(), recurrences.multiply(in_comments.power(-0.5)), in_context.sign())
    )
    in_any = np.minimum((context_counts + _UNSEEN_CONTEXT_COUNT) / (thread_count + 1), _MAX_PROBABILITY)
    prior = in_any + (1 - in_any) * _PRIOR_RECURRENCE
    in_own = (recurrence_counts + _PRIOR_WEIGHT * prior) / (observation_counts + _PRIOR_WEIGHT)
    in_own = np.clip(in_own, in_any, _MAX_PROBABILITY)
    return np.log(np.column_stack([in_own / in_any, (1 - in_any) / (1 - in_own)])).astype(np.float32)
