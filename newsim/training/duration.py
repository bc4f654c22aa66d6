"""An estimate of a training's duration on this machine, from its operation count and a timed multiplication."""

import timeit

import torch

from newsim.schema.network_input import NetworkConfig
from newsim.training.loop import Stage, create_autocast_context
from newsim.training.recipes import Recipe

_PROBE_ROWS = 512
# The elapsed time of a training step over that of its matrix multiplications at the probe's rate.
_OVERHEAD_FACTOR = 1.1
# A step on a GPU is bound by the launch of its kernels.
_MIN_STEP_SECONDS = 0.03
# In forward passes of the whole network over the stage's tokens: pruning, and validation.
_FIXED_PASSES = 0.5


def _measure_layer_seconds_per_token(config: NetworkConfig, device: torch.device) -> float:
    inputs = torch.ones(_PROBE_ROWS, config.hidden_size, device=device)
    weights = torch.ones(config.hidden_size, 4 * config.hidden_size + 2 * config.feed_forward_size, device=device)
    with create_autocast_context(device):
        return min(timeit.repeat(lambda: (inputs @ weights)[0, 0].item(), number=1, repeat=3)) / _PROBE_ROWS


def estimate_stage_seconds(stage: Stage, config: NetworkConfig, recipe: Recipe, device: torch.device) -> float:
    """`config` describes the network before any pruning."""
    token_count = sum(
        recipe.max_article_tokens + sum(min(len(e.comment.text), recipe.max_comment_tokens) for e in group.examples)
        for batch in stage.batches
        for group in batch
    )
    size = (recipe.student_heads + 2 * recipe.student_neurons) / 6 if recipe.prune_first else 1
    pass_count = size * (1 + 2 * (1 - recipe.frozen_layers)) + _FIXED_PASSES
    seconds = token_count * pass_count * config.layers * _measure_layer_seconds_per_token(config, device)
    return max(_OVERHEAD_FACTOR * seconds, _MIN_STEP_SECONDS * len(stage.batches))
