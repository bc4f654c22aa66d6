"""TF-IDF vectors of characters and character bigrams, computed for many texts at once."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

BUCKET_BITS = 22
BUCKET_COUNT = 1 << BUCKET_BITS
# A character's bucket is its code point, and bigrams are hashed into the buckets above those.
FIRST_BIGRAM_BUCKET = 0x110000
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def count_ngrams(texts: Sequence[str]) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Return the counts [texts, columns] and each column's bucket, in ascending order."""
    characters = np.frombuffer("\0".join(texts).encode("utf-32-le", "replace"), np.uint32)
    text_indices = np.repeat(np.arange(len(texts)), [len(text) + 1 for text in texts])[: len(characters)]
    is_word = np.char.isalnum(characters.view("U1"))
    is_bigram = is_word[:-1] & is_word[1:]
    pairs = (characters[:-1].astype(np.uint64) << np.uint64(21) | characters[1:])[is_bigram]
    bigrams = (pairs * _HASH_MULTIPLIER >> np.uint64(32)) % np.uint64(BUCKET_COUNT - FIRST_BIGRAM_BUCKET)
    ngrams = np.concatenate([characters[is_word], bigrams.astype(np.uint32) + FIRST_BIGRAM_BUCKET])
    rows = np.concatenate([text_indices[is_word], text_indices[:-1][is_bigram]])
    # One sort of (bucket, row) keys gives the matrix in column order.
    keys, counts = np.unique(ngrams.astype(np.int64) << 32 | rows, return_counts=True)
    column_starts = np.flatnonzero(np.diff(keys >> 32, prepend=-1, append=BUCKET_COUNT))
    buckets = (keys[column_starts[:-1]] >> 32).astype(np.uint32)
    by_column = (counts.astype(np.float64), keys & 0xFFFFFFFF, column_starts)
    return sparse.csc_matrix(by_column, (len(texts), len(buckets))).tocsr(), buckets


def compute_tfidf(counts: sparse.csr_matrix, idf: np.ndarray) -> sparse.csr_matrix:
    """Return rows of unit length, with sublinear term frequency. `idf` is [columns]."""
    weights = (1 + np.log(counts.data)) * idf[counts.indices]
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    return sparse.csr_matrix((weights, counts.indices, counts.indptr), counts.shape)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
