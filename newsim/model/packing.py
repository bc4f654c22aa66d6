"""Flat threads as tensors on a device. Nothing here waits for a GPU, since the layout stays on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from torch.nn import functional

from newsim.model.flat_threads import FlatThreads, Layout, flatten_threads
from newsim.schema.network_input import EncodedThread, NetworkConfig


@cache
def _get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def copy_to_device(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """On a GPU, the copy overlaps the kernels that are already queued, and later kernels wait for it."""
    tensor = torch.from_numpy(values)
    if device.type != "cuda":
        return tensor
    copy_stream, compute_stream = _get_copy_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(copy_stream):
        # A copy from pageable memory would block the host.
        tensor = tensor.pin_memory().to(device, non_blocking=True)
    compute_stream.wait_stream(copy_stream)
    tensor.record_stream(compute_stream)  # else the next copy could reuse its memory while a kernel reads it
    return tensor


def compute_segment_ids(layout: Layout, device: torch.device) -> torch.Tensor:
    """Return the index of each token's segment: [tokens]."""
    return torch.repeat_interleave(copy_to_device(layout.lengths, device), output_size=layout.token_count)


def compute_span_means(hidden: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    """Return the mean of the rows of `hidden` from each of `starts` to the next."""
    return functional.embedding_bag(torch.arange(len(hidden), device=hidden.device), hidden, starts, mode="mean")


@dataclass(frozen=True)
class Batch:
    tokens: torch.Tensor  # [tokens]
    types: torch.Tensor  # [tokens]
    positions: torch.Tensor  # [tokens]
    matches: torch.Tensor  # [tokens]
    article_topics: torch.Tensor  # [pairs, topics]
    comment_topics: torch.Tensor  # [pairs, topics]
    overlaps: torch.Tensor  # [pairs, features]
    layout: Layout
    # The same input on the host, if a network with a word table has yet to merge its tokens.
    unmerged: FlatThreads | None = None

    def copy_to_device(self, values: np.ndarray) -> torch.Tensor:
        return copy_to_device(values, self.tokens.device)

    @cached_property
    def pair_segments(self) -> torch.Tensor:
        return self.copy_to_device(self.layout.pair_segments)

    @cached_property
    def segment_starts(self) -> torch.Tensor:
        return self.copy_to_device(self.layout.starts)

    @cached_property
    def cls_indices(self) -> torch.Tensor:
        """[pairs]: the row of each pair's [CLS]."""
        return self.segment_starts[self.pair_segments]

    def compute_segment_means(self, hidden: torch.Tensor) -> torch.Tensor:
        """Map [tokens, hidden] to [segments, hidden]."""
        return compute_span_means(hidden, self.segment_starts)

    def gather_windows(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return each row between its neighbours, or itself at a segment's boundary: [tokens, 3 * hidden]."""
        rows = torch.arange(len(hidden), device=hidden.device)
        continues = torch.ones_like(rows).index_fill_(0, self.segment_starts, 0)
        windows = torch.stack([rows - continues, rows, rows + continues.roll(-1)], dim=1)
        return hidden.index_select(0, windows.ravel()).view(len(hidden), -1)

    def select_pairs(self, pair_indices: np.ndarray) -> tuple["Batch", torch.Tensor]:
        """Return the comments at the ascending `pair_indices` with their articles, and their tokens' rows here."""
        comments = self.layout.pair_segments[pair_indices]
        is_kept = np.zeros(len(self.layout.lengths), dtype=bool)
        is_kept[comments] = is_kept[self.layout.contexts[comments]] = True
        segments = np.flatnonzero(is_kept)
        contexts = self.layout.contexts[segments]
        layout = Layout(self.layout.lengths[segments], np.where(contexts < 0, -1, np.cumsum(is_kept)[contexts] - 1))
        shifts = self.copy_to_device(self.layout.starts[segments] - layout.starts)
        rows = shifts[compute_segment_ids(layout, shifts.device)] + torch.arange(
            layout.token_count, device=shifts.device
        )
        pairs = self.copy_to_device(pair_indices)
        return Batch(
            self.tokens[rows],
            self.types[rows],
            self.positions[rows],
            self.matches[rows],
            self.article_topics[pairs],
            self.comment_topics[pairs],
            self.overlaps[pairs],
            layout,
        ), rows


def create_batch(threads: FlatThreads, device: torch.device, is_merged: bool = True) -> Batch:
    """Copy `threads` to `device`. `is_merged` says that they are already in the words of the network's table."""
    tokens, types, positions, matches, comment_counts = (
        copy_to_device(values, device).long()
        for values in (threads.tokens, threads.types, threads.positions, threads.matches, threads.comment_counts)
    )
    article_topics, comment_topics, overlaps = (
        copy_to_device(values, device) for values in (threads.article_topics, threads.comment_topics, threads.overlaps)
    )
    article_topics = article_topics.repeat_interleave(comment_counts, dim=0, output_size=threads.pair_count)
    unmerged = None if is_merged else threads
    return Batch(tokens, types, positions, matches, article_topics, comment_topics, overlaps, threads.layout, unmerged)


def pack_threads(threads: Sequence[EncodedThread], config: NetworkConfig, device: torch.device) -> Batch:
    """Return one batch in tokens, which a teacher and its student can both read."""
    return create_batch(flatten_threads(threads, config), device, is_merged=False)
