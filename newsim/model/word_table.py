"""BERT reads Chinese a character at a time. A student reads each frequent word as one token, and so a third fewer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from safetensors import safe_open

from newsim.artifact.directory import WEIGHTS, ModelArtifact
from newsim.jit import compile_kernel
from newsim.model.flat_threads import FlatThreads
from newsim.schema.network_input import MATCH_LEVELS
from newsim.text.trie import MISSING, ROOT, build_trie, find_child

MAX_WORD_TOKENS = 4
_PADDING = -1

WordTokenIds = tuple[int, ...]


def pad_words(words: Sequence[WordTokenIds]) -> np.ndarray:
    rows = [[*word, *[_PADDING] * (MAX_WORD_TOKENS - len(word))] for word in words]
    return np.array(rows, np.int32).reshape(-1, MAX_WORD_TOKENS)


@compile_kernel
def _match_longest_words(tokens: np.ndarray, trie: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    word_ids, start_indices = np.empty(len(tokens), np.int32), np.empty(len(tokens), np.int64)
    start = count = 0
    while start < len(tokens):
        word_ids[count], start_indices[count] = tokens[start], start
        node, end = ROOT, start + 1
        for index in range(start, len(tokens)):
            node = find_child(trie, node, np.int64(tokens[index]))
            if node == MISSING:
                break
            if trie[node, 1]:
                word_ids[count], end = trie[node, 1], index + 1
        start, count = end, count + 1
    return word_ids[:count], start_indices[:count]


@compile_kernel
def _merge_match_levels(matches: np.ndarray, start_indices: np.ndarray) -> np.ndarray:
    """Encode the lowest and the highest match level of each word's tokens as one number."""
    merged = np.empty(len(start_indices), np.int8)
    end = len(matches)
    for word in range(len(start_indices) - 1, -1, -1):
        lowest, highest = MATCH_LEVELS, 0
        for index in range(start_indices[word], end):
            lowest, highest = min(lowest, matches[index]), max(highest, matches[index])
        merged[word], end = lowest * MATCH_LEVELS + highest, start_indices[word]
    return merged


class WordTable:
    """`spellings` [words, MAX_WORD_TOKENS] get the ids from `first_id`. None holds [CLS], so none spans segments."""

    def __init__(self, spellings: np.ndarray, first_id: int) -> None:
        is_token = spellings != _PADDING
        word_ids = first_id + np.arange(len(spellings))
        self._trie = build_trie(spellings[is_token], is_token.sum(axis=1), word_ids, int(is_token.sum()))

    def find_words(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids and start indices of the greedy longest matches. An unmatched token keeps its id."""
        return _match_longest_words(tokens, self._trie)

    def merge_tokens(self, threads: FlatThreads) -> tuple[FlatThreads, np.ndarray]:
        """Return `threads` in words, and the index of each word's first token."""
        word_ids, start_indices = self.find_words(threads.tokens)
        segment_starts = np.searchsorted(start_indices, threads.layout.starts)
        return replace(
            threads,
            tokens=word_ids,
            types=threads.types[start_indices],
            positions=threads.positions[start_indices],
            matches=_merge_match_levels(threads.matches, start_indices),
            lengths=np.diff(segment_starts, append=len(word_ids)).astype(np.int32),
        ), start_indices


def load_word_table(artifact: ModelArtifact) -> WordTable | None:
    """Read the table from the network's weights, without torch."""
    if not (config := artifact.manifest.network).words:
        return None
    with safe_open(artifact.get_path(WEIGHTS), "numpy") as weights:
        return WordTable(weights.get_tensor("words.spellings"), config.vocabulary_size)
