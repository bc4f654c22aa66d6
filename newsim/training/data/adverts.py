"""Synthetic adverts that contain an article's keywords. An archive has too few real ones, and none is labelled."""

import random
from functools import cache
from importlib import resources

import tomli

from newsim.features.documents import Article, Comment
from newsim.schema.verdicts import ADVERT
from newsim.training.data.corpus import Example

_TOP_KEYWORD_COUNT = 8


@cache
def _load_templates() -> dict[str, list[str]]:
    return tomli.loads(resources.files(__package__).joinpath("adverts.toml").read_text("utf-8"))


def generate_advert(article: Article, rng: random.Random) -> Example:
    hook, offer, call_to_action = (rng.choice(_load_templates()[name]) for name in ("hooks", "offers", "calls"))
    keywords = [*article.title_keywords, *article.keywords[:_TOP_KEYWORD_COUNT]] or [""]
    hook = hook.format(" ".join(rng.sample(keywords, min(len(keywords), rng.randint(1, 2)))))
    clauses = rng.choice(
        [
            [hook, offer, call_to_action],
            [hook, offer, call_to_action],
            [hook, offer],
            [hook, call_to_action],
            [offer, hook, call_to_action],
        ]
    )
    text = "".join(rng.choice([",", ",", " ", "!", ""]) + clause.replace(" ", "") for clause in clauses).lstrip(", !")
    return Example(Comment(text, tuple(" ".join(clauses).split())), False, ADVERT)
