"""One-way attention in plain torch: the definition, and a form whose cost is linear in a thread's length."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from newsim.model.flat_threads import Layout
from newsim.model.packing import compute_segment_ids, copy_to_device
from newsim.schema.network_input import expand_ranges

# From queries, keys and values [tokens, 3, heads, head size] to [tokens, heads, head size].
Attention = Callable[[torch.Tensor], torch.Tensor]
# Creates the object that a network's layers attend with. An engine that replaces the layers chooses its type.
AttentionFactory = Callable[[Layout, torch.device], object]

BLOCK_QUERIES = 64
# cuDNN is excluded because it builds a plan for each new shape, and flash attention takes no mask.
_BACKENDS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def _get_thread_lengths(layout: Layout) -> np.ndarray:
    """Return the token count of each article together with its comments."""
    return np.diff(layout.starts[layout.contexts < 0], append=layout.token_count)


def _build_mask(segment_ids: torch.Tensor) -> torch.Tensor:
    """Map a thread's `segment_ids` [tokens] to its attention mask [queries, keys]."""
    is_context = segment_ids == segment_ids[0]
    is_context[0] = False
    return (segment_ids[:, None] == segment_ids) | is_context


class MaskedAttention:
    """The definition: one thread at a time under an explicit mask, without padding, which suits a CPU."""

    def __init__(self, layout: Layout) -> None:
        self._lengths = _get_thread_lengths(layout).tolist()
        threads = compute_segment_ids(layout, torch.device("cpu")).split(self._lengths)
        self._biases = [torch.where(_build_mask(segment_ids), 0.0, -torch.inf) for segment_ids in threads]

    def __call__(self, projected: torch.Tensor) -> torch.Tensor:
        attended = []
        for thread, bias in zip(projected.split(self._lengths), self._biases, strict=True):
            queries, keys, values = thread.permute(1, 2, 0, 3).contiguous()
            # Written out, because torch's fused kernel trains far slower on AMD processors.
            scores = torch.baddbmm(bias, queries, keys.transpose(1, 2), alpha=queries.shape[-1] ** -0.5)
            attended.append((scores.softmax(dim=-1) @ values).transpose(0, 1))
        return torch.cat(attended)


def plan_query_blocks(layout: Layout) -> np.ndarray:
    """Split each thread into blocks of BLOCK_QUERIES tokens, and return their ranges as [6, blocks].

    The rows are query start, query count, article start, article length, window start and key count. A block's keys
    are its article followed by its window, which spans the comments that its queries belong to.
    """
    articles, thread_lengths = np.flatnonzero(layout.contexts < 0), _get_thread_lengths(layout)
    block_counts = -(-thread_lengths // BLOCK_QUERIES)
    offsets = expand_ranges(np.zeros_like(block_counts), block_counts) * BLOCK_QUERIES
    query_counts = np.minimum(np.repeat(thread_lengths, block_counts) - offsets, BLOCK_QUERIES)
    articles = np.repeat(articles, block_counts)
    article_starts, article_lengths = layout.starts[articles], layout.lengths[articles]
    query_starts = article_starts + offsets
    first, last = np.searchsorted(layout.starts, [query_starts, query_starts + query_counts - 1], side="right") - 1
    window_starts = np.maximum(layout.starts[first], article_starts + article_lengths)
    key_counts = article_lengths + layout.starts[last] + layout.lengths[last] - window_starts
    return np.stack([query_starts, query_counts, article_starts, article_lengths, window_starts, key_counts])


class BlockAttention:
    """All query blocks in one fused call, each with only the keys that it can attend to, which suits a GPU."""

    def __init__(self, layout: Layout, device: torch.device) -> None:
        blocks = plan_query_blocks(layout)
        query_starts, query_counts, article_starts, article_lengths, window_starts, key_counts = blocks[:, :, None]
        columns = np.arange(-(-key_counts.max() // 16) * 16)  # fused kernels need aligned masks
        is_article = columns < article_lengths
        key_rows = np.where(is_article, article_starts, window_starts - article_lengths) + columns
        # Padding keys are masked and the results of padding queries are dropped, so any valid row will do for them.
        self._query_rows, self._key_rows = (
            copy_to_device(rows % layout.token_count, device)
            for rows in (query_starts + np.arange(BLOCK_QUERIES), key_rows)
        )
        self._output_rows = copy_to_device(np.flatnonzero(np.arange(BLOCK_QUERIES) < query_counts), device)
        is_context, is_key = copy_to_device(np.stack([is_article & (columns > 0), columns < key_counts]), device)
        segment_ids = compute_segment_ids(layout, device)
        is_same_segment = segment_ids[self._query_rows][:, :, None] == segment_ids[self._key_rows][:, None]
        self._mask = ((is_same_segment & is_key[:, None]) | is_context[:, None])[:, None]

    def __call__(self, projected: torch.Tensor) -> torch.Tensor:
        queries, keys, values = (
            part.index_select(0, rows.ravel()).unflatten(0, rows.shape).transpose(1, 2)
            for part, rows in zip(projected.unbind(1), (self._query_rows, self._key_rows, self._key_rows), strict=True)
        )
        with sdpa_kernel(_BACKENDS):
            attended = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=self._mask)
        return attended.transpose(1, 2).flatten(0, 1).index_select(0, self._output_rows)


def create_attention(layout: Layout, device: torch.device) -> Attention:
    return BlockAttention(layout, device) if device.type == "cuda" else MaskedAttention(layout)
