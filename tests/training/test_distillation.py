import random
from dataclasses import replace

import numpy as np
import torch

from newsim import load_model
from newsim.artifact.directory import load_artifact
from newsim.evaluation.metrics import compute_auc
from newsim.features.documents import analyse_comment
from newsim.features.storage import load_featurizer
from newsim.model.network import PairNetwork, Trace
from newsim.model.packing import compute_span_means, pack_threads
from newsim.schema.network_input import NetworkConfig
from newsim.schema.verdicts import KINDS
from newsim.training import trainer
from newsim.training.data.adverts import generate_advert
from newsim.training.distillation.embedding_init import replace_layers_with_embeddings
from newsim.training.distillation.pruning import prune_network
from newsim.training.distillation.vocabulary import select_vocabulary
from newsim.training.recipes import Recipe
from tests.random_inputs import generate_random_threads
from tests.tiny_models import (
    EXAMPLES,
    ROOT,
    WITH_STUDENT,
    create_tiny_task,
    load_sample_corpus,
    read_article_texts,
    read_jsonl,
    train_tiny_model,
)

CPU = torch.device("cpu")
# The sample is too small for a tiny network to learn adverts at the default rate.
MORE_ADVERTS = {"synthetic_adverts": 0.3}


def score_sample(artifact):
    articles = read_article_texts()
    rows = [row for row in read_jsonl(EXAMPLES / "labels.jsonl") if row["kind"] != "empty"]
    judgements = load_model(artifact.directory).score_pairs((*articles[row["article_id"]], row["text"]) for row in rows)
    return np.array([judgement.score for judgement in judgements])


def continue_training(base_model, directory, encoder_directory, **overrides):
    directory.mkdir()
    return trainer.train(
        load_sample_corpus(),
        create_tiny_task(encoder_directory, directory.parent, base_model=base_model, **overrides),
        directory,
    )


def compute_advert_auc(artifact):
    corpus, rng, texts = load_sample_corpus(), random.Random(1), read_article_texts()
    adverts = [
        (*texts[article_id], generate_advert(corpus.articles[article_id], rng).comment.text)
        for article_id in list(texts) * 5
    ]
    advert_scores = [judgement.score for judgement in load_model(artifact.directory).score_pairs(adverts)]
    return compute_auc(score_sample(artifact), np.array(advert_scores))


def test_pruning_removes_unused_heads_and_duplicate_neurons():
    torch.manual_seed(0)
    config = NetworkConfig("article_once", KINDS, 8, True, 100, 64, 2, 4, 64, 256, 1e-12, 2, 3, reads_wording=True)
    teacher = PairNetwork(config).eval()
    with torch.no_grad():
        for layer in teacher.layers:
            layer.merge.weight.mul_(5)[:, 16:48] = 0
            layer.contract.weight.mul_(5)
            for parameter in (layer.expand.weight, layer.expand.bias):
                parameter[32:] = parameter[:32]
    calibration_batches = [
        pack_threads(generate_random_threads(config, [100, 100], seed), config, CPU) for seed in range(4)
    ]
    student = prune_network(teacher, calibration_batches, Recipe(student_heads=0.5, student_neurons=0.5)).eval()
    assert student.config.widths == ((2, 32), (2, 32))
    test_batch = pack_threads(generate_random_threads(config, [50, 50], seed=9), config, CPU)
    assert (student(test_batch) - teacher(test_batch)).abs().mean() < 0.1 * teacher(test_batch).std(dim=0).mean()


def test_word_embeddings_approximate_replaced_layer():
    torch.manual_seed(0)
    config = NetworkConfig("article_once", KINDS, 8, True, 12, 64, 3, 4, 64, 256, 1e-12, 2, 3)
    teacher, words = PairNetwork(config).eval(), [(5, 6), (7, 8, 9), (10, 10)]
    calibration_batches = [
        pack_threads(generate_random_threads(config, [20] * 4, seed), config, CPU) for seed in range(8)
    ]
    student = replace_layers_with_embeddings(teacher, 1, words, calibration_batches).eval()
    test_batch, teacher_trace = pack_threads(generate_random_threads(config, [20] * 4, seed=9), config, CPU), Trace()
    teacher(test_batch, trace=teacher_trace)
    word_batch, word_start_indices = student.merge_tokens_into_words(test_batch)
    assert (student.config.layers, len(word_start_indices) < len(test_batch.tokens)) == (2, True)
    expected_states = compute_span_means(teacher_trace.states[0], word_start_indices)
    assert (student.embeddings(word_batch) - expected_states).square().mean() < 0.1 * expected_states.var(dim=0).mean()


