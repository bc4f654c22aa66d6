import numpy as np
import pytest
from scipy import sparse

from newsim.context.cascade import compute_first_stage_log_odds
from newsim.context.encoder import ContextEncoder
from newsim.context.features import ContextFeatures
from newsim.context.ngram_evidence import compute_ngram_evidence
from newsim.context.ngrams import FIRST_BIGRAM_BUCKET, compute_tfidf, count_ngrams
from newsim.context.text_vectors import TextVectors
from newsim.evaluation.metrics import compute_auc
from newsim.training.context.first_stage_training import fit_perceptron
from newsim.training.context.recurrence import estimate_log_ratios


def test_the_absence_of_a_name_is_evidence_and_that_of_a_generic_word_is_not():
    rng, thread_count, thread_size = np.random.default_rng(0), 400, 30
    is_about_name = np.arange(thread_count) % 10 == 0
    articles = ["甲" if is_about else "" for is_about in is_about_name]
    comments = [
        "甲" * bool(is_about and rng.random() < 0.3) + "好" * (rng.random() < 0.03)
        for is_about in np.repeat(is_about_name, thread_size)
    ]
    counts, buckets = count_ngrams([*articles, *comments])
    log_ratios = estimate_log_ratios(counts, [thread_size] * thread_count)
    name, generic_word = (log_ratios[np.searchsorted(buckets, ord(character))] for character in "甲好")
    assert (name > 2).all()
    assert (generic_word < 0.2).all()


@pytest.mark.parametrize("alphabet", ["甲乙丙丁戊己a1 !", " !"])
def test_text_vectors_equal_the_dense_formulas(alphabet):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list(alphabet), length)) for length in range(12)]
    counts, buckets = count_ngrams(texts)
    is_character = buckets < FIRST_BIGRAM_BUCKET
    character_counts = [[text.count(chr(bucket)) for bucket in buckets[is_character]] for text in texts]
    assert counts.toarray()[:, is_character].tolist() == character_counts

    idf, advert_weights = rng.random((2, len(buckets) + 1))
    table = rng.random((len(idf), 5), np.float32)
    vectors = TextVectors(ContextEncoder(buckets, idf, table, None, None, None, advert_weights, 1), texts)
    tfidf, (first, second) = compute_tfidf(counts, idf).toarray(), rng.integers(len(texts), size=(2, 30))
    assert vectors.embeddings * vectors.norms[:, None] == pytest.approx(tfidf @ table[:-1])
    assert vectors.idf_sums == pytest.approx((tfidf > 0) @ idf[:-1])
    assert vectors.advert_margins == pytest.approx(tfidf @ advert_weights[:-1] + 1)
    assert vectors.compute_leading_cosines(4) == pytest.approx(tfidf @ tfidf[:4].T)
    assert vectors.compute_pair_cosines(first, second) == pytest.approx((tfidf @ tfidf.T)[first, second])


def test_the_evidence_kernel_equals_the_dense_formula():
    rng, column_count, context_count, comment_count = np.random.default_rng(0), 40, 5, 30
    occurs = rng.random((context_count + comment_count, column_count)) < 0.3
    buckets, log_ratios = FIRST_BIGRAM_BUCKET - 15 + np.arange(column_count), rng.random((column_count + 1, 2))
    encoder = ContextEncoder(buckets, None, None, log_ratios, None, None, None, None)
    comment_rows, parent_rows = rng.integers(len(occurs), size=(2, comment_count))
    parent_weights, context_weights = rng.random(comment_count), rng.random((comment_count, context_count))
    evidence = compute_ngram_evidence(
        encoder, sparse.csr_matrix(occurs), buckets, comment_rows, parent_rows, parent_weights, context_weights
    )

    support, opposition = (occurs[comment_rows] * ratios for ratios in log_ratios[:-1].T)
    in_thread, in_parent = context_weights @ occurs[:context_count], parent_weights[:, None] * occurs[parent_rows]
    presence, is_bigram = np.minimum(1, in_thread + in_parent), buckets >= FIRST_BIGRAM_BUCKET
    both_sides = [support * presence, opposition * (1 - presence)]
    terms = [side * mask for side in both_sides for mask in (~is_bigram, is_bigram)]
    terms += [support * occurs[0], support * in_parent, support * (in_thread - 1).clip(0, 1)]
    expected = [*np.sqrt(np.sum(terms, axis=2)), *np.max(both_sides, axis=2)]
    assert evidence == pytest.approx(np.transpose(expected))


def test_the_first_stage_learns_an_interaction_and_does_not_extrapolate():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(5, 3, (8000, 2)), np.ones(8000)])
    targets = (values[:, 0] > 5) == (values[:, 1] > 5)
    combiner = fit_perceptron(0, values[:6000], targets[:6000], np.ones(6000))

    def predict(rows):
        return compute_first_stage_log_odds(combiner, ContextFeatures(np.array(rows), None, None, None))

    log_odds, targets = predict(values[6000:]), targets[6000:]
    assert compute_auc(log_odds[targets], log_odds[~targets]) > 0.95
    assert predict([[1e2, 1e2, 1]]) == predict([[1e6, 1e6, 7]])
