"""Contrastive training of the context encoders: a comment must pick its own thread from those of a batch."""

import random
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from tokenizers import Tokenizer
from torch.nn import functional

from newsim.context.encoder import ARTICLE_WEIGHT, SIMILARITY_SCALE, ContextEncoder
from newsim.context.features import MAX_COMMENT_CHARACTERS, build_article_text
from newsim.context.model import FOLD_COUNT, ContextModel, compute_fold
from newsim.context.ngrams import FIRST_BIGRAM_BUCKET, compute_tfidf, count_ngrams, normalize_rows
from newsim.scoring.logistic_regression import fit_logistic_regression
from newsim.training.context.recurrence import estimate_log_ratios
from newsim.training.data.adverts import generate_advert
from newsim.training.data.corpus import Corpus

_DIMENSIONS = 192
_THREADS_PER_BATCH = 64
_MAX_COMMENTS_PER_THREAD = 10
_EPOCHS = 2
_LEARNING_RATE = 0.004
_NGRAM_DROPOUT = 0.5
_ARTICLE_LOSS_WEIGHT = 0.5
# A bigram of fewer threads belongs to one story, and is not stored.
_MIN_THREADS_PER_BIGRAM = 5
_REFERENCE_COUNT = 300
_MAX_ADVERT_COUNT = 2000
# The fraction of the site's comments that the advert detector sends to the network.
_ADVERT_ROUTING_FRACTION = 0.02


def _reduce_character_embeddings(tokenizer: Tokenizer, token_embeddings: np.ndarray) -> dict[int, np.ndarray]:
    """Return the leading principal components of the network's embeddings of single characters, by code point."""
    token_ids = {ord(token): index for token, index in sorted(tokenizer.get_vocab().items()) if len(token) == 1}
    embeddings = token_embeddings[list(token_ids.values())]
    embeddings = embeddings - embeddings.mean(axis=0)
    components = np.linalg.eigh(embeddings.T @ embeddings)[1][:, ::-1][:, :_DIMENSIONS]
    return dict(zip(token_ids, normalize_rows(embeddings @ components), strict=True))


def _compute_contrastive_loss(articles: torch.Tensor, comments: torch.Tensor, thread_ids: torch.Tensor) -> torch.Tensor:
    """`articles` is [threads, dimensions] and `comments` [comments, dimensions]. A comment's own thread omits it."""
    sums = torch.zeros_like(articles).index_add(0, thread_ids, comments)
    sizes = torch.bincount(thread_ids, minlength=len(articles))[:, None]
    threads = functional.normalize(sums / sizes + ARTICLE_WEIGHT * articles)
    others = (sums.index_select(0, thread_ids) - comments) / (sizes[thread_ids] - 1).clamp(min=1)
    own_threads = functional.normalize(others + ARTICLE_WEIGHT * articles.index_select(0, thread_ids))
    cosines = (comments @ threads.T).scatter(1, thread_ids[:, None], (own_threads * comments).sum(dim=1, keepdim=True))
    thread_loss = functional.cross_entropy(SIMILARITY_SCALE * cosines, thread_ids)
    article_loss = functional.cross_entropy(SIMILARITY_SCALE * comments @ articles.T, thread_ids)
    return thread_loss + _ARTICLE_LOSS_WEIGHT * article_loss


def _optimise_embeddings(
    embeddings: np.ndarray, tfidf: sparse.csr_matrix, comment_rows: list[np.ndarray], rng: np.random.Generator
) -> None:
    """Update `embeddings` in place. Row i of `tfidf` is article i, and `comment_rows[i]` are its comments."""
    parameter = torch.nn.Parameter(torch.from_numpy(embeddings))
    optimizer = torch.optim.SparseAdam([parameter], lr=_LEARNING_RATE)
    remaining_count = _EPOCHS * sum(map(len, comment_rows)) if len(comment_rows) > 1 else 0
    while remaining_count > 0:
        threads = rng.permutation(len(comment_rows))[:_THREADS_PER_BATCH]
        samples = [rng.permutation(comment_rows[thread])[:_MAX_COMMENTS_PER_THREAD] for thread in threads]
        thread_ids = torch.from_numpy(np.repeat(np.arange(len(threads)), list(map(len, samples))))
        remaining_count -= len(thread_ids)
        batch = tfidf[np.concatenate([threads, *samples])]
        batch.data *= rng.random(batch.nnz) > _NGRAM_DROPOUT
        batch.eliminate_zeros()
        ngrams = np.unique(batch.indices)
        batch = batch[:, ngrams]
        # eps bounds the gradient of a text whose n-grams were all dropped.
        sums = torch.from_numpy(batch @ embeddings[ngrams]).requires_grad_()
        articles, comments = functional.normalize(sums, eps=0.01).split([len(threads), len(thread_ids)])
        (gradient,) = torch.autograd.grad(_compute_contrastive_loss(articles, comments, thread_ids), sums)
        parameter.grad = torch.sparse_coo_tensor(
            torch.from_numpy(ngrams)[None],
            torch.from_numpy(batch.T @ gradient.numpy()),
            parameter.shape,
            is_coalesced=True,
            check_invariants=False,
        )
        optimizer.step()


