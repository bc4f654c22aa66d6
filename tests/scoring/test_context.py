import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import expit

from newsim import load_model
from newsim.artifact.manifest import Combiner
from newsim.context.cascade import compute_first_stage_log_odds, route_comments
from newsim.context.features import ContextFeatures
from newsim.context.model import compute_fold, load_context_model
from newsim.errors import InputError
from newsim.features.documents import Article
from newsim.features.storage import load_featurizer
from newsim.training.context import first_stage_training
from newsim.training.context.combiner_training import Sample, fit_combiners
from newsim.training.context.encoder_training import train_context_model
from newsim.training.data.negatives import inject_title_keyword
from tests.tiny_models import load_sample_corpus

ARTICLE = {"title": "青川市地铁三号线明年五月开通", "body": "线路连接火车南站与大学城，票价起步两元。"}
OPENING = ["地铁三号线开通后，早高峰换乘会很挤吧", "火车南站换乘要走很远", "票价两元还算合理"]
ADVERT = "低价出售二手手机，有意者加微信详聊"


@pytest.fixture(scope="module")
def model(artifact):
    return load_model(artifact.directory)


def compute_score(model, text, parent=None, opening=()):
    return model.score(**ARTICLE, comments=[text], parents=[parent], opening=opening)[0].score


def compute_features(artifact, text, parent="", opening=()):
    article = Article(**ARTICLE, keywords=())
    return load_context_model(artifact).compute_features(article, opening, [text], [parent]).values[0]


def test_a_comment_that_continues_its_thread_scores_higher(model):
    unrelated = ["地铁三号线开通后，去大学城方便了", "火车南站周边房租要涨", "票价两元还算合理"]
    assert compute_score(model, "早高峰换乘确实挤", opening=OPENING) > compute_score(
        model, "早高峰换乘确实挤", opening=unrelated
    )


def test_a_quotation_stands_in_for_the_parent(artifact, model):
    assert compute_score(model, f"确实很挤//@甲:{OPENING[0]}") == compute_score(model, "确实很挤", OPENING[0])
    assert (compute_features(artifact, "确实很挤", OPENING[0]) != compute_features(artifact, "确实很挤")).any()


def test_copies_of_an_advert_are_no_context_for_it(model):
    copies = [f"{ADVERT}{index}" for index in range(200)]
    assert compute_score(model, ADVERT, ADVERT, copies) == compute_score(model, ADVERT)
    assert compute_score(model, ADVERT, copies[0], [*OPENING, *copies]) == compute_score(model, ADVERT, opening=OPENING)


def test_an_off_topic_parent_counts_for_less(artifact):
    weight_index = 9
    on_topic, off_topic = (
        compute_features(artifact, "确实如此", parent)[weight_index] for parent in (OPENING[0], "果农连夜抢收柑橘")
    )
    assert off_topic < on_topic


def test_a_score_does_not_depend_on_the_other_comments_of_a_call(model):
    texts, parents = [ADVERT, "[赞]", *OPENING, "确实很挤", "确实很挤"], [None] * 6 + [OPENING[0]]
    together = model.score(**ARTICLE, comments=texts, parents=parents, opening=OPENING)
    alone = [compute_score(model, *pair, OPENING) for pair in zip(texts, parents, strict=True)]
    assert [judgement.score for judgement in together] == pytest.approx(alone, abs=1e-5)
    assert model.score(**ARTICLE, comments=[]) == model.score_pairs([]) == []
    with pytest.raises(InputError, match="parents has 1 items but comments has 2"):
        model.score(**ARTICLE, comments=["好", "对"], parents=[None])


def test_an_article_is_scored_by_an_encoder_that_never_saw_its_thread(artifact):
    corpus, tokenizer = load_sample_corpus(labelled=False), load_featurizer(artifact).tokenizer
    embeddings = np.random.default_rng(0).normal(size=(tokenizer.get_vocab_size(), 16)).astype(np.float32)
    edited = replace(corpus, comments=corpus.comments | {"a01": corpus.comments["a02"]})
    first, second = (train_context_model(each, tokenizer, embeddings, 0).encoders for each in (corpus, edited))
    fold = compute_fold(corpus.articles["a01"])
    assert np.array_equal(first[fold].embeddings, second[fold].embeddings)
    assert not np.array_equal(first[1 - fold].embeddings, second[1 - fold].embeddings)


