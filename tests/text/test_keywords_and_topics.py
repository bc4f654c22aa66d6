import io
import random
import re

import numpy as np
from gensim.corpora import Dictionary
from gensim.models import LdaModel
from scipy.special import digamma

from newsim.features.documents import analyse_article
from newsim.text.keywords import extract_keywords
from newsim.text.segmentation import Lexicon, Segmenter, get_segmenter
from newsim.text.topics import TopicModel
from tests.tiny_models import EXAMPLES

DOCUMENTS = [["地铁", "票价", "线路", "车站"] * 3, ["柑橘", "果农", "寒潮", "收购"] * 3] * 10


def test_the_best_connected_word_ranks_first():
    words = [word for other in "abcdefgh" for word in (other, "hub", ".", ".", ".", ".")]
    assert extract_keywords(words, str.isalpha, 3) == ["hub", "a", "b"]
    assert extract_keywords([], str.isalpha) == []


def test_keywords_include_people_places_and_organisations():
    body = "鲁迅曾在绍兴读书。后来鲁迅到北京大学讲课，并且经常回绍兴。"
    keywords = analyse_article("旧事", body, get_segmenter(Lexicon.from_user_word_lists())).keywords
    assert {"鲁迅", "绍兴", "北京大学"} <= set(keywords)
    assert not {"后来", "并且", "经常"} & set(keywords)


def test_a_users_words_are_normalised_like_the_text():
    segmenter = Segmenter(Lexicon.from_user_word_lists("青川軌道集團\r\n\r\n", "宣佈\n"))
    assert segmenter.segment_text("青川轨道集团宣布的消息") == ["青川轨道集团", "消息"]


def test_compiled_segmentation_equals_jieba(monkeypatch):
    dictionary = ("青川轨道", "小明 0", "杭研 0", "a股 500 n", "地铁 3")
    segmenter = Segmenter(Lexicon(dictionary, ()))
    import jieba

    monkeypatch.setattr(jieba.finalseg, "Force_Split_Words", set())
    reference = jieba.Tokenizer()
    reference.FREQ, reference.total = reference.gen_pfdict(reference.get_dict_file())
    reference.initialized = True
    reference.load_userdict(io.StringIO("\n".join(dictionary)))
    rng, sample = random.Random(0), (EXAMPLES / "articles.jsonl").read_text("utf-8")
    units = [*sample[:2000], *"齉龘鿕鿖㐀の𠀀é٣__aZ09 ,%." * 20, *["小明", "杭研", "a股", "青川轨道"] * 20]
    texts = [sample, "", "齉龘" * 120, *("".join(rng.choices(units, k=rng.randint(1, 12))) for _ in range(3000))]
    for text in texts:
        pieces = [piece for piece in re.findall(r"\w{1,100}", text) if piece.strip("_")]
        expected = [word for piece in pieces for word in reference.cut(piece) if word != "_"]
        assert segmenter.segment_text(text) == expected


def test_compiled_topic_inference_equals_the_formula():
    rng = np.random.default_rng(0)
    weights, alpha = rng.dirichlet(np.full(32, 0.1), 50).astype(np.float32), np.full(32, 1 / 32, np.float32)
    model = TopicModel(list(map(str, range(50))), weights, alpha)
    for length in (1, 2, 7, 300):
        word_ids, gamma = rng.integers(50, size=length), np.ones(32)
        for _ in range(12):
            shares = weights[word_ids] * np.exp(digamma(gamma))
            gamma = alpha + (shares / shares.sum(axis=1, keepdims=True)).sum(axis=0)
        np.testing.assert_allclose(model.infer([list(map(str, word_ids))])[0], gamma / gamma.sum(), atol=1e-6)


def test_topics_agree_with_gensim():
    dictionary = Dictionary(DOCUMENTS)
    lda = LdaModel([dictionary.doc2bow(words) for words in DOCUMENTS], 2, dictionary, passes=10, random_state=0)
    model = TopicModel([dictionary[row] for row in range(len(dictionary))], lda.expElogbeta.T, lda.alpha)
    mixed = ["地铁", "票价", "票价", "柑橘"]
    expected = lda.inference([dictionary.doc2bow(mixed)])[0]
    np.testing.assert_allclose(model.infer([mixed]), expected / expected.sum(), atol=0.01)


def test_a_rows_topics_do_not_depend_on_its_batch():
    model = TopicModel.fit(DOCUMENTS, 4, seed=0)
    batch = [["地铁"], [], ["柑橘", "地铁", "生词"], ["生词"], ["寒潮"]]
    batched = model.infer(batch)
    np.testing.assert_array_equal(batched, np.concatenate([model.infer([words]) for words in batch]))
    np.testing.assert_allclose(batched.sum(axis=1), 1, rtol=1e-5)
    assert batched[0].argmax() != batched[4].argmax()
