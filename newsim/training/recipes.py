"""Named sets of training hyperparameters. The setting `training.<field>` overrides any field."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from newsim.config.section import Section, validate_section
from newsim.errors import InputError
from newsim.schema.network_input import Architecture, ArticlePart


class Recipe(Section):
    encoder: str = "google-bert/bert-base-chinese"
    architecture: Architecture = "article_once"
    article_parts: tuple[ArticlePart, ...] = ("title", "keywords")
    max_article_tokens: int = Field(default=96, ge=1)
    max_comment_tokens: int = Field(default=80, ge=1)
    topics: int = Field(default=32, ge=2)
    reads_topics: bool = True
    # Enables the extensions to the paper's network: overlap features, more kinds and a pretrained classifier head.
    extended: bool = True
    # Adds the context model, which also compares a comment with its parent and its thread.
    context_model: bool = True
    # Lets the context model clear plainly relevant comments, which then skip the network.
    cascade: bool = False
    # The fraction of the layers, from the lowest, that training leaves as pretrained.
    frozen_layers: float = Field(default=0, ge=0, lt=1)
    # Derives the student from the pretrained encoder and trains it directly, so that no teacher is trained.
    prune_first: bool = False

    # The maximum number of pairs in the self-supervised stage on the unlabelled archive.
    archive_pairs: int = Field(default=36_000, ge=0)
    archive_learning_rate: float = Field(default=4e-5, gt=0)

    epochs: int = Field(default=2, ge=0)
    learning_rate: float = Field(default=3e-5, gt=0)
    batch_size: int = Field(default=24, ge=1)
    comments_per_article: int = Field(default=8, ge=1)
    # Archive pairs replayed in each labelled batch, against catastrophic forgetting.
    reminder_pairs: int = Field(default=32, ge=0)
    # Negatives sampled from other articles, per labelled comment.
    borrowed_negatives: float = Field(default=0.25, ge=0)
    # The probability that a negative comes from a similar article, and that a title keyword is injected.
    hard_negatives: float = Field(default=0.25, ge=0, le=1)
    # Synthetic adverts per training example.
    synthetic_adverts: float = Field(default=0.03, ge=0)
    # The fraction of articles that are augmented with distractor bodies, to simulate long articles.
    long_articles: float = Field(default=0.25, ge=0, le=1)

    # The maximum number of pairs in the distillation stage; 0 disables distillation.
    student_pairs: int = Field(default=64_000, ge=0)
    student_learning_rate: float = Field(default=4e-5, gt=0)
    # The approximate number of word embeddings that replace the teacher's lowest layers; 0 keeps those layers.
    student_words: int = Field(default=60_000, ge=0)
    # The fractions of the remaining layers' attention heads and feed-forward neurons that pruning keeps.
    student_heads: float = Field(default=0.6, gt=0, le=1)
    student_neurons: float = Field(default=0.5, gt=0, le=1)
    # The teacher is selected if its validation AUC exceeds the student's by more than this.
    student_tolerance: float = Field(default=0.02, ge=0)

    held_out_share: float = Field(default=0.12, gt=0, lt=1)
    max_articles: int = Field(default=20_000, ge=2)
    max_comments: int = Field(default=200_000, ge=1)
    seed: int = Field(default=0, ge=0)


_PAPER_RECIPE = Recipe(
    architecture="cross_encoder",
    max_article_tokens=196,
    max_comment_tokens=196,
    extended=False,
    context_model=False,
    archive_pairs=0,
    reminder_pairs=0,
    student_pairs=0,
    learning_rate=2e-5,
    comments_per_article=1,
    borrowed_negatives=0,
    synthetic_adverts=0,
    long_articles=0,
)


def _derive_paper_recipe(**overrides: object) -> Recipe:
    return _PAPER_RECIPE.model_copy(update=overrides)


def _create_baseline_recipe(architecture: Architecture) -> Recipe:
    input_overrides = {"article_parts": ("title", "body"), "reads_topics": False}
    return _derive_paper_recipe(
        architecture=architecture, learning_rate=1e-3, epochs=6, batch_size=64, **input_overrides
    )


RECIPES = {
    "default": Recipe(cascade=True),
    "accurate": Recipe(student_pairs=0),
    "quick": Recipe(
        archive_pairs=8_000,
        archive_learning_rate=1e-4,
        frozen_layers=0.67,
        student_pairs=0,
        cascade=True,
        max_articles=5_000,
    ),
    "pruned": Recipe(
        prune_first=True,
        max_comment_tokens=56,
        archive_pairs=14_400,
        archive_learning_rate=6e-5,
        learning_rate=5e-5,
        student_pairs=0,
        student_words=40_000,
        student_heads=0.5,
        student_neurons=0.4,
        cascade=True,
        max_articles=5_000,
    ),
    "paper": _PAPER_RECIPE,
    "body": _derive_paper_recipe(article_parts=("body",), reads_topics=False),
    "title": _derive_paper_recipe(article_parts=("title", "body"), reads_topics=False),
    "title_textrank": _derive_paper_recipe(reads_topics=False),
    "title_lda": _derive_paper_recipe(article_parts=("title", "body")),
    "abcnn": _create_baseline_recipe("abcnn"),
    "decomposable_attention": _create_baseline_recipe("decomposable_attention"),
    "siagru": _create_baseline_recipe("siagru"),
}


def resolve_recipe(name: str, overrides: Mapping[str, Any]) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"unknown recipe {name}; expected one of {', '.join(RECIPES)}")
    return validate_section(Recipe, {**RECIPES[name].model_dump(), **overrides}, "training.")