def generate_sample(seed, count):
    """Both stages see the label through noise, and the network's noise is larger for replies."""
    rng = np.random.default_rng(seed)
    relevant, groups = rng.random(count) < 0.75, rng.integers(4, size=count)
    signal = np.where(relevant, 2.0, -2.0)
    values = (signal + rng.normal(0, 2, count))[:, None]
    features = ContextFeatures(values, np.full(count, 20), groups, np.zeros(count))
    return Sample(features, relevant, signal + rng.normal(0, 2, count) - 2 * (groups >= 2))


@pytest.mark.parametrize(("is_labelled", "max_group_rate"), [(True, 0.017), (False, 0.02)])
def test_the_cascade_keeps_the_recall_and_no_group_bears_the_false_positives(is_labelled, max_group_rate):
    first_stages = [Combiner(min_opening_size=size, feature_weights=[1, 0]) for size in (0, 10)]
    sample, fresh = generate_sample(0, 40_000), generate_sample(1, 100_000)
    recalls = []
    for use_cascade in (False, True):
        combiners = fit_combiners(first_stages, sample, sample if is_labelled else None, use_cascade)
        log_odds = fresh.compute_log_odds(combiners)
        is_flagged = log_odds < np.quantile(log_odds[fresh.relevant], 0.01)
        recalls.append(is_flagged[~fresh.relevant].mean())
        assert (
            max(is_flagged[fresh.relevant & (fresh.features.group_indices == group)].mean() for group in range(4))
            < max_group_rate
        )
    is_routed = route_comments(combiners, fresh.features).is_routed
    assert is_routed[fresh.relevant].mean() < 0.4
    assert is_routed[is_flagged].all()
    assert recalls[1] > recalls[0] - 0.025
    adverts = replace(fresh.features, advert_margins=np.ones(len(is_routed)))
    assert route_comments(combiners, adverts).is_routed.all()


def test_cleared_comments_are_on_the_scale_that_labels_gave_the_routed_ones():
    posted, labelled = generate_sample(0, 20_000), generate_sample(1, 20_000)
    labelled = labelled.select(labelled.relevant | (np.arange(20_000) % 10 == 0))
    first_stages = [Combiner(min_opening_size=0, feature_weights=[1, 0])]
    two_stages, cascade = (fit_combiners(first_stages, posted, labelled, use_cascade) for use_cascade in (False, True))
    cleared = posted.select(~route_comments(cascade, posted.features).is_routed)
    off_topic_fractions = [expit(-cleared.compute_log_odds(each)).mean() for each in (cascade, two_stages)]
    assert off_topic_fractions[0] == pytest.approx(off_topic_fractions[1], rel=0.5)


def test_the_cascade_routes_half_of_the_comments_without_an_opening():
    sample = generate_sample(0, 20_000)
    sample = replace(sample, features=replace(sample.features, opening_sizes=np.zeros(20_000)))
    combiners = fit_combiners([Combiner(min_opening_size=0, feature_weights=[1, 0])], sample, None, use_cascade=True)
    is_routed = route_comments(combiners, sample.features).is_routed
    assert is_routed[sample.relevant].mean() == pytest.approx(0.5, abs=0.01)


def test_only_many_labels_give_the_stages_unequal_weights():
    posted, labelled = generate_sample(0, 2_000), generate_sample(1, 20_000)
    labelled = replace(labelled, network_log_odds=np.random.default_rng(2).normal(0, 2, 20_000))
    first_stages = [Combiner(min_opening_size=0, feature_weights=[1, 0])]
    few, many = (
        fit_combiners(first_stages, posted, labelled.select(np.arange(count)), use_cascade=False)[0].weights
        for count in (30, 20_000)
    )
    assert few[0] > 0.6 * few[1]
    assert many[0] < 0.1 * many[1]


def test_first_stage_discounts_a_title_keyword_in_an_off_topic_comment(artifact, monkeypatch):
    corpus, context_model, rng = load_sample_corpus(labelled=False), load_context_model(artifact), random.Random(0)
    parts = []
    for article_id, source_id in pairwise(corpus.articles):
        article = corpus.articles[article_id]
        texts = [inject_title_keyword(comment, article, rng).text for comment in corpus.comments[source_id]]
        parts.append(context_model.compute_features(article, [], texts, [""] * len(texts)))

    def compute_mean_log_odds():
        first_stage = first_stage_training.fit_first_stages(context_model, corpus, random.Random(0))[0]
        return compute_first_stage_log_odds(first_stage, ContextFeatures.concatenate(parts)).mean()

    with_injection = compute_mean_log_odds()
    monkeypatch.setattr(first_stage_training, "_INJECTED_THREAD_FRACTION", 0)
    assert with_injection < compute_mean_log_odds() - 0.1
