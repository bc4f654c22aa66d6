"""A trie of integer sequences in one open-addressing hash table, for use in compiled kernels.

A node is a row of the table: column 0 holds its parent and symbol, and column 1 its value, which is 0 for a prefix.
"""

import numpy as np

from newsim.jit import compile_kernel

ROOT = 2**40
MISSING = -1
_SYMBOL_BITS = 21  # enough for a Unicode code point or a token id


@compile_kernel
def _find_slot(trie: np.ndarray, key: int) -> int:
    mask = len(trie) - 1
    slot = np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)) & mask
    while trie[slot, 0] != key and trie[slot, 0] != MISSING:
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@compile_kernel
def find_child(trie: np.ndarray, node: int, symbol: int) -> int:
    """Return the child of `node` for `symbol`, or MISSING."""
    slot = _find_slot(trie, node << _SYMBOL_BITS | symbol)
    return MISSING if trie[slot, 0] == MISSING else slot


@compile_kernel
def _insert_sequences(trie: np.ndarray, symbols: np.ndarray, lengths: np.ndarray, values: np.ndarray) -> None:
    start = 0
    for sequence in range(len(lengths)):
        node = ROOT
        for index in range(start, start + lengths[sequence]):
            key = node << _SYMBOL_BITS | symbols[index]
            node = _find_slot(trie, key)
            trie[node, 0] = key
        if node != ROOT:
            trie[node, 1] = values[sequence]
        start += lengths[sequence]


def build_trie(symbols: np.ndarray, lengths: np.ndarray, values: np.ndarray, max_nodes: int) -> np.ndarray:
    """Map each sequence in the concatenated `symbols` to its value. They have at most `max_nodes` distinct prefixes."""
    trie = np.zeros((2 ** (2 * max_nodes).bit_length(), 2), np.int64)
    trie[:, 0] = MISSING
    _insert_sequences(trie, *(array.astype(np.int64) for array in (symbols, lengths, values)))
    return trie
