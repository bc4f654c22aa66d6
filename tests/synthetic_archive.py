"""A random archive that is large enough for a tiny model to get real thresholds."""

import random

from newsim.features.documents import analyse_article, analyse_comment
from newsim.text.segmentation import Lexicon, get_segmenter
from newsim.training.data.corpus import Corpus
from tests.tiny_models import EXAMPLES

CHARACTERS = sorted({each for each in (EXAMPLES / "articles.jsonl").read_text("utf-8") if "一" <= each <= "鿿"})


def generate_archive(seed, article_count, comments_per_article):
    """Return articles and comments. A thread has words of its own, and only some of them are in its article."""
    rng, articles, comments = random.Random(seed), [], []
    for article_index in range(article_count):
        article_id, words = f"{seed}-{article_index}", ["".join(rng.sample(CHARACTERS, 2)) for _ in range(10)]
        articles.append({"article_id": article_id, "title": "".join(words[:3]), "body": "，".join(words[:6])})
        for index in range(comments_per_article):
            parts = [*rng.sample(words, rng.randint(1, 3)), *rng.sample(CHARACTERS, rng.randint(2, 10))]
            text = "".join(rng.sample(parts, len(parts)))
            comments.append({"comment_id": f"{article_id}-{index}", "article_id": article_id, "text": text})
    return articles, comments


def build_corpus(articles, comments):
    segmenter = get_segmenter(Lexicon.from_user_word_lists())
    corpus = Corpus(
        {row["article_id"]: analyse_article(row["title"], row["body"], segmenter) for row in articles}, {}, {}
    )
    for row in comments:
        corpus.comments.setdefault(row["article_id"], []).append(analyse_comment(row["text"], segmenter))
    for article_id, thread in corpus.comments.items():
        corpus.openings[article_id] = [comment.text for comment in thread[:20]]
    return corpus
