"""jieba's default algorithm, compiled: the most probable dictionary path, then an HMM for words that it lacks.

The dictionary and the HMM's parameters are jieba's, and a test holds the words equal to those of `jieba.cut`.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np

from newsim.jit import compile_kernel
from newsim.text.trie import MISSING, ROOT, build_trie, find_child

_FIRST_HAN, _LAST_HAN = 0x4E00, 0x9FD5
_SPACE, _UNDERSCORE = ord(" "), ord("_")
_HAN, _ALPHANUMERIC, _CONNECTOR, _OTHER = range(4)
# A character begins a word, ends it, is in its middle, or is a single word. jieba breaks ties towards the later letter.
_STATES = "BEMS"
_BEGIN, _END, _MIDDLE, _SINGLE = range(4)
# The frequency of a word that a user's dictionary forbids.
_FORBIDDEN = -1


@compile_kernel
def _classify_character(code: int) -> int:
    if _FIRST_HAN <= code <= _LAST_HAN:
        return _HAN
    if 48 <= code <= 57 or 65 <= code <= 90 or 97 <= code <= 122:
        return _ALPHANUMERIC
    return _CONNECTOR if code == _UNDERSCORE else _OTHER


@compile_kernel
def _get_frequency(trie: np.ndarray, codes: np.ndarray, start: int, end: int) -> int:
    node = ROOT
    for index in range(start, end):
        node = find_child(trie, node, np.int64(codes[index]))
        if node == MISSING:
            return 0
    return trie[node, 1]


@compile_kernel
def _mark_hmm_words(codes: np.ndarray, start: int, end: int, hmm: np.ndarray, is_end: np.ndarray) -> None:
    """Viterbi decoding. The rows of `hmm` are 4 of transitions, 1 of initial states, and each character's emissions."""
    scores, previous = np.empty((end - start, 4)), np.empty((end - start, 4), np.int64)
    for step in range(end - start):
        emission_row = 5 + codes[start + step] - _FIRST_HAN
        for state in range(4):
            emission = hmm[emission_row, state]
            if step == 0:
                scores[step, state] = hmm[4, state] + emission
                continue
            first, second = (_END, _SINGLE) if state in (_BEGIN, _SINGLE) else (_BEGIN, _MIDDLE)
            first_score = scores[step - 1, first] + hmm[first, state] + emission
            second_score = scores[step - 1, second] + hmm[second, state] + emission
            scores[step, state] = max(first_score, second_score)
            previous[step, state] = first if first_score > second_score else second
    state = _END if scores[-1, _END] > scores[-1, _SINGLE] else _SINGLE
    for step in range(end - start - 1, -1, -1):
        is_end[start + step] = state in (_END, _SINGLE)
        state = previous[step, state]


@compile_kernel
def _mark_unknown_words(
    codes: np.ndarray, start: int, end: int, trie: np.ndarray, hmm: np.ndarray, is_end: np.ndarray
) -> None:
    """Regroup codes[start:end], which the dictionary path left as single characters."""
    if end - start < 2 or _get_frequency(trie, codes, start, end) > 0:
        return
    while start < end:
        character_class, span_end = _classify_character(codes[start]), start + 1
        while span_end < end and _classify_character(codes[span_end]) == character_class:
            is_end[span_end - 1] = False
            span_end += 1
        if character_class == _HAN:
            _mark_hmm_words(codes, start, span_end, hmm, is_end)
            for index in range(start, span_end):
                if is_end[index]:
                    if _get_frequency(trie, codes, start, index + 1) == _FORBIDDEN:
                        is_end[start:index] = True
                    start = index + 1
        start = span_end


@compile_kernel
def _insert_separators(codes: np.ndarray, trie: np.ndarray, log_total: float, hmm: np.ndarray) -> np.ndarray:
    """Return `codes` with a space after each word."""
    count = len(codes)
    scores, word_ends, is_end = np.zeros(count + 1), np.empty(count, np.int64), np.ones(count, np.bool_)
    block_end = count
    for start in range(count - 1, -1, -1):
        word_ends[start] = start + 1
        if _classify_character(codes[start]) == _OTHER:
            block_end = start
            continue
        node, best = ROOT, -np.inf
        for index in range(start, block_end):
            node = find_child(trie, node, np.int64(codes[index]))
            if node == MISSING:
                break
            if trie[node, 1] > 0:
                score = math.log(trie[node, 1]) - log_total + scores[index + 1]
                if score >= best:
                    best, word_ends[start] = score, index + 1
        scores[start] = best if best > -np.inf else scores[start + 1] - log_total

    start = unknown_start = 0
    while start < count:
        end = word_ends[start]
        if end - start > 1 or _classify_character(codes[start]) == _OTHER:
            _mark_unknown_words(codes, unknown_start, start, trie, hmm, is_end)
            is_end[start : end - 1] = False
            unknown_start = end
        start = end
    _mark_unknown_words(codes, unknown_start, count, trie, hmm, is_end)

    separated, length = np.empty(2 * count, np.uint32), 0
    for index in range(count):
        separated[length], separated[length + 1] = codes[index], _SPACE
        length += 1 + is_end[index]
    return separated[:length]


def _encode_code_points(text: str) -> np.ndarray:
    # Python has a fast path for "utf-32", which writes a byte order mark, and none for "utf-32-le".
    return np.frombuffer(text.encode("utf-32"), np.uint32, -1, 4)


class CompiledSegmenter:
    """`frequencies` is jieba's prefix dictionary, which holds every prefix of a word, and `total` its sum."""

    def __init__(self, frequencies: Mapping[str, int], total: int, forbidden_words: Collection[str]) -> None:
        from jieba import finalseg

        words = [*frequencies, *forbidden_words]
        lengths = np.fromiter(map(len, words), np.int64, len(words))
        values = np.array([*frequencies.values(), *[_FORBIDDEN] * len(forbidden_words)])
        self._trie = build_trie(_encode_code_points("".join(words)), lengths, values, len(frequencies))
        self._log_total = math.log(total)
        characters = map(chr, range(_FIRST_HAN, _LAST_HAN + 1))
        missing = finalseg.MIN_FLOAT
        self._hmm = np.array(
            [
                *([finalseg.trans_P[source].get(state, missing) for state in _STATES] for source in _STATES),
                [finalseg.start_P[state] for state in _STATES],
                *([finalseg.emit_P[state].get(character, missing) for state in _STATES] for character in characters),
            ]
        )

    def split_words(self, text: str) -> list[str]:
        """`text` holds only letters, digits, underscores and spaces."""
        separated = _insert_separators(_encode_code_points(text), self._trie, self._log_total, self._hmm)
        return str(separated, "utf-32").split()
