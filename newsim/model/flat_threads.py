"""Many threads as the flat arrays that a device reads. Imports no torch, so that the text stage can build them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from newsim.schema.network_input import (
    EncodedThread,
    NetworkConfig,
    compute_start_indices,
    expand_ranges,
)

PAPER_MAX_TOKENS = 200


@dataclass(frozen=True)
class Layout:
    """The segments of a token sequence. A segment is an article, a comment, or a cross-encoder's pair.

    A segment attends to itself and to its context, except the context's [CLS]. A comment's context is its article,
    which directly precedes its comments.
    """

    lengths: np.ndarray  # [segments]
    contexts: np.ndarray  # [segments]: the index of the context segment, or -1

    @cached_property
    def starts(self) -> np.ndarray:
        return compute_start_indices(self.lengths)

    @cached_property
    def token_count(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def pair_segments(self) -> np.ndarray:
        """The indices of the segments that get logits."""
        comments = np.flatnonzero(self.contexts >= 0)
        return comments if len(comments) else np.arange(len(self.contexts))


@dataclass(frozen=True)
class FlatThreads:
    """The segments of threads, concatenated without padding. Every thread has at least one comment."""

    tokens: np.ndarray  # [tokens]
    types: np.ndarray  # [tokens]
    positions: np.ndarray  # [tokens]
    matches: np.ndarray  # [tokens]
    lengths: np.ndarray  # [segments]
    comment_counts: np.ndarray  # [threads]
    article_topics: np.ndarray  # [threads, topics]
    comment_topics: np.ndarray  # [pairs, topics]
    overlaps: np.ndarray  # [pairs, OVERLAP_FEATURES]

    @property
    def pair_count(self) -> int:
        return len(self.overlaps)

    @cached_property
    def layout(self) -> Layout:
        if len(self.lengths) == self.pair_count:  # a cross-encoder has no article segments
            return Layout(self.lengths.astype(np.int64), np.full(self.pair_count, -1))
        article_segments = compute_start_indices(self.comment_counts + 1)
        contexts = np.repeat(article_segments, self.comment_counts + 1)
        contexts[article_segments] = -1
        return Layout(self.lengths.astype(np.int64), contexts)

    @cached_property
    def _pair_token_starts(self) -> np.ndarray:
        return self.layout.starts[self.layout.pair_segments]

    @cached_property
    def _thread_pair_starts(self) -> np.ndarray:
        return compute_start_indices(self.comment_counts)

    def find_batch_end(self, start: int, batch_tokens: int) -> int:
        """Return the end of a range of pairs from `start` with about `batch_tokens` tokens and at least one pair."""
        return int(np.searchsorted(self._pair_token_starts, self._pair_token_starts[start] + max(1, batch_tokens)))

    def slice_pairs(self, start: int, end: int) -> "FlatThreads":
        """Return the pairs from `start` to `end`, with their articles."""
        layout = self.layout
        first, last = layout.pair_segments[[start, end - 1]]
        segment_ranges = [(layout.contexts[first],) * 2] * int(layout.contexts[first] >= 0) + [(first, last)]
        token_slices = [slice(layout.starts[a], layout.starts[b] + layout.lengths[b]) for a, b in segment_ranges]
        first_thread, last_thread = np.searchsorted(self._thread_pair_starts, [start, end - 1], side="right") - 1
        threads = slice(first_thread, last_thread + 1)
        tokens, types, positions, matches = (
            np.concatenate([values[token_slice] for token_slice in token_slices])
            for values in (self.tokens, self.types, self.positions, self.matches)
        )
        return FlatThreads(
            tokens,
            types,
            positions,
            matches,
            np.concatenate([self.lengths[a : b + 1] for a, b in segment_ranges]),
            np.diff(self._thread_pair_starts[threads].clip(min=start), append=end),
            self.article_topics[threads],
            self.comment_topics[start:end],
            self.overlaps[start:end],
        )


def concatenate_flat_threads(parts: Sequence[FlatThreads]) -> FlatThreads:
    parts = [part for part in parts if part.pair_count]
    if len(parts) < 2:
        return parts[0] if parts else _EMPTY
    return FlatThreads(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(FlatThreads)))


def flatten_threads(threads: Sequence[EncodedThread], config: NetworkConfig) -> FlatThreads:
    """Lay out `threads` for `config.architecture`, with special tokens, token types and positions."""
    if not (threads := [thread for thread in threads if len(thread.comments)]):
        return _EMPTY
    comments = [thread.comments for thread in threads]
    comment_counts = np.array([len(part) for part in comments])
    text_lengths = np.concatenate([[len(thread.tokens) for thread in threads], *(part.lengths for part in comments)])
    source_tokens = np.concatenate(
        [[config.cls_token, config.sep_token], *(t.tokens for t in threads), *(part.tokens for part in comments)]
    )
    source_matches = np.zeros(len(source_tokens), np.int8)
    text_starts = 2 + compute_start_indices(text_lengths)
    articles, texts = np.repeat(np.arange(len(threads)), comment_counts), np.arange(len(threads), len(text_lengths))

    # Each segment is five ranges of the source, any of which may be empty: [CLS], article, [SEP], comment, [SEP].
    if config.architecture == "cross_encoder":
        capacity = min(PAPER_MAX_TOKENS, config.max_positions) - 3
        comment_lengths = np.minimum(text_lengths[texts], np.maximum(capacity // 2, capacity - text_lengths[articles]))
        article_lengths = np.minimum(text_lengths[articles], capacity - comment_lengths)
        range_lengths = _interleave(1, article_lengths, 1, comment_lengths, 1)
    else:
        source_matches[text_starts[len(threads)] :] = np.concatenate([part.matches for part in comments])
        thread_starts, thread_indices = compute_start_indices(comment_counts), np.arange(len(threads))
        articles, texts = (np.insert(indices, thread_starts, thread_indices) for indices in (articles, texts))
        is_article, article_lengths = texts == articles, text_lengths[articles]
        comment_lengths = text_lengths[texts] * ~is_article
        range_lengths = _interleave(1, article_lengths * is_article, is_article, comment_lengths, 0)
    rows = expand_ranges(_interleave(0, text_starts[articles], 1, text_starts[texts], 1), range_lengths)
    first_positions = _interleave(0, 1, article_lengths + 1, article_lengths + 2, article_lengths + 2 + comment_lengths)
    return FlatThreads(
        source_tokens.astype(np.int32)[rows],
        np.repeat(np.tile(np.array([0, 0, 0, 1, 1], np.int8), len(texts)), range_lengths),
        expand_ranges(first_positions, range_lengths).astype(np.int16),
        source_matches[rows],
        range_lengths.reshape(-1, 5).sum(axis=1, dtype=np.int32),
        comment_counts,
        np.array([thread.topics for thread in threads]),
        np.concatenate([part.topics for part in comments]),
        np.concatenate([part.overlaps for part in comments]),
    )


def _interleave(*columns: int | np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*columns), axis=1).ravel()


_EMPTY = FlatThreads(*(np.zeros(0, np.int32) for _ in fields(FlatThreads)))
