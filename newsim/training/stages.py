"""The training stages of a recipe and their batches. A stage that does not apply has no batches."""

import random
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from newsim.schema.network_input import NetworkConfig
from newsim.training.data.adverts import generate_advert
from newsim.training.data.corpus import Corpus
from newsim.training.data.sampler import BatchSampler, ExampleBatch, ExampleGroup
from newsim.training.loop import Stage
from newsim.training.recipes import Recipe

_ARCHIVE_BATCH_SIZE = 48
_DISTILLATION_BATCH_SIZE = 40
# Below this fraction of `student_pairs`, distillation does not recover the accuracy lost by pruning.
_MIN_DISTILLATION_FRACTION = 0.25


class Stages(NamedTuple):
    self_supervised: Stage
    supervised: Stage
    distillation: Stage


def _sample_supervised_batches(sampler: BatchSampler, recipe: Recipe, rng: random.Random) -> list[ExampleBatch]:
    batches = [batch for _ in range(recipe.epochs) for batch in sampler.sample_labelled_batches(rng)]
    replay_batches = sampler.sample_archive_batches(recipe.reminder_pairs, rng) if recipe.reminder_pairs else iter([])
    return [batch + next(replay_batches, []) for batch in batches]


def _add_adverts(batches: Iterable[ExampleBatch], corpus: Corpus, recipe: Recipe) -> list[ExampleBatch]:
    rng = random.Random(f"{recipe.seed} adverts")

    def add_group_adverts(group: ExampleGroup) -> ExampleGroup:
        advert_count = int(recipe.synthetic_adverts * len(group.examples) + rng.random())
        adverts = [generate_advert(corpus.articles[group.article_id], rng) for _ in range(advert_count)]
        return replace(group, examples=group.examples + adverts)

    return [list(map(add_group_adverts, batch)) for batch in batches]


def _sample_distillation_batches(
    corpus: Corpus, sampler: BatchSampler, recipe: Recipe, rng: random.Random
) -> list[ExampleBatch]:
    max_batch_count = recipe.student_pairs // _DISTILLATION_BATCH_SIZE
    archive_batches = sampler.sample_archive_batches(_DISTILLATION_BATCH_SIZE, rng, include_all_comments=True)
    labelled_batches = chain(sampler.sample_labelled_batches(rng), sampler.sample_labelled_batches(rng))
    batches = list(islice(chain(islice(labelled_batches, max_batch_count // 4), archive_batches), max_batch_count))
    if len(batches) < _MIN_DISTILLATION_FRACTION * max_batch_count:
        return []
    return _add_adverts(rng.sample(batches, len(batches)), corpus, recipe)


def plan_stages(corpus: Corpus, recipe: Recipe, base_config: NetworkConfig | None) -> Stages:
    """Sample the batches of every stage. `base_config` describes the network that training continues from, if any."""
    sampler = BatchSampler(corpus, recipe)

    def create_rng(stage_name: str) -> random.Random:
        return random.Random(f"{recipe.seed} {stage_name}")

    archive_batch_count = 0 if base_config and corpus.labels else -(-recipe.archive_pairs // _ARCHIVE_BATCH_SIZE)
    archive_batches = islice(
        sampler.sample_archive_batches(_ARCHIVE_BATCH_SIZE, create_rng("archive")), archive_batch_count
    )
    is_distillable = (base_config or recipe).architecture == "article_once" and not (
        recipe.prune_first or (base_config and base_config.pruned_widths)
    )
    return Stages(
        Stage(
            "self-supervised training",
            _add_adverts(archive_batches, corpus, recipe),
            recipe.archive_learning_rate,
            dropout=not recipe.prune_first,
        ),
        Stage(
            "supervised fine-tuning",
            _add_adverts(_sample_supervised_batches(sampler, recipe, create_rng("labels")), corpus, recipe),
            recipe.learning_rate,
            dropout=not recipe.prune_first,
        ),
        Stage(
            "distillation",
            _sample_distillation_batches(corpus, sampler, recipe, create_rng("student")) if is_distillable else [],
            recipe.student_learning_rate,
            dropout=False,
        ),
    )