def test_vocabulary_excludes_ngram_of_single_thread(artifact):
    corpus, featurizer = load_sample_corpus(labelled=False), load_featurizer(artifact)
    common_comment, single_thread_comment = (analyse_comment(text, featurizer.segmenter) for text in ("的地", "地的"))
    comments = {article_id: [common_comment] for article_id in corpus.articles} | {"a01": [single_thread_comment] * 50}
    words = select_vocabulary(replace(corpus, comments=comments), featurizer, 4000)
    token_sequences = featurizer.tokenize(["的地", "地的", "我们"])
    assert [tuple(token_ids) in words for token_ids in token_sequences] == [True, False, True]


def test_student_follows_teacher_learns_adverts_and_supports_continued_training(tmp_path, deep_encoder_directory):
    teacher = train_tiny_model(
        tmp_path / "teacher", deep_encoder_directory, "accurate", epochs=6, context_model=False, **MORE_ADVERTS
    )
    student = continue_training(
        teacher,
        tmp_path / "student",
        deep_encoder_directory,
        epochs=0,
        **MORE_ADVERTS,
        **WITH_STUDENT,
    )
    config = student.manifest.network
    assert (config.layers, config.exits, config.words > 0) == (3, (), True)
    assert np.sum(config.widths) < 0.5 * np.sum(teacher.manifest.network.widths)
    assert np.corrcoef(score_sample(student), score_sample(teacher))[0, 1] > 0.8
    assert min(compute_advert_auc(teacher), compute_advert_auc(student)) > 0.9

    fine_tuned = continue_training(student, tmp_path / "fine_tuned", deep_encoder_directory, epochs=1, **WITH_STUDENT)
    assert fine_tuned.manifest.network == config
    assert fine_tuned.manifest.files["network.safetensors"] != student.manifest.files["network.safetensors"]


def test_teacher_is_selected_when_student_exceeds_tolerance(tmp_path, encoder_directory, caplog):
    diverging_overrides = WITH_STUDENT | {
        "student_learning_rate": 0.5,
        "student_tolerance": 0.015,
        "held_out_share": 0.25,
    }
    assert not train_tiny_model(
        tmp_path / "model", encoder_directory, epochs=4, **diverging_overrides
    ).manifest.network.pruned_widths
    assert "selected the teacher" in caplog.text


def test_pruned_recipe_trains_student_without_teacher(tmp_path, deep_encoder_directory, monkeypatch, caplog):
    monkeypatch.setattr("newsim.progress.LOG_INTERVAL_SECONDS", 0)
    artifact = train_tiny_model(
        tmp_path / "model", deep_encoder_directory, "pruned", epochs=6, student_words=2000, **MORE_ADVERTS
    )
    config = artifact.manifest.network
    assert (config.layers, config.words > 0, artifact.manifest.uses_context) == (3, True, True)
    assert sum(width for _, width in config.widths) < 0.5 * config.layers * config.feed_forward_size
    assert compute_advert_auc(artifact) > 0.85
    for phase in ("encoding the vocabulary", "fitting the word embeddings", "ranking heads and neurons"):
        assert f"{phase}, batch: 1 of " in caplog.text


def test_pruned_recipe_keeps_full_size_network_without_archive_stage(tmp_path, artifact, encoder_directory):
    continued = continue_training(artifact, tmp_path / "continued", encoder_directory, recipe="pruned", epochs=1)
    assert not artifact.manifest.network.pruned_widths
    assert continued.manifest.network == artifact.manifest.network


def test_stored_student_loses_its_exits_when_training_continues(tmp_path, encoder_directory):
    stored_artifact = next(
        artifact
        for path in sorted((ROOT / "tests/stored").rglob("model.json"))
        if (artifact := load_artifact(path.parent)).manifest.network.exits
    )
    continued = continue_training(stored_artifact, tmp_path / "student", encoder_directory, epochs=1)
    assert continued.manifest.network == replace(stored_artifact.manifest.network, exits=(), exit_confidence=1.0)
    assert np.ptp(score_sample(continued)) > 0


def test_small_corpus_skips_distillation(tmp_path, encoder_directory):
    assert not train_tiny_model(
        tmp_path / "model", encoder_directory, student_tolerance=1
    ).manifest.network.pruned_widths


def test_format_1_model_can_be_distilled(tmp_path, encoder_directory):
    stored_artifact = load_artifact(next((ROOT / "tests/stored/format-1/models").iterdir()))
    student = continue_training(
        stored_artifact, tmp_path / "student", encoder_directory, epochs=0, **WITH_STUDENT
    ).manifest.network
    assert student.words
    assert replace(student, layers=2, words=0, pruned_widths=()) == stored_artifact.manifest.network
