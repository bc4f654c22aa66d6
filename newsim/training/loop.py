"""The optimisation loop, which resumes from its last checkpoint after an interruption."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from newsim.engines.allocator import set_malloc_trim_threshold
from newsim.model.network import Network
from newsim.progress import Progress
from newsim.training.data.sampler import ExampleBatch

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 180
_WARMUP_FRACTION = 0.1
# Learning rate multipliers by parameter name prefix: new parameters need higher rates than pretrained ones.
_LEARNING_RATE_MULTIPLIERS = {
    "evidence": 100.0,
    "head.bias": 100.0,
    "embeddings.matches": 20.0,
    "exits": 20.0,
    "head.weight": 10.0,
    "wording": 10.0,
}
# Most tokens are too rare in a training set for their embeddings to get consistent gradients.
_FROZEN_PARAMETER = "embeddings.tokens.weight"


@dataclass(frozen=True)
class Stage:
    """One training phase: its batches, one per optimiser step, and its peak learning rate."""

    name: str
    batches: Sequence[ExampleBatch]
    learning_rate: float
    dropout: bool = True

    def compute_learning_rate(self, step_index: int) -> float:
        """Return the learning rate at `step_index`: linear warmup, then linear decay to zero."""
        step_count = len(self.batches)
        warmup_steps = max(1.0, step_count * _WARMUP_FRACTION)
        return self.learning_rate * min(
            1.0, (step_index + 1) / warmup_steps, (step_count - step_index) / max(1.0, step_count - warmup_steps)
        )


def create_autocast_context(device: torch.device) -> torch.autocast:
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16)


def _create_optimizer(network: Network) -> torch.optim.Optimizer:
    multipliers = _LEARNING_RATE_MULTIPLIERS if network.config.compares else {}
    if network.config.compares:
        network.get_parameter(_FROZEN_PARAMETER).requires_grad_(False)
    parameter_groups: dict[float, list[torch.nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad and parameter.numel():
            multiplier = next(
                (multiplier for prefix, multiplier in multipliers.items() if name.startswith(prefix)), 1.0
            )
            parameter_groups.setdefault(multiplier, []).append(parameter)
    return torch.optim.AdamW(
        [{"params": group, "factor": multiplier} for multiplier, group in parameter_groups.items()], fused=True
    )


def _save_checkpoint(state: dict[str, object], checkpoint_path: Path) -> None:
    checkpoint_path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(state, checkpoint_path.with_suffix(".partial"))
    checkpoint_path.with_suffix(".partial").replace(checkpoint_path)


def run_stage(
    network: Network,
    stage: Stage,
    compute_loss: Callable[[ExampleBatch], torch.Tensor],
    seed: int,
    device: torch.device,
    checkpoint_path: Path,
) -> None:
    """Train `network` on `stage`, resuming from `checkpoint_path` if it exists.

    The final weights stay in `checkpoint_path`, so an interruption in a later stage does not repeat this one.
    """
    set_malloc_trim_threshold(2**31 - 1)
    network.to(device).train(stage.dropout)
    optimizer, start_step, step_count = _create_optimizer(network), 0, len(stage.batches)
    if checkpoint_path.exists():
        state = torch.load(checkpoint_path, map_location=device, weights_only=True)
        network.load_state_dict(state["network"])
        if (start_step := state["steps_done"]) < step_count:
            optimizer.load_state_dict(state["optimizer"])
        logger.info(f"{stage.name}: resuming after step {start_step:,} of {step_count:,}")

    progress = Progress(f"{stage.name} on {device.type}, step", step_count, start_step)
    losses: list[float] = []
    saved_at = time.monotonic()
    for step_index in range(start_step, step_count):
        torch.manual_seed(seed * 1_000_003 + step_index)
        with create_autocast_context(device):
            loss = compute_loss(stage.batches[step_index])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        for group in optimizer.param_groups:
            group["lr"] = stage.compute_learning_rate(step_index) * group["factor"]
        optimizer.step()
        optimizer.zero_grad()

        losses.append(loss.item())
        progress.advance(suffix=f" (loss {np.mean(losses[-50:]):.3f})")
        is_last_step = step_index + 1 == step_count
        if is_last_step or time.monotonic() - saved_at >= CHECKPOINT_INTERVAL_SECONDS:
            optimizer_state = None if is_last_step else optimizer.state_dict()
            _save_checkpoint(
                {"network": network.state_dict(), "optimizer": optimizer_state, "steps_done": step_index + 1},
                checkpoint_path,
            )
            saved_at = time.monotonic()
    network.eval()
