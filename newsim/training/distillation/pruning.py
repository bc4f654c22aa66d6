"""Structured pruning of attention heads and feed-forward neurons."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from scipy.linalg.lapack import dpstrf
from torch import nn

from newsim.model.network import PairNetwork
from newsim.model.packing import Batch
from newsim.training.distillation.ridge import RidgeStatistics
from newsim.training.loop import create_autocast_context
from newsim.training.recipes import Recipe

_NEURON_BLOCK = 64
_RIDGE = 0.01
_TOKENS_PER_COMMENT = 11


@dataclass
class ActivationStatistics:
    """Sums over a sample of tokens, for the input of one linear map."""

    ridge: RidgeStatistics
    sensitivity: torch.Tensor  # [inputs]: the squared gradient
    effect: torch.Tensor  # [inputs / head size]: the squared change in the outputs if a head were constant

    def add_batch(self, values: torch.Tensor, gradient: torch.Tensor, batch: Batch, head_size: int) -> None:
        # Tokens are weighted by their gradient norm, which is far larger for [CLS].
        self.ridge.add_rows(values, gradient.norm(dim=1, keepdim=True).sqrt())
        self.sensitivity += gradient.square().sum(dim=0)
        if len(self.effect):
            change = ((values - values.mean(dim=0)) * gradient).unflatten(1, (-1, head_size)).sum(dim=2)
            if len(change) == len(batch.tokens):
                change = batch.compute_segment_means(change) * batch.copy_to_device(batch.layout.lengths)[:, None]
            self.effect += change.square().sum(dim=0)

    @cached_property
    def mean_and_covariance(self) -> tuple[torch.Tensor, torch.Tensor]:
        moments = (self.ridge.moments / self.ridge.moments[0, 0].clamp(min=1e-30)).double().cpu()
        offset = moments[0, 1:]
        covariance = moments[1:, 1:] - offset.outer(offset)
        covariance.diagonal().add_(_RIDGE * covariance.diagonal().mean() + 1e-12)
        return self.ridge.origin.cpu() + offset, covariance


def _collect_statistics(teacher: PairNetwork, sample: Iterable[Batch]) -> dict[str, ActivationStatistics]:
    head_size = teacher.config.head_size
    inputs: dict[str, torch.Tensor] = {}
    statistics, hooks = {}, []

    def record_input(name: str, _: nn.Module, arguments: tuple[torch.Tensor]) -> None:
        inputs[name] = arguments[0]

    for name, module in teacher.named_modules():
        if name.endswith((".merge", ".contract")):
            size, zeros = module.in_features, module.weight.new_zeros
            heads = size // head_size if name.endswith(".merge") else 0
            statistics[name] = ActivationStatistics(RidgeStatistics(size), zeros(size), zeros(heads))
            hooks.append(module.register_forward_pre_hook(partial(record_input, name)))
    for batch in sample:
        word_batch, _ = teacher.merge_tokens_into_words(batch)
        with create_autocast_context(batch.tokens.device):
            log_probabilities = teacher(batch).log_softmax(dim=1)
        # The square of this sum's gradient is, on average, the Fisher information.
        probe = (log_probabilities * (log_probabilities.detach() / 2).exp() * torch.randn_like(log_probabilities)).sum()
        for name, gradient in zip(inputs, torch.autograd.grad(probe, list(inputs.values())), strict=True):
            statistics[name].add_batch(inputs[name].detach().float(), gradient.float(), word_batch, head_size)
    for hook in hooks:
        hook.remove()
    return statistics


def _rank_neurons(statistics: ActivationStatistics) -> tuple[np.ndarray, np.ndarray]:
    """Return the neurons in pivoted Cholesky order, and the variance that each adds to those before it."""
    scale = statistics.sensitivity.double().cpu().sqrt()
    factor, order, rank, _ = dpstrf((statistics.mean_and_covariance[1] * scale.outer(scale)).numpy())
    return order - 1, np.where(np.arange(len(order)) < rank, factor.diagonal() ** 2, 0)


def _allocate_units(gains: np.ndarray, fraction: float) -> np.ndarray:
    """Return each layer's unit count, at least 1, from descending `gains` [layers, units] and the kept `fraction`."""
    best = np.argsort(-gains, axis=None, kind="stable")[: round(fraction * gains.size)]
    return np.bincount(best // gains.shape[1], minlength=len(gains)).clip(min=1)


def _refit_linear(
    weights: dict[str, torch.Tensor], name: str, statistics: ActivationStatistics, kept: np.ndarray
) -> dict[str, torch.Tensor]:
    """Refit the linear map `name` by least squares on its `kept` inputs only."""
    weight, (mean, covariance) = weights[f"{name}.weight"].double(), statistics.mean_and_covariance
    narrow = torch.linalg.solve(covariance[kept][:, kept], covariance[kept] @ weight.T).T
    bias = weights[f"{name}.bias"] + weight @ mean - narrow @ mean[kept]
    return {f"{name}.weight": narrow, f"{name}.bias": bias}


def prune_network(teacher: PairNetwork, sample: Iterable[Batch], recipe: Recipe) -> PairNetwork:
    """Return a pruned copy of `teacher`."""
    torch.manual_seed(recipe.seed)
    config, statistics = teacher.config, _collect_statistics(teacher.eval(), sample)
    layers = [f"layers.{index}" for index in range(config.layers)]
    effects = np.array([statistics[f"{layer}.merge"].effect.tolist() for layer in layers])
    head_counts = _allocate_units(-np.sort(-effects), recipe.student_heads)
    neurons, gains = zip(*(_rank_neurons(statistics[f"{layer}.contract"]) for layer in layers), strict=True)
    block = np.gcd(_NEURON_BLOCK, config.feed_forward_size // 4)
    block_gains = np.add.reduceat(np.array(gains), np.arange(0, config.feed_forward_size, block), axis=1)
    block_gains[-1] *= _TOKENS_PER_COMMENT  # the last layer transforms only [CLS]
    neuron_counts = (_allocate_units(block_gains, recipe.student_neurons) * block).clip(max=config.feed_forward_size)

    weights = {name: value.cpu() for name, value in teacher.state_dict().items()}
    for index, layer in enumerate(layers):
        heads = np.sort(np.argsort(-effects[index], kind="stable")[: head_counts[index]])
        columns = (heads[:, None] * config.head_size + np.arange(config.head_size)).ravel()
        kept = np.sort(neurons[index][: neuron_counts[index]])
        rows = {"project": (np.arange(3)[:, None] * config.hidden_size + columns).ravel(), "expand": kept}
        for name, indices in rows.items():
            weights |= {key: weights[key][indices] for key in (f"{layer}.{name}.weight", f"{layer}.{name}.bias")}
        for name, indices in {f"{layer}.merge": columns, f"{layer}.contract": kept}.items():
            weights |= _refit_linear(weights, name, statistics[name], indices)

    widths = tuple(zip(head_counts.tolist(), neuron_counts.tolist(), strict=True))
    student = PairNetwork(replace(config, pruned_widths=widths))
    student.load_state_dict(weights)
    return student
