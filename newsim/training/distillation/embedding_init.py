"""Initialisation of word embeddings that replace a teacher's lowest layers, which mostly compose words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from newsim.model.attention import create_attention
from newsim.model.flat_threads import flatten_threads
from newsim.model.network import Embeddings, PairNetwork
from newsim.model.packing import Batch, compute_span_means, create_batch
from newsim.model.word_table import WordTokenIds, pad_words
from newsim.progress import iterate_with_progress
from newsim.schema.network_input import EncodedComments, EncodedThread
from newsim.training.distillation.ridge import RidgeStatistics
from newsim.training.loop import create_autocast_context

_WORDS_PER_BATCH = {"cpu": 128, "cuda": 4096}
_RIDGE = 0.005
# A word's mean residual is shrunk by half at this number of occurrences.
_SHRINKAGE_COUNT = 3


def _compute_hidden_states(teacher: PairNetwork, depth: int, batch: Batch) -> torch.Tensor:
    """Return hidden states [tokens, hidden] after `depth` layers, without the last norm's scale and shift."""
    with create_autocast_context(batch.tokens.device):
        hidden, attend = teacher.embeddings(batch), create_attention(batch.layout, batch.tokens.device)
        for layer in teacher.layers[:depth]:
            hidden = layer(hidden, attend)
    norm = teacher.get_submodule(f"layers.{depth - 1}.output_norm")
    return (hidden.float() - norm.get_parameter("bias")) / norm.get_parameter("weight")


def _encode_isolated_words(teacher: PairNetwork, depth: int, words: Sequence[WordTokenIds]) -> Iterator[torch.Tensor]:
    """Encode each of `words` as a whole comment under an empty article; yield chunks of [words, hidden]."""
    lengths, tokens = np.array([len(word) for word in words]), np.array([token for word in words for token in word])
    no_features, device = np.zeros((len(words), 0), np.float32), teacher.head.weight.device
    comments = EncodedComments(lengths, tokens, np.zeros_like(tokens), no_features, no_features)
    threads = flatten_threads([EncodedThread(tokens[:0], no_features[0], comments)], teacher.config)
    step = _WORDS_PER_BATCH[device.type]
    for start in iterate_with_progress("encoding the vocabulary, batch", range(0, len(words), step)):
        batch = create_batch(threads.slice_pairs(start, min(start + step, len(words))), device)
        text = batch.types == 1
        starts = batch.cls_indices - (~text).cumsum(dim=0)[batch.cls_indices] + 1
        yield compute_span_means(_compute_hidden_states(teacher, depth, batch)[text], starts)


def _fit_ridge(chunks: Iterable[tuple[torch.Tensor, torch.Tensor]], size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Fit weights [size, outputs] and a bias to `chunks` of inputs [rows, size] and targets [rows, outputs]."""
    statistics = RidgeStatistics(size)
    for inputs, targets in chunks:
        statistics.add_rows(torch.cat([inputs, targets], dim=1))
    origin, moments = statistics.origin, statistics.moments
    moments.diagonal()[1:].mul_(1 + _RIDGE).add_(1)
    solved = torch.linalg.solve(moments[:, : 1 + size].double(), moments[:, 1 + size :].double()).float()
    return solved[1:], solved[0] + origin[size:] - origin[:size] @ solved[1:]


def _fit_tables(
    embeddings: Embeddings, features: dict[str, torch.Tensor], samples: list[tuple[Batch, torch.Tensor]]
) -> None:
    """Fit each embedding table as a linear map of its `features`, then add each word's residual in `samples`."""
    sizes = [feature.shape[1] for feature in features.values()]
    chunks = (
        (torch.cat([feature[getattr(batch, name)] for name, feature in features.items()], dim=1), states)
        for batch, states in samples
    )
    maps, bias = _fit_ridge(chunks, sum(sizes))
    for name, linear_map in zip(features, maps.split(sizes), strict=True):
        embeddings.get_parameter(f"{name}.weight").copy_(features[name] @ linear_map)
    embeddings.types.weight += bias
    words = torch.cat([batch.tokens for batch, _ in samples])
    residuals = torch.cat([states - embeddings.look_up(batch) for batch, states in samples])
    embeddings.tokens.weight.index_add_(0, words, residuals / (torch.bincount(words)[words, None] + _SHRINKAGE_COUNT))


@torch.no_grad()
def replace_layers_with_embeddings(
    teacher: PairNetwork, depth: int, words: Sequence[WordTokenIds], sample: Iterable[Batch]
) -> PairNetwork:
    """Return the teacher's layers from `depth` on, above embeddings fitted to reproduce those layers' input."""
    config, device = teacher.eval().config, teacher.head.weight.device
    network = PairNetwork(replace(config, layers=config.layers - depth, words=len(words))).to(device)
    weights = {name: value for name, value in teacher.state_dict().items() if not name.startswith("layers.")}
    weights = {name: value for name, value in weights.items() if not name.startswith("embeddings.")}
    network.load_state_dict(weights | {"words.spellings": torch.from_numpy(pad_words(words))}, strict=False)
    for layer, original in zip(network.layers, teacher.layers[depth:], strict=True):
        layer.load_state_dict(original.state_dict())
    embeddings = network.embeddings
    embeddings.norm.load_state_dict(teacher.get_submodule(f"layers.{depth - 1}.output_norm").state_dict())

    lone_tokens = [(token,) for token in range(config.vocabulary_size)]
    features = {
        "tokens": torch.cat(list(_encode_isolated_words(teacher, depth, [*lone_tokens, *words]))),
        "positions": teacher.embeddings.positions.weight,
        "types": torch.eye(embeddings.types.num_embeddings, device=device),
        "matches": torch.eye(embeddings.matches.num_embeddings, device=device),
    }
    samples = []
    for batch in sample:
        word_batch, start_indices = network.merge_tokens_into_words(batch)
        states = compute_span_means(_compute_hidden_states(teacher, depth, batch), start_indices)
        samples.append((word_batch, functional.layer_norm(states, [config.hidden_size])))
    _fit_tables(embeddings, features, samples)
    chunks = ((batch.gather_windows(summed := embeddings.look_up(batch)), states - summed) for batch, states in samples)
    linear_map, bias = _fit_ridge(chunks, 3 * config.hidden_size)
    embeddings.get_submodule("neighbours").load_state_dict({"weight": linear_map.T, "bias": bias})
    return network
