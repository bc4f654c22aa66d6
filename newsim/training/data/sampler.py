"""Sampling of training batches, from labelled examples or from the unlabelled archive."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import TypeVar

from newsim.context.model import compute_fold
from newsim.features.documents import Article, Comment
from newsim.schema.verdicts import EMPTY, GENERAL, OFF_TOPIC
from newsim.training.data.corpus import Corpus, Example
from newsim.training.data.negatives import find_similar_articles, inject_title_keyword
from newsim.training.recipes import Recipe

Item = TypeVar("Item")

_MAX_DISTRACTORS = 10
_MIN_COMMENTS_PER_THREAD = 8
# Shorter comments are relevant to any article.
_MIN_NEGATIVE_WORDS = 2


@dataclass(frozen=True)
class ExampleGroup:
    """Examples for one article, whose body is shuffled among the bodies of `distractor_article_ids`.

    If `is_labelled` is false, an example's `relevant` says only whether the comment was posted under the article.
    """

    article_id: str
    examples: list[Example]
    distractor_article_ids: tuple[str, ...] = ()
    is_labelled: bool = True


ExampleBatch = list[ExampleGroup]
_CommentChunk = tuple[str, list[Comment]]


def _split_into_chunks(items: Sequence[Item], chunk_size: int) -> list[list[Item]]:
    return [list(items[start : start + chunk_size]) for start in range(0, len(items), chunk_size)]


def _shuffle_items(items: Sequence[Item], rng: random.Random) -> list[Item]:
    return rng.sample(items, len(items))


def _is_negative_candidate(comment: Comment) -> bool:
    return len(comment.words) >= _MIN_NEGATIVE_WORDS


class BatchSampler:
    def __init__(self, corpus: Corpus, recipe: Recipe) -> None:
        self._corpus, self._recipe, self._article_ids = corpus, recipe, list(corpus.articles)

    @cached_property
    def _neighbours(self) -> dict[str, list[str]]:
        return find_similar_articles(self._corpus)

    def _add_distractors(self, batch: ExampleBatch, excluded_ids: set[str], rng: random.Random) -> ExampleBatch:
        """Give distractor articles to the fraction `long_articles` of the groups in `batch`.

        `excluded_ids` holds the source articles of the batch's comments: as distractors they would make negatives
        relevant.
        """

        def sample_distractor_ids() -> tuple[str, ...]:
            sampled_ids = rng.sample(self._article_ids, min(len(self._article_ids), rng.randint(2, _MAX_DISTRACTORS)))
            return tuple(article_id for article_id in sampled_ids if article_id not in excluded_ids)

        return [
            replace(example_group, distractor_article_ids=sample_distractor_ids())
            if rng.random() < self._recipe.long_articles
            else example_group
            for example_group in batch
        ]

    def _augment_comment(self, comment: Comment, article_id: str, rng: random.Random) -> Comment:
        is_hard = rng.random() < self._recipe.hard_negatives
        return inject_title_keyword(comment, self._corpus.articles[article_id], rng) if is_hard else comment

    def _sample_chunk_pairs(
        self, comments: dict[str, list[Comment]], chunk_size: int, rng: random.Random
    ) -> Iterator[tuple[_CommentChunk, _CommentChunk]]:
        """Yield pairs of comment chunks from two articles, round-robin so that large threads do not dominate.

        No comment is repeated, or the network would memorise a small archive's off-topic comments as positives.
        """
        threads = [
            [(article_id, chunk) for chunk in _split_into_chunks(_shuffle_items(posted_comments, rng), chunk_size)]
            for article_id, posted_comments in comments.items()
        ]
        for round_chunks in zip_longest(*threads):
            unpaired_chunks = dict(_shuffle_items([chunk for chunk in round_chunks if chunk], rng))
            while len(unpaired_chunks) > 1:
                first_chunk = unpaired_chunks.popitem()
                neighbour_ids = self._neighbours[first_chunk[0]] if rng.random() < self._recipe.hard_negatives else []
                partner_id = next(
                    (article_id for article_id in _shuffle_items(neighbour_ids, rng) if article_id in unpaired_chunks),
                    None,
                )
                yield (
                    first_chunk,
                    unpaired_chunks.popitem() if partner_id is None else (partner_id, unpaired_chunks.pop(partner_id)),
                )

    def sample_archive_batches(
        self, batch_size: int, rng: random.Random, include_all_comments: bool = False
    ) -> Iterator[ExampleBatch]:
        """Yield self-supervised batches: a comment is a positive for its article and a negative for another.

        Each comment has both roles in one batch, so the label cannot be predicted from the comment alone.
        """
        articles = self._corpus.articles
        comments = {
            article_id: [
                comment for comment in posted_comments if include_all_comments or _is_negative_candidate(comment)
            ]
            for article_id, posted_comments in self._corpus.comments.items()
        }
        for chunk_pair in self._sample_chunk_pairs(comments, max(1, batch_size // 4), rng):
            (first_id, _), (second_id, _) = chunk_pair
            if articles[first_id] == articles[second_id]:
                continue
            # Positives get injected keywords too, or the injection would leak the label.
            batch = [
                ExampleGroup(
                    article_id,
                    [
                        Example(self._augment_comment(comment, article_id, rng), source_id == article_id)
                        for source_id, chunk in chunk_pair
                        for comment in chunk
                    ],
                    is_labelled=False,
                )
                for article_id in (first_id, second_id)
            ]
            yield self._add_distractors(batch, {first_id, second_id}, rng)

    @cached_property
    def _negative_candidates(self) -> dict[str, list[Comment]]:
        """The labelled comments that are specific to their article, and so are negatives for other articles."""
        return {
            article_id: comments
            for article_id, examples in self._corpus.labels.items()
            if (
                comments := [
                    example.comment
                    for example in examples
                    if example.relevant and example.kind != GENERAL and _is_negative_candidate(example.comment)
                ]
            )
        }

    @cached_property
    def _negative_source_ids(self) -> list[str]:
        return list(self._negative_candidates)

    @cached_property
    def _posted_off_topic_comments(self) -> list[tuple[str, Comment]]:
        """The (article_id, comment) pairs that were posted under the article and are labelled off topic."""
        posted = {article_id: set(self._corpus.comments.get(article_id, [])) for article_id in self._corpus.labels}
        return [
            (article_id, example.comment)
            for article_id, examples in self._corpus.labels.items()
            for example in examples
            if not example.relevant and example.kind != EMPTY and example.comment in posted[article_id]
        ]

    def _sample_negative(self, article_id: str, rng: random.Random) -> tuple[str, Comment]:
        """Return (source article_id, comment) for a negative of `article_id`."""
        random_value, hard_negative_probability = rng.random(), self._recipe.hard_negatives
        if random_value < hard_negative_probability and self._posted_off_topic_comments:
            source_id, comment = rng.choice(self._posted_off_topic_comments)
            return source_id, inject_title_keyword(comment, self._corpus.articles[article_id], rng)
        neighbour_ids = (
            [neighbour_id for neighbour_id in self._neighbours[article_id] if neighbour_id in self._negative_candidates]
            if random_value < 3 * hard_negative_probability
            else []
        )
        source_id = rng.choice(neighbour_ids or self._negative_source_ids)
        return source_id, rng.choice(self._negative_candidates[source_id])

    def sample_labelled_batches(self, rng: random.Random) -> Iterator[ExampleBatch]:
        """Yield one epoch of labelled batches, with sampled negatives added."""
        recipe = self._recipe
        example_groups = [
            ExampleGroup(article_id, group)
            for article_id, examples in self._corpus.labels.items()
            for group in _split_into_chunks(_shuffle_items(examples, rng), recipe.comments_per_article)
        ]
        batch: ExampleBatch = []
        example_count = 0
        source_ids: set[str] = set()
        for index, example_group in enumerate(_shuffle_items(example_groups, rng)):
            example_count += len(example_group.examples)
            negative_count = (
                int(len(example_group.examples) * recipe.borrowed_negatives + rng.random())
                if self._negative_candidates
                else 0
            )
            candidates = [self._sample_negative(example_group.article_id, rng) for _ in range(negative_count)]
            sampled_negatives = [
                Example(comment, False, OFF_TOPIC)
                for source_id, comment in candidates
                if source_id != example_group.article_id
            ]
            source_ids |= {example_group.article_id, *(source_id for source_id, _ in candidates)}
            batch.append(replace(example_group, examples=example_group.examples + sampled_negatives))
            if example_count >= recipe.batch_size or index == len(example_groups) - 1:
                yield self._add_distractors(batch, source_ids, rng)
                batch, example_count, source_ids = [], 0, set()


def sample_posted_comments(corpus: Corpus, max_comment_count: int, rng: random.Random) -> Corpus:
    """Return `corpus` with at most `max_comment_count` comments, divided equally among random threads."""
    threads = _shuffle_items(list(corpus.comments.items()), rng)[: max_comment_count // _MIN_COMMENTS_PER_THREAD]
    thread_size = max_comment_count // max(1, len(threads))
    return replace(corpus, comments={key: _shuffle_items(comments, rng)[:thread_size] for key, comments in threads})


def add_sampled_negatives(
    corpus: Corpus, negative_corpus: Corpus, negative_fraction: float, rng: random.Random
) -> list[ExampleGroup]:
    """Return the posted comments of `corpus`, and for `negative_fraction` of them a comment of another article.

    A negative takes the parent of a posted comment. It comes from the same fold of `negative_corpus`, so that the
    context encoder has seen neither.
    """
    negative_pools: dict[int, list[tuple[Article, Comment]]] = defaultdict(list)
    for article_id, comments in negative_corpus.comments.items():
        article = negative_corpus.articles[article_id]
        negative_pools[compute_fold(article)] += [(article, comment) for comment in comments]
    example_groups = []
    for article_id, comments in corpus.comments.items():
        article, examples = corpus.articles[article_id], [Example(comment, True) for comment in comments]
        for comment in comments:
            source, negative = rng.choice(negative_pools[compute_fold(article)])
            if rng.random() < negative_fraction and source != article:
                examples.append(Example(replace(negative, parent=comment.parent), False))
        example_groups.append(ExampleGroup(article_id, examples, is_labelled=False))
    return example_groups
