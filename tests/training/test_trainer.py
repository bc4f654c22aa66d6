import random
from dataclasses import replace

import numpy as np
import pytest

from newsim import load_model
from newsim.errors import InputError
from newsim.evaluation.metrics import compute_auc
from newsim.training import loop, trainer
from newsim.training.data.sampler import BatchSampler
from newsim.training.recipes import RECIPES, resolve_recipe
from tests.tiny_models import (
    EXAMPLES,
    WITH_STUDENT,
    create_tiny_task,
    load_sample_corpus,
    read_article_texts,
    read_jsonl,
    train_tiny_model,
)


def test_score_depends_on_article(tmp_path, encoder_directory):
    """Each comment is scored with its article and with another, so a network that ignores articles has AUC 0.5."""
    model = load_model(train_tiny_model(tmp_path / "model", encoder_directory, labelled=False).directory)
    articles = read_article_texts()
    other_article_ids = dict(zip(articles, np.roll(list(articles), 1), strict=True))
    specific_rows = [row for row in read_jsonl(EXAMPLES / "labels.jsonl") if row["kind"] == "specific"]
    positives = model.score_pairs((*articles[row["article_id"]], row["text"]) for row in specific_rows)
    negatives = model.score_pairs(
        (*articles[other_article_ids[row["article_id"]]], row["text"]) for row in specific_rows
    )
    assert (
        compute_auc(
            np.array([judgement.score for judgement in positives]),
            np.array([judgement.score for judgement in negatives]),
        )
        > 0.8
    )


@pytest.mark.parametrize("loss_name", ["compute_supervised_loss", "compute_distillation_loss"])
def test_interrupted_training_resumes_to_identical_model(tmp_path, encoder_directory, monkeypatch, caplog, loss_name):
    uninterrupted = train_tiny_model(tmp_path / "uninterrupted", encoder_directory, **WITH_STUDENT)
    original_loss, call_indices = getattr(trainer, loss_name), iter(range(100))

    def interrupt_sixth_call(*arguments):
        if next(call_indices) == 5:
            raise KeyboardInterrupt
        return original_loss(*arguments)

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, loss_name, interrupt_sixth_call)
    with pytest.raises(KeyboardInterrupt):
        train_tiny_model(tmp_path / "resumed", encoder_directory, **WITH_STUDENT)
    assert train_tiny_model(tmp_path / "resumed", encoder_directory, **WITH_STUDENT).model_id == uninterrupted.model_id
    assert "resuming after step 5" in caplog.text
    assert not list((tmp_path / "checkpoints").iterdir())


@pytest.mark.parametrize("recipe", sorted(RECIPES))
def test_every_recipe_trains_and_scores(tmp_path, encoder_directory, recipe):
    corpus = load_sample_corpus().select_articles({"a01", "a02", "a03", "a09"})
    artifact = trainer.train(corpus, create_tiny_task(encoder_directory, tmp_path, recipe, epochs=1), tmp_path)
    first, second = load_model(artifact.directory).score(
        title="地铁开通", body="票价两元。", comments=["地铁很方便", "柑橘降价了"]
    )
    assert 0 < first.score < 1
    assert first.score != second.score


def test_training_continues_from_a_model(tmp_path, encoder_directory, artifact):
    continued_artifact = trainer.train(
        load_sample_corpus(), create_tiny_task(encoder_directory, tmp_path, base_model=artifact, epochs=1), tmp_path
    )
    assert continued_artifact.manifest.training["continued_from"] == artifact.model_id
    unchanged_files = {
        name
        for name, checksum in artifact.manifest.files.items()
        if continued_artifact.manifest.files[name] == checksum
    }
    assert unchanged_files == {"tokenizer.json", "topics.safetensors", "words.json"}


def test_splits_have_disjoint_articles():
    corpus = load_sample_corpus()
    training_corpus, validation_corpus = corpus.split(0.25, 0.25, seed=0)
    assert len(validation_corpus.articles) == 4
    assert not {*training_corpus.articles, *training_corpus.comments, *training_corpus.labels} & set(
        validation_corpus.articles
    )
    assert {*training_corpus.articles, *validation_corpus.articles} == set(corpus.articles)


def test_labels_on_few_articles_do_not_shrink_the_validation_set():
    corpus = load_sample_corpus()
    labels = dict(list(corpus.labels.items())[:2])
    validation_corpus = replace(corpus, labels=labels).split(0.25, 0.5, seed=0)[1]
    assert len(validation_corpus.labels) == 1
    assert len(validation_corpus.comments.keys() - labels.keys()) == (len(corpus.comments) - 2) // 2


def test_archive_batch_has_each_comment_as_positive_and_negative():
    batches = list(
        BatchSampler(
            load_sample_corpus(labelled=False), RECIPES["quick"].model_copy(update={"hard_negatives": 0})
        ).sample_archive_batches(48, random.Random(0))
    )
    assert batches
    for batch in batches:
        comments_by_label = [
            {example.comment for group in batch for example in group.examples if example.relevant == label}
            for label in (True, False)
        ]
        assert comments_by_label[0] == comments_by_label[1]


def test_single_class_labels_are_rejected():
    corpus = load_sample_corpus()
    positive_labels = {
        article_id: [example for example in examples if example.relevant]
        for article_id, examples in corpus.labels.items()
    }
    with pytest.raises(InputError, match="relevant and 0 not"):
        replace(corpus, labels=positive_labels).check_labels()


@pytest.mark.parametrize(
    ("name", "overrides", "message"), [("fast", {}, "unknown recipe fast"), ("paper", {"epoch": 1}, "training.epochs")]
)
def test_error_names_unknown_recipe_or_field(name, overrides, message):
    with pytest.raises(InputError, match=message):
        resolve_recipe(name, overrides)
