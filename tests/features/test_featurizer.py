from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from newsim.features.documents import Article, Comment, analyse_article
from newsim.features.overlap import NO_MATCH, NgramIndex, compute_word_overlaps
from newsim.features.storage import load_featurizer
from newsim.features.tokenization import CachedTokenizer
from newsim.scoring.pipeline import TextStage
from newsim.scoring.prepared_comments import (
    EMPTY_INDEX,
    concatenate_prepared_comments,
    deserialize_prepared_comments,
    serialize_prepared_comments,
)


def prepare_texts(artifact, texts, body="线路连接大学城。"):
    featurizer = load_featurizer(artifact)
    thread = TextStage(artifact, featurizer).open_thread(analyse_article("地铁开通", body, featurizer.segmenter))
    return thread.prepare_comments(texts)


def test_match_level_is_longest_shared_ngram():
    index = NgramIndex(np.array([1, 2, 3, NO_MATCH, 4, 5]))
    tokens = np.array([1, 2, 3, 9, 4, 5, NO_MATCH, 3, 4])
    assert index.compute_match_levels(tokens).tolist() == [3, 3, 3, 0, 2, 2, 0, 1, 1]


def test_matches_reach_the_end_of_a_long_body(artifact):
    comment = prepare_texts(artifact, ["柑橘"], "线路连接大学城。" * 500 + "柑橘").network_input
    assert comment.matches[comment.types == 1].tolist() == [2, 2]
    assert comment.overlaps[0, 0] > 0


def test_word_overlaps_are_weighted_by_rarity():
    rarity = {"地铁": 0.5, "票价": 0.25, "柑橘": 0.75}
    word_lists = [("地铁", "票价", "柑橘", "地铁", "涨"), (), ("柑橘",)]
    comments = [Comment("", words) for words in word_lists]
    overlaps = compute_word_overlaps(Article("地铁", "票价上涨" * 50, ("票价",)), comments, rarity.get)
    np.testing.assert_allclose(overlaps[0], [0.375, 0.25, 0.125, 0.5, np.log1p(0.75), np.log(2) / 3], rtol=1e-6)
    assert not overlaps[1:].any()


@pytest.mark.parametrize("added_tokens", [[], ["地铁"]])
def test_cached_tokenizer_equals_the_tokenizer(encoder_directory, added_tokens):
    tokenizer = Tokenizer.from_file(str(encoder_directory / "tokenizer.json"))
    tokenizer.add_tokens(added_tokens)
    cached = CachedTokenizer(tokenizer)

    @given(st.lists(st.sampled_from([*"地铁齉㐀a1 ,。é\u0301\x00", "[UNK]", "a" * 101]) | st.characters(codec="utf-8")))
    def check_text(pieces):
        text = "".join(pieces)
        assert cached.encode_text(text) == tokenizer.encode(text, add_special_tokens=False).ids

    check_text()


def test_duplicates_share_an_index_and_empty_comments_have_none(artifact):
    prepared = prepare_texts(artifact, ["地铁很好", "[赞]", "地鐵很好[赞]", "票价", "地铁很好"])
    assert prepared.pair_indices.tolist() == [0, EMPTY_INDEX, 0, 1, 0]
    combined = concatenate_prepared_comments([prepared, prepare_texts(artifact, ["[赞]"]), prepared])
    assert combined.pair_indices[5:].tolist() == [EMPTY_INDEX, 2, EMPTY_INDEX, 2, 3, 2]


def test_prepared_comments_serialization_round_trip(artifact):
    for texts in (["地铁很好", "[赞]", "票价"], ["[赞]"]):
        before = prepare_texts(artifact, texts)
        after = deserialize_prepared_comments(serialize_prepared_comments(before))
        np.testing.assert_equal(astuple(after), astuple(before))
