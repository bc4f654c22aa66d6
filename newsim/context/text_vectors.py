"""The TF-IDF vectors and the embeddings of the texts of one thread."""

from collections.abc import Sequence

import numpy as np

from newsim.context.encoder import ContextEncoder
from newsim.context.ngrams import compute_tfidf, count_ngrams, normalize_rows
from newsim.jit import compile_kernel


@compile_kernel
def _sum_embeddings(row_starts: np.ndarray, indices: np.ndarray, weights: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Multiply a CSR matrix by the float32 `table`, in float64. scipy would convert a copy of the table first."""
    sums = np.zeros((len(row_starts) - 1, table.shape[1]))
    for row in range(len(sums)):
        total = sums[row]
        for entry in range(row_starts[row], row_starts[row + 1]):
            weight, embedding = weights[entry], table[indices[entry]]
            for dimension in range(len(total)):
                total[dimension] += weight * embedding[dimension]
    return sums


@compile_kernel
def _multiply_row_pairs(
    row_starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, first_rows: np.ndarray, second_rows: np.ndarray
) -> np.ndarray:
    """Return the dot product of each pair of rows of a CSR matrix with sorted `columns`."""
    products = np.zeros(len(first_rows))
    for index in range(len(products)):
        first, second = row_starts[first_rows[index]], row_starts[second_rows[index]]
        while first < row_starts[first_rows[index] + 1] and second < row_starts[second_rows[index] + 1]:
            difference = columns[first] - columns[second]
            if difference == 0:
                products[index] += weights[first] * weights[second]
            first, second = first + (difference <= 0), second + (difference >= 0)
    return products


class TextVectors:
    """Every array has one row for each of `texts`."""

    def __init__(self, encoder: ContextEncoder, texts: Sequence[str]) -> None:
        self.counts, self.buckets = count_ngrams(texts)
        vocabulary_rows = encoder.row_of_bucket[self.buckets]
        self._tfidf = tfidf = compute_tfidf(self.counts, encoder.idf[vocabulary_rows])
        entry_rows = vocabulary_rows[tfidf.indices]
        sums = _sum_embeddings(tfidf.indptr, entry_rows, tfidf.data, encoder.embeddings)
        self.embeddings, self.norms = normalize_rows(sums), np.linalg.norm(sums, axis=1)
        self.ngram_counts = np.diff(tfidf.indptr)
        text_indices = np.repeat(np.arange(len(texts)), self.ngram_counts)
        self.idf_sums = np.bincount(text_indices, encoder.idf[entry_rows], len(texts))
        self.advert_margins = tfidf @ encoder.advert_weights[vocabulary_rows] + encoder.advert_intercept

    def compute_leading_cosines(self, row_count: int) -> np.ndarray:
        """Return the TF-IDF cosines [texts, row_count] with the first `row_count` texts."""
        return np.asarray(self._tfidf @ self._tfidf[:row_count].toarray("F").T)

    def compute_pair_cosines(self, first_rows: np.ndarray, second_rows: np.ndarray) -> np.ndarray:
        tfidf = self._tfidf
        return np.asarray(_multiply_row_pairs(tfidf.indptr, tfidf.indices, tfidf.data, first_rows, second_rows))
