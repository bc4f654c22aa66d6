"""The features that a comment shares with its article and its context."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from newsim.features.documents import analyse_article, analyse_comment, extract_own_words
from newsim.features.featurizer import PairFeaturizer
from newsim.features.overlap import find_shared_words

_MIN_SHARED_TOPIC_WEIGHT = 0.1


@dataclass(frozen=True)
class Explanation:
    """The input features of one pair. They are not an attribution of its score."""

    own_words: str
    keywords: list[str]
    shared_words: list[str]
    shared_topics: dict[int, list[str]]  # The top words by topic index.
    parent_words: str  # The parent's own words, or else what the comment quotes.
    context_words: list[str]  # The words that it shares with its parent or with the thread's opening.


def explain_pair(
    featurizer: PairFeaturizer, title: str, body: str, comment: str, parent: str, opening: Sequence[str] = ()
) -> Explanation:
    article = analyse_article(title, body, featurizer.segmenter)
    analysed_comment = analyse_comment(comment, featurizer.segmenter, parent)
    opening_texts = map(extract_own_words, opening)
    context = [analysed_comment.parent, *(text for text in opening_texts if text != analysed_comment.text)]
    words = [word for word in dict.fromkeys(analysed_comment.words) if len(word) > 1]
    shared_weights = np.minimum(
        featurizer.infer_article_topics([article])[0], featurizer.topic_model.infer([analysed_comment.words])[0]
    )
    topics = [int(topic) for topic in np.argsort(-shared_weights) if shared_weights[topic] >= _MIN_SHARED_TOPIC_WEIGHT]
    return Explanation(
        analysed_comment.text,
        list(article.keywords),
        find_shared_words(article, analysed_comment),
        {topic: featurizer.topic_model.get_top_words(topic) for topic in topics},
        analysed_comment.parent,
        [word for word in words if any(word in text for text in context)],
    )
