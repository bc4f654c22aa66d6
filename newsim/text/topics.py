"""LDA topics. gensim trains them; inference is ours, because gensim's starts from random numbers."""

from collections.abc import Sequence
from itertools import chain, repeat

import numpy as np

_MAX_VOCABULARY = 50_000


class TopicModel:
    """`word_weights` is gensim's exp(E[log beta]), transposed: [vocabulary, topics]."""

    def __init__(self, vocabulary: Sequence[str], word_weights: np.ndarray, alpha: np.ndarray) -> None:
        self.vocabulary, self.word_weights, self.alpha = list(vocabulary), word_weights, alpha
        self._word_indices = {word: row for row, word in enumerate(vocabulary)}

    @classmethod
    def fit(cls, documents: Sequence[Sequence[str]], topics: int, seed: int) -> "TopicModel":
        from gensim.corpora import Dictionary
        from gensim.models import LdaModel

        dictionary = Dictionary(documents)
        dictionary.filter_extremes(no_below=2 if len(documents) > 100 else 1, no_above=1, keep_n=_MAX_VOCABULARY)
        if not dictionary:
            return cls([], np.zeros((0, topics), np.float32), np.full(topics, 1 / topics, np.float32))
        corpus = [dictionary.doc2bow(document) for document in documents]
        passes = min(10, max(1, 20_000 // len(documents)))
        lda = LdaModel(corpus, topics, dictionary, passes=passes, random_state=seed, eval_every=None)
        vocabulary = [dictionary[row] for row in range(len(dictionary))]
        return cls(vocabulary, np.ascontiguousarray(lda.expElogbeta.T), lda.alpha)

    def infer(self, documents: Sequence[Sequence[str]]) -> np.ndarray:
        """Return topic distributions [documents, topics]. A row depends only on its own document."""
        from newsim.text.topic_kernel import infer_topics  # numba is slow to import

        word_ids = np.fromiter(map(self._word_indices.get, chain.from_iterable(documents), repeat(-1)), np.int64)
        lengths = np.fromiter(map(len, documents), np.int64, len(documents))
        return infer_topics(word_ids, lengths, self.word_weights, self.alpha)

    def get_top_words(self, topic: int, count: int = 8) -> list[str]:
        return [self.vocabulary[row] for row in np.argsort(-self.word_weights[:, topic], kind="stable")[:count]]