def _fit_advert_detector(adverts: sparse.csr_matrix, comments: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and an intercept that marks _ADVERT_ROUTING_FRACTION of `comments`, both TF-IDF rows."""
    weights, columns = np.zeros(adverts.shape[1], np.float32), np.unique(adverts.indices)
    inputs = sparse.vstack([adverts, comments[:: 1 + comments.shape[0] // (10 * _MAX_ADVERT_COUNT)]]).tocsr()
    is_advert = np.arange(inputs.shape[0]) < adverts.shape[0]
    weights[columns] = fit_logistic_regression(inputs[:, columns], is_advert, penalty=0.5)[:-1]
    return weights, -np.quantile(comments @ weights, [1 - _ADVERT_ROUTING_FRACTION])


def _build_vocabulary(
    counts: sparse.csr_matrix, buckets: np.ndarray, thread_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return which `buckets` are kept, and their IDF followed by that of all other n-grams.

    `thread_ids` gives the thread of each first row of `counts`. The remaining rows are synthetic adverts.
    """
    text_count, thread_count = len(thread_ids), len(set(thread_ids))
    membership = sparse.csr_matrix((np.ones(text_count), (thread_ids, range(text_count))), (thread_count, text_count))
    thread_frequencies, text_frequencies, advert_frequencies = (
        np.bincount(matrix.indices, minlength=len(buckets))
        for matrix in (membership @ counts[:text_count], counts[:text_count], counts[text_count:])
    )
    is_kept = np.maximum(thread_frequencies, advert_frequencies) >= _MIN_THREADS_PER_BIGRAM
    is_kept |= buckets < FIRST_BIGRAM_BUCKET
    thread_idf, text_idf = (
        np.log1p((1 + total) / (np.append(frequencies[is_kept], 0) + 1))
        for frequencies, total in ((thread_frequencies, thread_count), (text_frequencies, text_count))
    )
    return is_kept, ((thread_idf + text_idf) / 2).astype(np.float32)


def _train_encoder(corpus: Corpus, character_embeddings: dict[int, np.ndarray], seed: int) -> ContextEncoder:
    rng, advert_rng = np.random.default_rng(seed), random.Random(seed)
    articles = [corpus.articles[article_id] for article_id in corpus.comments]
    threads = [[comment.text[:MAX_COMMENT_CHARACTERS] for comment in thread] for thread in corpus.comments.values()]
    texts = [*map(build_article_text, articles), *(text for thread in threads for text in thread)]
    thread_sizes = list(map(len, threads))
    adverts = [
        generate_advert(advert_rng.choice(articles), advert_rng).comment.text
        for _ in range(min(_MAX_ADVERT_COUNT, len(texts)))
    ]
    counts, buckets = count_ngrams([*texts, *adverts])
    thread_ids = np.repeat(np.tile(np.arange(len(threads)), 2), [1] * len(threads) + thread_sizes)
    is_kept, idf = _build_vocabulary(counts, buckets, thread_ids)
    tfidf = compute_tfidf(counts, idf[np.where(is_kept, np.cumsum(is_kept) - 1, -1)])[:, is_kept].astype(np.float32)
    tfidf.resize(tfidf.shape[0], len(idf))

    buckets = buckets[is_kept]
    embeddings = np.zeros((len(idf), len(next(iter(character_embeddings.values())))), np.float32)
    for row in np.flatnonzero(buckets < FIRST_BIGRAM_BUCKET):
        embeddings[row] = character_embeddings.get(buckets[row], 0)
    no_references = np.zeros((1, embeddings.shape[1]), np.float32)
    log_ratios = estimate_log_ratios(counts[: len(texts), is_kept], thread_sizes)
    encoder = ContextEncoder(
        buckets, idf, embeddings, log_ratios, no_references, no_references, np.zeros(len(idf)), np.ones(1)
    )
    if not threads:
        return encoder

    comment_rows = np.split(np.arange(len(threads), len(texts)), np.cumsum(thread_sizes)[:-1])
    _optimise_embeddings(embeddings, tfidf, comment_rows, rng)
    references = rng.permutation(len(threads))[:_REFERENCE_COUNT]
    reference_articles = normalize_rows(tfidf[references] @ embeddings)
    comment_means = np.array([normalize_rows(tfidf[comment_rows[row]] @ embeddings).mean(0) for row in references])
    advert_weights, advert_intercept = _fit_advert_detector(tfidf[len(texts) :], tfidf[len(threads) : len(texts)])
    return replace(
        encoder,
        embeddings=embeddings.astype(np.float16).astype(np.float32),  # rounded as they are stored
        reference_articles=reference_articles,
        reference_threads=normalize_rows(comment_means + ARTICLE_WEIGHT * reference_articles),
        advert_weights=advert_weights,
        advert_intercept=advert_intercept,
    )


def train_context_model(corpus: Corpus, tokenizer: Tokenizer, token_embeddings: np.ndarray, seed: int) -> ContextModel:
    """Train each fold's encoder on the other fold's threads. Characters start from `token_embeddings`."""
    character_embeddings = _reduce_character_embeddings(tokenizer, token_embeddings)
    folds = {article_id: compute_fold(article) for article_id, article in corpus.articles.items()}
    training_corpora = (
        corpus.select_articles({article_id for article_id in folds if folds[article_id] != fold})
        for fold in range(FOLD_COUNT)
    )
    return ContextModel([_train_encoder(each, character_embeddings, seed) for each in training_corpora])
