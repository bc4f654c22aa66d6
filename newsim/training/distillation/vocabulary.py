"""Selection of the token n-grams that a student merges into word tokens."""

from collections import Counter
from itertools import pairwise

import numpy as np

from newsim.features.featurizer import PairFeaturizer
from newsim.model.word_table import MAX_WORD_TOKENS, WordTable, WordTokenIds, pad_words
from newsim.training.data.corpus import Corpus

_PHRASE_FRACTION = 0.25
# A phrase in fewer threads is specific to one story and does not recur.
_MIN_THREADS = 6
_MAX_COMMENTS = 50_000


def _split_into_words(tokens: list[int], table: WordTable) -> list[WordTokenIds]:
    _, start_indices = table.find_words(np.array(tokens, np.int32))
    return [tuple(tokens[start:end]) for start, end in pairwise([*start_indices.tolist(), len(tokens)])]


def select_vocabulary(corpus: Corpus, featurizer: PairFeaturizer, count: int) -> list[WordTokenIds]:
    """Return the most frequent dictionary words, and the word bigrams that occur in the most threads of `corpus`."""
    special = featurizer.tokenizer.get_added_tokens_decoder().keys()

    def is_valid_word(word: WordTokenIds) -> bool:
        return 1 < len(word) <= MAX_WORD_TOKENS and special.isdisjoint(word)

    phrase_count = round(count * _PHRASE_FRACTION)
    words = set(
        filter(
            is_valid_word,
            map(tuple, featurizer.tokenize(featurizer.segmenter.get_most_frequent_words(count - phrase_count))),
        )
    )
    table = WordTable(pad_words(sorted(words)), featurizer.tokenizer.get_vocab_size())
    thread_counts: Counter[WordTokenIds] = Counter()
    for comments in corpus.comments.values():
        texts = [comment.text for comment in comments[: -(-_MAX_COMMENTS // len(corpus.comments))]]
        splits = (_split_into_words(tokens, table) for tokens in featurizer.tokenize(texts))
        thread_counts.update(sorted({first + second for split in splits for first, second in pairwise(split)}))
    phrases = [
        phrase
        for phrase, thread_count in thread_counts.most_common()
        if thread_count >= _MIN_THREADS and is_valid_word(phrase)
    ]
    return sorted({*words, *phrases[:phrase_count]})
