"""Train a model on a corpus and write its artifact to a directory."""

import copy
import hashlib
import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from newsim.artifact.directory import CARD, RANGES, ModelArtifact, write_manifest
from newsim.artifact.manifest import Manifest
from newsim.context.model import ContextModel, save_context_model
from newsim.engines import create_fastest_engine
from newsim.engines.devices import find_device
from newsim.engines.ranges import measure_ranges
from newsim.engines.reference import ReferenceEngine
from newsim.errors import InputError
from newsim.features.documents import TEXT_VERSION
from newsim.features.featurizer import PairFeaturizer
from newsim.features.storage import load_featurizer, save_featurizer
from newsim.model.network import Network, PairNetwork
from newsim.model.pretrained import create_network_from_checkpoint, load_checkpoint
from newsim.model.weights import create_network, load_network, save_network
from newsim.progress import format_duration, iterate_with_progress
from newsim.schema.network_input import EncodedThread, InputSpec, NetworkConfig
from newsim.schema.verdicts import ADVERT, KINDS, OFF_TOPIC, SPECIFIC
from newsim.text.segmentation import Lexicon, Segmenter, get_segmenter
from newsim.text.topics import TopicModel
from newsim.training.context.encoder_training import train_context_model
from newsim.training.data.collator import BatchCollator
from newsim.training.data.corpus import Corpus
from newsim.training.data.sampler import ExampleBatch
from newsim.training.distillation.embedding_init import replace_layers_with_embeddings
from newsim.training.distillation.pruning import prune_network
from newsim.training.distillation.vocabulary import select_vocabulary
from newsim.training.duration import estimate_stage_seconds
from newsim.training.loop import Stage, run_stage
from newsim.training.losses import compute_distillation_loss, compute_supervised_loss
from newsim.training.model_card import render_model_card
from newsim.training.recipes import Recipe
from newsim.training.stages import plan_stages
from newsim.training.validation import (
    ValidationResult,
    ValidationSet,
    build_validation_set,
    choose_unlabelled_fraction,
    evaluate_predictions,
)

logger = logging.getLogger(__name__)

_TOPIC_COMMENTS_PER_ARTICLE = 100
_ACTIVATION_RANGE_GROUP_COUNT = 24
# Pruning reads this fraction of the batches that the student then trains on, and the word embeddings twice as many.
_PRUNING_BATCH_FRACTION = 1 / 16
_MIN_PRUNING_BATCH_COUNT = 20
_REPLACED_LAYER_FRACTION = 0.25


@dataclass(frozen=True)
class TrainingTask:
    recipe_name: str
    recipe: Recipe
    lexicon: Lexicon
    device: str
    checkpoint_directory: Path
    base_model: ModelArtifact | None = None


def _fit_topic_model(corpus: Corpus, segmenter: Segmenter, recipe: Recipe) -> TopicModel:
    """Fit LDA on one document per article, which includes comments so that the topics cover their vocabulary."""
    documents = []
    for article_id, article in corpus.articles.items():
        relevant_comments = [example.comment for example in corpus.labels.get(article_id, []) if example.relevant]
        comments = (corpus.comments.get(article_id) or relevant_comments)[:_TOPIC_COMMENTS_PER_ARTICLE]
        documents.append(
            segmenter.segment_text(f"{article.title} {article.body}")
            + [word for comment in comments for word in comment.words]
        )
    return TopicModel.fit(documents, recipe.topics, recipe.seed)


def _initialise_model(corpus: Corpus, task: TrainingTask) -> tuple[Network, PairFeaturizer]:
    """Load the network and featurizer of `task.base_model`, or create them from the pretrained encoder."""
    recipe = task.recipe
    if task.base_model:
        network = load_network(task.base_model)
        if isinstance(network, PairNetwork):  # The cascade replaces the early exits of an older student.
            network.exits.clear()
            network.config = replace(network.config, exits=(), exit_confidence=1.0)
        return network, load_featurizer(task.base_model)
    checkpoint = load_checkpoint(recipe.encoder)
    config = NetworkConfig(
        architecture=recipe.architecture,
        kinds=(*KINDS, ADVERT) if recipe.extended else (SPECIFIC, OFF_TOPIC),
        topics=recipe.topics if recipe.reads_topics else 0,
        compares=recipe.extended,
        reads_wording=recipe.extended and recipe.architecture == "article_once",
        **checkpoint.shape,
    )
    if (
        config.architecture == "article_once"
        and recipe.max_article_tokens + recipe.max_comment_tokens + 2 > config.max_positions
    ):
        raise InputError(
            f"training.max_article_tokens={recipe.max_article_tokens} plus "
            f"training.max_comment_tokens={recipe.max_comment_tokens} plus 2 special tokens "
            f"exceeds the encoder's {config.max_positions} positions; lower either setting"
        )
    torch.manual_seed(recipe.seed)
    network = (
        create_network_from_checkpoint(config, checkpoint, recipe.extended)
        if config.is_bert
        else create_network(config)
    )
    logger.info(f"fitting {recipe.topics} topics on {len(corpus.articles):,} articles")
    segmenter = get_segmenter(task.lexicon)
    input_spec = InputSpec(recipe.article_parts, recipe.max_article_tokens, recipe.max_comment_tokens)
    return network, PairFeaturizer(
        input_spec, checkpoint.tokenizer, segmenter, _fit_topic_model(corpus, segmenter, recipe)
    )


