"""The GPU operations between the matrix multiplications, each one pass over its float16 data.

Triton specialises a kernel only on the network's widths, so a new batch shape compiles nothing.
"""

# Triton reads a kernel's annotations, and allows none but its own.
# mypy: allow-untyped-defs, allow-incomplete-defs, no-check-untyped-defs, disable-error-code="valid-type"

import torch
import triton
import triton.language as tl
from torch import nn

from newsim.model.attention import BLOCK_QUERIES, plan_query_blocks
from newsim.model.flat_threads import Layout
from newsim.model.network import Embeddings
from newsim.model.packing import Batch, compute_segment_ids, copy_to_device

_BLOCK_KEYS = 32
_NORM_WARPS = 2


@triton.jit
def _attend(
    projected,
    segment_ids,
    blocks,
    output,
    heads: tl.constexpr,
    size: tl.constexpr,
    padded_size: tl.constexpr,
    block_queries: tl.constexpr,
    block_keys: tl.constexpr,
):
    """Compute one head of one query block with an online softmax (Dao et al., 2022)."""
    block, head = blocks + tl.program_id(0) // heads * 6, tl.program_id(0) % heads
    article_start, article_length = tl.load(block + 2), tl.load(block + 3)
    window_start, key_count = tl.load(block + 4), tl.load(block + 5)
    query_rows = tl.load(block) + tl.arange(0, block_queries)
    is_query = tl.arange(0, block_queries) < tl.load(block + 1)
    channels = tl.arange(0, padded_size)[None, :]
    width = heads * size
    head_columns = projected + head * size + channels
    query_mask = is_query[:, None] & (channels < size)
    queries = tl.load(head_columns + query_rows[:, None] * 3 * width, query_mask, 0.0)
    query_segments = tl.load(segment_ids + query_rows, is_query, -1)

    maxima = tl.full([block_queries], -1e30, tl.float32)
    totals = tl.zeros([block_queries], tl.float32)
    sums = tl.zeros([block_queries, padded_size], tl.float32)
    first_key = 0
    while first_key < key_count:
        key_indices = first_key + tl.arange(0, block_keys)
        is_key, is_article = key_indices < key_count, key_indices < article_length
        key_rows = key_indices + tl.where(is_article, article_start, window_start - article_length)
        key_pointers, key_mask = head_columns + key_rows[:, None] * 3 * width, is_key[:, None] & (channels < size)
        keys, values = tl.load(key_pointers + width, key_mask, 0.0), tl.load(key_pointers + 2 * width, key_mask, 0.0)
        is_same_segment = query_segments[:, None] == tl.load(segment_ids + key_rows, is_key, -2)[None, :]
        is_visible = is_same_segment | (is_article & (key_indices > 0))[None, :]
        scores = tl.where(is_visible, tl.dot(queries, tl.trans(keys)) * size**-0.5, -1e30)
        new_maxima = tl.maximum(maxima, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_maxima[:, None]), tl.exp(maxima - new_maxima)
        totals = totals * decay + tl.sum(weights, 1)
        sums = sums * decay[:, None] + tl.dot(weights.to(tl.float16), values)
        maxima = new_maxima
        first_key += block_keys
    tl.store(output + query_rows[:, None] * width + head * size + channels, sums / totals[:, None], query_mask)


class FusedAttention:
    """`BlockAttention` without its copies of keys and values, for inference."""

    def __init__(self, layout: Layout, device: torch.device) -> None:
        self._blocks = copy_to_device(plan_query_blocks(layout).T.astype("int32", order="C"), device)
        self._segment_ids = compute_segment_ids(layout, device).int()

    def __call__(self, projected: torch.Tensor) -> torch.Tensor:
        token_count, _, heads, size = projected.shape
        assert projected.numel() < 2**31, "the kernel computes 32-bit offsets"
        output = projected.new_empty(token_count, heads, size)
        shape = (heads, size, max(16, triton.next_power_of_2(size)), BLOCK_QUERIES, _BLOCK_KEYS)
        _attend[(len(self._blocks) * heads,)](projected, self._segment_ids, self._blocks, output, *shape)
        return output


@triton.jit
def _add_and_norm(update, residual, weight, bias, epsilon, width: tl.constexpr, padded_width: tl.constexpr):
    columns = tl.arange(0, padded_width)
    offsets, mask = tl.program_id(0).to(tl.int64) * width + columns, columns < width
    summed = tl.load(update + offsets, mask, 0.0).to(tl.float32) + tl.load(residual + offsets, mask, 0.0)
    centred = tl.where(mask, summed - tl.sum(summed) / width, 0.0)
    normalised = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    tl.store(update + offsets, normalised * tl.load(weight + columns, mask) + tl.load(bias + columns, mask), mask)


def add_and_norm(update: torch.Tensor, residual: torch.Tensor, norm: nn.LayerNorm) -> torch.Tensor:
    """Overwrite `update` [rows, width] with norm(update + residual), and return it."""
    row_count, width = update.shape
    _add_and_norm[(row_count,)](
        update, residual, norm.weight, norm.bias, norm.eps, width, triton.next_power_of_2(width), num_warps=_NORM_WARPS
    )
    return update


@triton.jit
def _sum_embeddings(tables, indices, output, width: tl.constexpr, padded_width: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, padded_width)
    summed = tl.zeros([padded_width], tl.float32)
    for table in tl.static_range(len(tables)):
        summed += tl.load(tables[table] + tl.load(indices[table] + row) * width + columns, columns < width, 0.0)
    tl.store(output + row * width + columns, summed, columns < width)


def sum_embeddings(embeddings: Embeddings, batch: Batch) -> torch.Tensor:
    """The fused form of `Embeddings.look_up`."""
    names = ("tokens", "types", "positions", "matches")
    tables = tuple(getattr(embeddings, name).weight for name in names)
    indices, width = tuple(getattr(batch, name) for name in names), tables[0].shape[1]
    output = tables[0].new_empty(len(batch.tokens), width)
    _sum_embeddings[(len(output),)](tables, indices, output, width, triton.next_power_of_2(width), num_warps=2)
    return output
