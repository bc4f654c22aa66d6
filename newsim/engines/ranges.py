"""Activation ranges of the inputs that the int8 engine quantises with a static scale."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from newsim.engines.int8 import STATIC_SCALE_INPUTS
from newsim.engines.reference import ReferenceEngine
from newsim.model.network import Network
from newsim.schema.network_input import EncodedThread


def measure_ranges(network: Network, threads: Sequence[EncodedThread], device: torch.device) -> dict[str, np.ndarray]:
    ranges: dict[str, np.ndarray] = {}

    def record_range(name: str, _: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        ranges[name] = np.maximum(ranges.get(name, 0), inputs[0].abs().amax(dim=0).cpu().numpy())

    hooks = [
        module.register_forward_pre_hook(partial(record_range, name))
        for name, module in network.named_modules()
        if name.rpartition(".")[2] in STATIC_SCALE_INPUTS
    ]
    ReferenceEngine(network, device).compute_logits(threads)
    for hook in hooks:
        hook.remove()
    return ranges
