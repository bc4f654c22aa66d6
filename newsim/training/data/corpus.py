"""The in-memory training corpus and its train/validation split by article."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from newsim.errors import InputError
from newsim.features.documents import Article, Comment

MIN_LABELS_PER_CLASS = 10
MIN_ARTICLES = 2


@dataclass(frozen=True)
class Example:
    comment: Comment
    relevant: bool
    kind: str | None = None


@dataclass(frozen=True)
class Corpus:
    """Articles, posted comments and labelled examples, each keyed by article_id. No comment's text is empty."""

    articles: dict[str, Article]
    comments: dict[str, list[Comment]]
    labels: dict[str, list[Example]]
    # The cleaned texts of each thread's first comments.
    openings: dict[str, list[str]] = field(default_factory=dict)
    # Moderators' labels. They are not a random sample, so they are trained on and never validated on.
    decisions: dict[str, list[Example]] = field(default_factory=dict)

    def select_articles(self, article_ids: Collection[str]) -> "Corpus":
        return Corpus(
            *({key: value for key, value in part.items() if key in article_ids} for part in vars(self).values())
        )

    def split(self, labelled_fraction: float, unlabelled_fraction: float, seed: int) -> tuple["Corpus", "Corpus"]:
        """Return the training corpus, and a validation corpus with those fractions of the two kinds of article.

        Labels often cover a few articles, whose posted comments alone are too few to set the thresholds.
        """

        def sample_ids(article_ids: Collection[str], fraction: float, min_count: int) -> set[str]:
            shuffled_ids = sorted(article_ids, key=lambda key: hashlib.sha256(f"{seed}:{key}".encode()).digest())
            return set(shuffled_ids[: max(min_count, round(len(shuffled_ids) * fraction))])

        validation_ids = sample_ids(self.labels, labelled_fraction, 1)
        unlabelled_ids = self.comments.keys() - self.labels.keys()
        validation_ids |= sample_ids(unlabelled_ids, unlabelled_fraction, 0 if self.labels else 1)
        training = self.select_articles(self.articles.keys() - validation_ids)
        labels = {
            article_id: training.labels.get(article_id, []) + training.decisions.get(article_id, [])
            for article_id in training.labels | training.decisions
        }
        return replace(training, labels=labels), self.select_articles(validation_ids)

    def check_labels(self) -> None:
        relevant = [example.relevant for examples in self.labels.values() for example in examples]
        positive_count, negative_count = sum(relevant), len(relevant) - sum(relevant)
        if min(positive_count, negative_count) < MIN_LABELS_PER_CLASS or len(self.labels) < MIN_ARTICLES:
            raise InputError(
                f"too few usable labels: {positive_count} relevant and {negative_count} not relevant, "
                f"on {len(self.labels)} articles; "
                f"pass at least {MIN_LABELS_PER_CLASS} of each on {MIN_ARTICLES} or more articles, or omit --labels"
            )
