"""From analysed text to tokens, topics and overlaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from tokenizers import Tokenizer

from newsim.features.documents import Article, Comment
from newsim.features.overlap import NO_MATCH, NgramIndex, compute_word_overlaps
from newsim.features.tokenization import CachedTokenizer
from newsim.schema.network_input import EncodedComments, EncodedThread, InputSpec
from newsim.text.cleaning import has_words
from newsim.text.segmentation import Segmenter
from newsim.text.topics import TopicModel


@dataclass(frozen=True)
class EncodedArticle:
    article: Article
    tokens: np.ndarray
    topics: np.ndarray
    ngram_index: NgramIndex


class PairFeaturizer:
    def __init__(self, spec: InputSpec, tokenizer: Tokenizer, segmenter: Segmenter, topics: TopicModel) -> None:
        self.spec, self.tokenizer, self.segmenter, self.topic_model = spec, tokenizer, segmenter, topics
        self._cached_tokenizer = CachedTokenizer(tokenizer)
        # Punctuation and unknown characters are no evidence of a shared subject.
        special = tokenizer.get_added_tokens_decoder()
        self._matchable = np.full(tokenizer.get_vocab_size() + 1, NO_MATCH, dtype=np.int32)
        for piece, token in tokenizer.get_vocab().items():
            if has_words(piece) and token not in special:
                self._matchable[token] = token

    def infer_article_topics(self, articles: Sequence[Article]) -> np.ndarray:
        """Return T1 of the paper: the topics of the title and the keywords."""
        return self.topic_model.infer([[*self.segmenter.segment_text(a.title), *a.keywords] for a in articles])

    def encode_article(self, article: Article, topics: np.ndarray | None = None) -> EncodedArticle:
        title, body, keywords = self.tokenize([article.title, article.body, " ".join(article.keywords)])
        parts = {"title": title, "body": body, "keywords": keywords}
        summary = [token for part in self.spec.article_parts for token in parts[part]]
        return EncodedArticle(
            article,
            np.array(summary[: self.spec.max_article_tokens], dtype=np.int32),
            self.infer_article_topics([article])[0] if topics is None else topics,
            NgramIndex(self._matchable[[*title, NO_MATCH, *body]]),
        )

    def encode_thread(self, encoded: EncodedArticle, comments: Sequence[Comment]) -> EncodedThread:
        limit = self.spec.max_comment_tokens
        # NO_MATCH separates the comments, so that no n-gram spans two of them.
        rows = [[*tokens[:limit], NO_MATCH] for tokens in self.tokenize([comment.text for comment in comments])]
        separated = np.fromiter(chain.from_iterable(rows), np.int32)
        is_token = separated != NO_MATCH
        encoded_comments = EncodedComments(
            np.fromiter(map(len, rows), np.int32, len(rows)) - 1,
            separated[is_token],
            encoded.ngram_index.compute_match_levels(self._matchable[separated])[is_token],
            self.topic_model.infer([comment.words for comment in comments]),
            compute_word_overlaps(encoded.article, comments, self.segmenter.compute_rarity),
        )
        return EncodedThread(encoded.tokens, encoded.topics, encoded_comments)

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        return list(map(self._cached_tokenizer.encode_text, texts))
