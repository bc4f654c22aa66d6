"""Hard negatives with high lexical overlap: comments on similar articles, and comments with a title keyword."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import sparse

from newsim.features.documents import Article, Comment
from newsim.training.data.corpus import Corpus

_NEIGHBOUR_COUNT = 4
_MAX_COMMENTS_PER_ARTICLE = 40
# From this cosine similarity on, two articles report the same event, so their comments would be false negatives.
_DUPLICATE_SIMILARITY = 0.3
# An injected title keyword could make a comment with fewer words relevant.
_MIN_WORDS_FOR_INJECTION = 6


def find_similar_articles(corpus: Corpus) -> dict[str, list[str]]:
    """Return each article's nearest neighbours by the TF-IDF cosine of its keywords and comment words."""
    article_ids, word_to_column = list(corpus.articles), dict[str, int]()
    entries = []
    for row, (article_id, article) in enumerate(corpus.articles.items()):
        comments = corpus.comments.get(article_id, [])[:_MAX_COMMENTS_PER_ARTICLE]
        word_counts = Counter([*article.keywords, *(word for comment in comments for word in comment.words)])
        entries += [
            (row, word_to_column.setdefault(word, len(word_to_column)), np.log1p(count))
            for word, count in word_counts.items()
        ]
    if not entries:
        return {article_id: [] for article_id in article_ids}
    rows, columns, weights = map(np.array, zip(*entries, strict=True))
    weights = weights * np.log((1 + len(article_ids)) / np.bincount(columns))[columns]
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    vectors = sparse.csr_matrix((weights, (rows, columns)), (len(article_ids), len(word_to_column)))
    transposed, neighbours = vectors.T.tocsr(), {}
    for row, article_id in enumerate(article_ids):
        similarity = vectors[row] @ transposed
        ranked_indices = similarity.indices[
            np.argsort(-np.where(similarity.data < _DUPLICATE_SIMILARITY, similarity.data, -1))
        ]
        candidate_count = int((similarity.data < _DUPLICATE_SIMILARITY).sum())
        neighbours[article_id] = [
            article_ids[index] for index in ranked_indices[: min(candidate_count, _NEIGHBOUR_COUNT)]
        ]
    return neighbours


def inject_title_keyword(comment: Comment, article: Article, rng: random.Random) -> Comment:
    """Insert a random title keyword of `article` into `comment`, as spam often does."""
    title_keywords = article.title_keywords
    if not title_keywords or len(comment.words) < _MIN_WORDS_FOR_INJECTION:
        return comment
    word = rng.choice(title_keywords)
    position = rng.choice([0, comment.text.find(rng.choice(comment.words))])
    return replace(comment, text=comment.text[:position] + word + comment.text[position:], words=(word, *comment.words))
