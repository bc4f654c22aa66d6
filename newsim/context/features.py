"""The features of comments in their context: the article, the parent and the opening of the thread."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from newsim.context.encoder import ARTICLE_WEIGHT, SIMILARITY_SCALE, ContextEncoder
from newsim.context.ngrams import normalize_rows
from newsim.features.documents import Article

OPENING_SIZE = 20
MAX_COMMENT_CHARACTERS = 200
_MAX_BODY_CHARACTERS = 2000
# Context with a higher TF-IDF cosine than this is a copy of the comment, and is ignored.
_MAX_CONTEXT_COSINE = 0.6
# Context counts for half when its article logit is this, and for little below.
_HALF_TRUST_LOGIT = -1.0
SHORT_COMMENT_CHARACTERS = 15
# Both advert detectors mistake fragments such as "怎么报名" for a call to action.
_MIN_ADVERT_CHARACTERS = 12
GROUP_COUNT = 4


@dataclass(frozen=True)
class ContextFeatures:
    values: np.ndarray  # [comments, features]
    opening_sizes: np.ndarray  # [comments]: the comments of the opening that were used
    group_indices: np.ndarray  # [comments]: reply or not, short or not
    advert_margins: np.ndarray  # [comments]: of the linear advert detector

    @property
    def resembles_advert(self) -> np.ndarray:
        return self.advert_margins > 0

    @classmethod
    def concatenate(cls, parts: Sequence["ContextFeatures"]) -> "ContextFeatures":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def select(self, rows: np.ndarray) -> "ContextFeatures":
        return ContextFeatures(*(array[rows] for array in vars(self).values()))


def build_article_text(article: Article) -> str:
    return f"{article.title} {article.title} {article.body[:_MAX_BODY_CHARACTERS]}"


def _compute_log_mean_exp(cosines: np.ndarray) -> np.ndarray:
    return np.log(np.exp(SIMILARITY_SCALE * cosines).mean(axis=1))


def compute_context_features(
    encoder: ContextEncoder, article: Article, opening: Sequence[str], texts: Sequence[str], parents: Sequence[str]
) -> ContextFeatures:
    """All texts are cleaned. `parents` is parallel to `texts`, with "" for none. A row does not depend on the others.

    Context cannot launder spam: copies of a comment are ignored, and a context comment is weighted by its own
    similarity to the article, so that an off-topic one does not vouch for its replies.
    """
    # numba is slow to import, and a driver needs none.
    from newsim.context.ngram_evidence import compute_ngram_evidence
    from newsim.context.text_vectors import TextVectors

    opening = list(dict.fromkeys(filter(None, opening)))
    # Most parents are absent or are other comments of the thread, so each distinct text is encoded once.
    row_of_text = {text: row for row, text in enumerate(dict.fromkeys((*opening, *texts, *parents)), start=2)}
    comment_texts = [text[:MAX_COMMENT_CHARACTERS] for text in row_of_text]
    vectors = TextVectors(encoder, [build_article_text(article), article.title, *comment_texts])
    embeddings, ngram_counts = vectors.embeddings, vectors.ngram_counts
    # Logits are relative to other threads, so that a comment that fits everywhere gets 0.
    other_article_cosines = embeddings @ encoder.reference_articles.T
    article_logits = SIMILARITY_SCALE * embeddings @ embeddings[0] - _compute_log_mean_exp(other_article_cosines)
    trust = expit(article_logits - _HALF_TRUST_LOGIT)

    opening_rows = slice(2, 2 + len(opening))
    comment_rows, parent_rows = (np.array([row_of_text[text] for text in part], int) for part in (texts, parents))
    comments, cosines = embeddings[comment_rows], vectors.compute_leading_cosines(opening_rows.stop)[comment_rows]

    is_usable = cosines[:, opening_rows] < _MAX_CONTEXT_COSINE
    weights = is_usable * trust[opening_rows]
    total_weights = weights.sum(axis=1) + 1
    opening_cosines = cosines[:, opening_rows] * weights
    opening_means = weights @ embeddings[opening_rows] / total_weights[:, None]
    threads = normalize_rows(opening_means + ARTICLE_WEIGHT * embeddings[0])
    other_thread_cosines = comments @ encoder.reference_threads.T
    other_thread_logits = _compute_log_mean_exp(other_thread_cosines)

    parent_cosines = vectors.compute_pair_cosines(comment_rows, parent_rows)
    is_reply = np.array([bool(parent) for parent in parents], dtype=bool) & (parent_cosines < _MAX_CONTEXT_COSINE)
    parent_weights = is_reply * trust[parent_rows]
    similarities = [
        article_logits[comment_rows],
        SIMILARITY_SCALE * (threads * comments).sum(axis=1) - other_thread_logits,
        *np.sqrt(cosines[:, :2].T),
        np.sqrt(opening_cosines.max(axis=1, initial=0)),
        np.sqrt(opening_cosines.sum(axis=1) / total_weights),
        (comments @ embeddings[opening_rows].T * weights).max(axis=1, initial=0),
        (comments * embeddings[parent_rows]).sum(axis=1) * parent_weights,
        np.sqrt(parent_cosines) * parent_weights,
        parent_weights,
        is_reply,
    ]
    # The next two groups say how much a lack of similarity means: little if the comment is generic or the context thin.
    specificity = [
        vectors.norms[comment_rows],
        other_article_cosines.max(axis=1)[comment_rows],
        other_thread_logits,
        *(statistic(other_thread_cosines, axis=1) for statistic in (np.max, np.mean, np.std)),
        np.log1p(ngram_counts[comment_rows]),
        vectors.idf_sums[comment_rows] / (1 + ngram_counts[comment_rows]),
    ]
    context_strength = [
        np.linalg.norm(opening_means, axis=1),
        opening_means @ embeddings[0],
        threads @ encoder.reference_threads.mean(axis=0),
        np.full(len(texts), np.log1p(ngram_counts[0])),
        np.log1p(is_usable @ ngram_counts[opening_rows]),
    ]
    # The title, in row 1, is part of the article's text.
    context_weights = np.column_stack([np.ones(len(texts)), np.zeros(len(texts)), weights])
    evidence = compute_ngram_evidence(
        encoder, vectors.counts, vectors.buckets, comment_rows, parent_rows, parent_weights, context_weights
    )
    lengths = np.array([len(text) for text in texts], dtype=int)
    return ContextFeatures(
        np.column_stack([*similarities, *specificity, *context_strength, evidence]),
        is_usable.sum(axis=1),
        2 * is_reply + (lengths <= SHORT_COMMENT_CHARACTERS),
        vectors.advert_margins[comment_rows] * (lengths >= _MIN_ADVERT_CHARACTERS),
    )
