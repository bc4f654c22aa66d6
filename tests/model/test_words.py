from dataclasses import replace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from newsim.model.flat_threads import flatten_threads
from newsim.model.packing import create_batch
from newsim.model.word_table import WordTable, pad_words
from tests.random_inputs import create_random_student, generate_random_threads, replace_comment_tokens

CPU = torch.device("cpu")
TOKENS = st.integers(0, 2)


@given(st.lists(TOKENS, max_size=20), st.sets(st.lists(TOKENS, min_size=2, max_size=4).map(tuple), max_size=8))
def test_each_word_is_the_longest_that_fits(tokens, words):
    rest, words = tuple(tokens), sorted(words)
    word_ids, start_indices = WordTable(pad_words(words), 3).find_words(np.array(tokens, np.int32))
    for word_id, start in zip(word_ids, start_indices, strict=True):
        expected = max([rest[:1], *(known for known in words if rest[: len(known)] == known)], key=len)
        assert (words[word_id - 3] if word_id >= 3 else (word_id,)) == expected
        assert start == len(tokens) - len(rest)
        rest = rest[len(expected) :]
    assert not rest


def test_words_stay_within_their_comment_and_keep_match_levels():
    config = create_random_student(0).config
    thread = replace(generate_random_threads(config, [2])[0], tokens=np.array([5, 6]))
    thread = replace_comment_tokens(thread, [7, 8, 9, 5], [6, 5, 6], matches=[2, 2, 0, 1, 0, 3, 3])
    table = WordTable(pad_words([(5, 6), (7, 8, 9)]), config.vocabulary_size)
    merged, start_indices = table.merge_tokens(flatten_threads([thread], config))
    batch = create_batch(merged, CPU)
    assert batch.tokens.tolist() == [2, 100, 3, 2, 101, 5, 2, 6, 100]
    assert start_indices.tolist() == [0, 1, 3, 4, 5, 8, 9, 10, 11]
    assert batch.matches.tolist() == [0, 0, 0, 0, 2, 5, 0, 0, 15]
    assert (batch.layout.lengths.tolist(), batch.cls_indices.tolist()) == ([3, 3, 3], [3, 6])
    assert batch.gather_windows(torch.arange(9)[:, None])[2:5].tolist() == [[1, 2, 2], [3, 3, 4], [3, 4, 5]]