@dataclass(frozen=True)
class ValidatedModel:
    """A trained network with its activation ranges, inference engine and validation metrics."""

    network: Network
    ranges: dict[str, np.ndarray]
    engine: ReferenceEngine
    result: ValidationResult


def _validate_network(
    network: Network,
    validation_set: ValidationSet,
    validation_threads: list[EncodedThread],
    range_threads: list[EncodedThread],
    device: torch.device,
) -> ValidatedModel:
    """Quantize `network` as scoring will, with ranges from `range_threads`, and evaluate it on `validation_set`."""
    network.half().float()  # Round the weights to float16, in which they are stored.
    ranges = measure_ranges(network, range_threads, device)
    engine = create_fastest_engine(copy.deepcopy(network), ranges, device)
    result = evaluate_predictions(validation_set, engine.compute_logits(validation_threads), network.config.kinds)
    return ValidatedModel(network, ranges, engine, result)


def _fit_context_model(
    network: Network, featurizer: PairFeaturizer, corpus: Corpus, recipe: Recipe
) -> ContextModel | None:
    if not (recipe.context_model and isinstance(network, PairNetwork) and corpus.comments):
        return None
    logger.info(f"training the context model on {sum(map(len, corpus.comments.values())):,} comments")
    token_embeddings = network.embeddings.tokens.weight.detach().cpu().numpy()
    return train_context_model(corpus, featurizer.tokenizer, token_embeddings, recipe.seed)


def _freeze_lowest_layers(network: Network, fraction: float) -> None:
    if isinstance(network, PairNetwork) and (layer_count := int(fraction * network.config.layers)):
        for module in (network.embeddings, *network.layers[:layer_count]):
            module.requires_grad_(False)


def _create_student(
    network: PairNetwork, corpus: Corpus, collator: BatchCollator, batches: Sequence[ExampleBatch], recipe: Recipe
) -> PairNetwork:
    """Derive a student from `network`: replace its lowest layers with word embeddings, then prune the others."""
    logger.info("pruning the network")
    layer_count = network.config.layers
    batch_count = max(_MIN_PRUNING_BATCH_COUNT, int(len(batches) * _PRUNING_BATCH_FRACTION))
    if layer_count > 1 and (vocabulary := select_vocabulary(corpus, collator.featurizer, recipe.student_words)):
        replaced_layer_count = max(1, round(layer_count * _REPLACED_LAYER_FRACTION))
        sample = iterate_with_progress("fitting the word embeddings, batch", batches[: 2 * batch_count])
        network = replace_layers_with_embeddings(
            network, replaced_layer_count, vocabulary, map(collator.collate_batch, sample)
        )
    sample = iterate_with_progress("ranking heads and neurons, batch", batches[:batch_count])
    return prune_network(network, map(collator.collate_batch, sample), recipe)


def _select_student_or_teacher(teacher: ValidatedModel, student: ValidatedModel, tolerance: float) -> ValidatedModel:
    student_auc, teacher_auc = (validated_model.result.metrics["auc"] or 0.0 for validated_model in (student, teacher))
    is_within_tolerance = student_auc >= teacher_auc - tolerance
    logger.info(
        f"validation AUC: student {student_auc:.3f}, teacher {teacher_auc:.3f} "
        f"(training.student_tolerance={tolerance}); selected the {'student' if is_within_tolerance else 'teacher'}"
    )
    return student if is_within_tolerance else teacher


