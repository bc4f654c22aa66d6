"""The operations between the int8 matrix multiplications, each compiled by numba into one pass over its data.

A row's result is bitwise identical in any batch. That matters under int8, where the smallest difference can change a
rounding, and such changes accumulate to hundredths of a score.
"""

import numpy as np
import torch

from newsim.engines.tiles import TILE_COLUMNS, TILE_ROWS, exponentiate_tile, multiply_tile
from newsim.jit import compile_fastmath_kernel

ZERO_POINT = 128
GELU_FLOOR = -0.171
_CACHE_LINE_FLOATS = 16
_f32 = np.float32


@compile_fastmath_kernel
def _round_to_uint8(value: np.float32) -> np.int32:
    return np.int32(min(max(value + _f32(ZERO_POINT + 0.5), _f32(1)), _f32(255)))


@compile_fastmath_kernel
def quantise_by_channel(values: np.ndarray, inverse_scales: np.ndarray, out: np.ndarray) -> None:
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            out[row, column] = _round_to_uint8(values[row, column] * inverse_scales[column])


@compile_fastmath_kernel
def _compute_gelu(x: np.float32) -> np.float32:
    """Approximate GELU by a polynomial with an error of at most 0.0006, several times faster than oneDNN's."""
    clamped = min(max(x, _f32(-3.6)), _f32(3.6))
    square = clamped * clamped
    series = _f32(-5.96006522e-4) + square * (_f32(2.5307517e-5) + square * _f32(-4.47026937e-7))
    series = _f32(0.396188837) + square * (_f32(-0.0622436391) + square * (_f32(0.00771748628) + square * series))
    return x * (_f32(0.5) + clamped * series)


@compile_fastmath_kernel
def gelu_and_quantise(values: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    """Write GELU(`values`) to `out` as uint8 offsets from GELU_FLOOR, and each row's scale to `scales`."""
    # Positive floats order like their bits, and the maximum of integers vectorises.
    bits = values.view(np.int32)
    for row in range(values.shape[0]):
        largest = np.int32(0)
        for column in range(values.shape[1]):
            largest = max(largest, bits[row, column])
        scales[row] = (np.int32(largest).view(_f32) - _f32(GELU_FLOOR)) / _f32(255)
        inverse_scale = _f32(1) / scales[row]
        start = _f32(0.5) - _f32(GELU_FLOOR) * inverse_scale
        for column in range(values.shape[1]):
            out[row, column] = np.int32(_compute_gelu(values[row, column]) * inverse_scale + start)


@compile_fastmath_kernel
def add_and_norm(
    hidden: np.ndarray, update: np.ndarray, scales: np.ndarray, terms: np.ndarray, epsilon: float, out: np.ndarray
) -> None:
    """Write LayerNorm(hidden + update * scales + terms[0]) to `out`; terms[1:] are the norm's weight and bias."""
    width = hidden.shape[1]
    summed = np.empty(width, _f32)
    for row in range(hidden.shape[0]):
        total, squares, row_scale = _f32(0), _f32(0), scales[row]
        for column in range(width):
            summed[column] = hidden[row, column] + update[row, column] * row_scale + terms[0, column]
        for column in range(width):
            total += summed[column]
        mean = total / _f32(width)
        for column in range(width):
            squares += (summed[column] - mean) ** 2
        scale = _f32(1) / np.sqrt(squares / _f32(width) + _f32(epsilon))
        for column in range(width):
            out[row, column] = (summed[column] - mean) * scale * terms[1, column] + terms[2, column]


def _round_up_to_tile(key_count: int) -> int:
    return (key_count + TILE_COLUMNS - 1) // TILE_COLUMNS * TILE_COLUMNS


def allocate_kv_cache(heads: int, size: int, longest_segment: int) -> tuple[np.ndarray, np.ndarray]:
    """Allocate the buffers in which `attend` keeps an article's keys and values between calls."""
    capacity = _round_up_to_tile(2 * longest_segment)
    # torch aligns allocations to cache lines. One line of padding per key row avoids cache set conflicts.
    return torch.zeros(heads, size, capacity + _CACHE_LINE_FLOATS).numpy(), torch.zeros(
        heads, capacity, _round_up_to_tile(size)
    ).numpy()


@compile_fastmath_kernel
def attend(
    projected: np.ndarray,
    segments: np.ndarray,
    kv_cache: tuple[np.ndarray, np.ndarray],
    inverse_scales: np.ndarray,
    attended: np.ndarray,
    head: int,
) -> None:
    """Compute one head of one-way attention, from [tokens, 3, heads, size] to uint8 [queries, heads, size].

    A row of `segments` holds the segment's length, its number of context keys (-1 for an article), and the number of
    its leading tokens that are queries.
    """
    size, keys, values = projected.shape[3], kv_cache[0][head], kv_cache[1][head]
    queries, sums = np.zeros((TILE_ROWS, size), _f32), np.zeros((TILE_ROWS, values.shape[1]), _f32)
    scores, totals = np.zeros((TILE_ROWS, values.shape[0]), _f32), np.zeros(TILE_ROWS, _f32)
    scale, start, written = _f32(size**-0.5), 0, 0
    for segment in range(len(segments)):
        length, context_length, query_count = segments[segment, 0], segments[segment, 1], segments[segment, 2]
        # An article's keys stay at the front for the comments that follow it. Its [CLS] goes last, to be overwritten.
        for token in range(length):
            key_index = (token or length) - 1 if context_length < 0 else context_length + token
            for d in range(size):
                keys[d, np.uint64(key_index)] = projected[start + token, 1, head, d]
            for d in range(size):
                values[key_index, d] = projected[start + token, 2, head, d]
        key_count = max(context_length, 0) + length

        for first in range(start, start + query_count, TILE_ROWS):
            rows = min(TILE_ROWS, start + query_count - first)
            for row in range(rows):
                for d in range(size):
                    queries[row, d] = projected[first + row, 0, head, d] * scale
            for column in range(0, key_count, TILE_COLUMNS):
                multiply_tile(queries, keys, scores, size, column)
            exponentiate_tile(scores, key_count, totals)
            for column in range(0, size, TILE_COLUMNS):
                multiply_tile(scores, values, sums, key_count, column)
            for row in range(rows):
                normaliser = _f32(1) / totals[row]
                for d in range(size):
                    attended[written + row, head, d] = _round_to_uint8(
                        sums[row, d] * normaliser * inverse_scales[head, d]
                    )
            written += rows
        start += length
