"""The evidence that a comment's n-grams give by occurring in its context, or by being absent from it.

An n-gram that usually recurs in its thread, such as a name, speaks against a thread that lacks it. One that is as
common in every thread says nothing either way, so a generic comment is not taken for an off-topic one.
"""

import numpy as np
from scipy import sparse

from newsim.context.encoder import ContextEncoder
from newsim.context.ngrams import FIRST_BIGRAM_BUCKET
from newsim.jit import compile_kernel

_SUM_COUNT, _MAXIMUM_COUNT = 7, 2


@compile_kernel
def _pool_evidence(
    row_starts: np.ndarray,
    columns: np.ndarray,
    log_ratios: np.ndarray,
    is_bigram: np.ndarray,
    comment_rows: np.ndarray,
    parent_rows: np.ndarray,
    parent_weights: np.ndarray,
    context_starts: np.ndarray,
    context_rows: np.ndarray,
    context_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    sums, maxima = np.zeros((len(comment_rows), _SUM_COUNT)), np.zeros((len(comment_rows), _MAXIMUM_COUNT))
    parent_of_column = np.full(len(is_bigram), -1)
    for index, row in enumerate(comment_rows):
        for entry in range(row_starts[parent_rows[index]], row_starts[parent_rows[index] + 1]):
            parent_of_column[columns[entry]] = index
        for entry in range(row_starts[row], row_starts[row + 1]):
            column = columns[entry]
            in_article, in_thread = 0.0, 0.0
            for context_entry in range(context_starts[column], context_starts[column + 1]):
                in_article += context_rows[context_entry] == 0
                in_thread += context_weights[index, context_rows[context_entry]]
            in_parent = parent_weights[index] * (parent_of_column[column] == index)
            presence, support = min(1.0, in_thread + in_parent), log_ratios[column, 0]
            evidence_for, evidence_against = support * presence, log_ratios[column, 1] * (1 - presence)
            sums[index, 0 + is_bigram[column]] += evidence_for
            sums[index, 2 + is_bigram[column]] += evidence_against
            sums[index, 4] += support * in_article
            sums[index, 5] += support * in_parent
            sums[index, 6] += support * min(1.0, max(0.0, in_thread - 1))
            maxima[index, 0] = max(maxima[index, 0], evidence_for)
            maxima[index, 1] = max(maxima[index, 1], evidence_against)
    return sums, maxima


def compute_ngram_evidence(
    encoder: ContextEncoder,
    counts: sparse.csr_matrix,
    buckets: np.ndarray,
    comment_rows: np.ndarray,
    parent_rows: np.ndarray,
    parent_weights: np.ndarray,
    context_weights: np.ndarray,
) -> np.ndarray:
    """Return [comments, features]. `context_weights` is [comments, first rows of `counts`]; row 0 is the article."""
    context = counts[: context_weights.shape[1]].tocsc()
    sums, maxima = _pool_evidence(
        counts.indptr,
        counts.indices,
        encoder.log_ratios[encoder.row_of_bucket[buckets]],
        (buckets >= FIRST_BIGRAM_BUCKET).astype(np.int64),
        comment_rows,
        parent_rows,
        parent_weights,
        context.indptr,
        context.indices,
        context_weights,
    )
    return np.column_stack([np.sqrt(sums), maxima])