def train(corpus: Corpus, task: TrainingTask, output_directory: Path) -> ModelArtifact:
    """Train a model on `corpus` and write it to `output_directory`, which must be local and empty."""
    recipe, base_model, rng = task.recipe, task.base_model, random.Random(task.recipe.seed)
    device = find_device(task.device)
    training_corpus, validation_corpus = corpus.split(
        recipe.held_out_share, choose_unlabelled_fraction(corpus, recipe), recipe.seed
    )
    stages = plan_stages(training_corpus, recipe, base_model.manifest.network if base_model else None)
    batches = [batch for stage in stages for batch in stage.batches]
    if not batches and not base_model:
        logger.info("too few articles have comments to form a batch; using the pretrained encoder without training")
    network, featurizer = _initialise_model(training_corpus if training_corpus.articles else corpus, task)
    collator = BatchCollator(corpus, featurizer, network.config, device)

    # The digest in the file name restricts resuming to the same recipe and data.
    checkpoint_key = (
        recipe,
        task.lexicon,
        base_model and base_model.model_id,
        TEXT_VERSION,
        training_corpus.articles,
        batches,
    )
    digest = hashlib.sha256(repr(checkpoint_key).encode()).hexdigest()[:16]
    checkpoint_paths = {
        stage.name: task.checkpoint_directory / f"{digest}-{index}.pt" for index, stage in enumerate(stages)
    }

    def train_stage(stage_network: Network, stage: Stage, compute_loss: Callable[[ExampleBatch], torch.Tensor]) -> None:
        run_stage(stage_network, stage, compute_loss, recipe.seed, device, checkpoint_paths[stage.name])

    if stages.self_supervised.batches and not (stages.supervised.batches or stages.distillation.batches):
        seconds = estimate_stage_seconds(stages.self_supervised, network.config, recipe, device)
        logger.info(f"training the network will take about {format_duration(seconds)} on this machine")
    context_model = _fit_context_model(network, featurizer, corpus, recipe)
    # Labels alone are too few for a pruned network to recover its accuracy.
    should_prune = recipe.prune_first and stages.self_supervised.batches
    if should_prune and isinstance(network, PairNetwork) and not network.config.pruned_widths:
        network = _create_student(network.to(device), training_corpus, collator, batches, recipe)
    _freeze_lowest_layers(network, recipe.frozen_layers)
    train_stage(network, stages.self_supervised, partial(compute_supervised_loss, network, collator))
    # Fine-tuning on labels weakens article-comment matching, so the earlier network is an auxiliary teacher.
    self_supervised_network = copy.deepcopy(network) if all(stage.batches for stage in stages) else None
    train_stage(network, stages.supervised, partial(compute_supervised_loss, network, collator))
    network.requires_grad_(True)

    logger.info("fitting the calibration and the thresholds on the validation set")
    validation_set = build_validation_set(validation_corpus, corpus, context_model, recipe.cascade, rng)
    range_groups = [group for batch in batches for group in batch] or validation_set.groups
    range_threads = collator.encode_threads(
        rng.sample(range_groups, min(len(range_groups), _ACTIVATION_RANGE_GROUP_COUNT))
    )
    validate_network = partial(
        _validate_network,
        validation_set=validation_set,
        validation_threads=collator.encode_threads(validation_set.groups),
        range_threads=range_threads,
        device=device,
    )
    validated_model = validate_network(network)
    if (stage := stages.distillation).batches:
        assert isinstance(network, PairNetwork)
        student = _create_student(network, training_corpus, collator, stage.batches, recipe)
        auxiliary_teacher = None
        if self_supervised_network:
            auxiliary_teacher = create_fastest_engine(
                self_supervised_network, measure_ranges(self_supervised_network, range_threads, device), device
            )
        train_stage(
            student,
            stage,
            partial(compute_distillation_loss, student, validated_model.engine, auxiliary_teacher, collator),
        )
        validated_model = _select_student_or_teacher(
            validated_model, validate_network(student), recipe.student_tolerance
        )

    metadata = {
        "recipe": task.recipe_name,
        # Only the name of an encoder directory is stored, so that the artifact contains no local path.
        "settings": recipe.model_dump()
        | ({"encoder": Path(recipe.encoder).name} if Path(recipe.encoder).is_dir() else {}),
        "continued_from": base_model and base_model.model_id,
        "text_version": TEXT_VERSION,
        "articles": len(corpus.articles),
        "comments": sum(map(len, corpus.comments.values())),
        "labels": sum(map(len, corpus.labels.values())),
        "decisions": sum(map(len, corpus.decisions.values())),
        "steps": len(batches),
        "held_out_articles": len(validation_corpus.articles),
        "held_out": validated_model.result.metrics,
    }
    save_file(validated_model.ranges, output_directory / RANGES)
    save_network(validated_model.network, output_directory)
    save_featurizer(featurizer, output_directory)
    if context_model:
        save_context_model(context_model, output_directory)
    manifest = Manifest(
        network=validated_model.network.config,
        inputs=featurizer.spec,
        calibration=validated_model.result.calibration,
        combiners=validated_model.result.combiners,
        training=metadata,
    )
    artifact = write_manifest(output_directory, manifest)
    (output_directory / CARD).write_text(render_model_card(artifact), "utf-8")
    for checkpoint in checkpoint_paths.values():
        checkpoint.unlink(missing_ok=True)
    return artifact
