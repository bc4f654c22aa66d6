"""Fast inference behind one interface. Importing this package does not import torch."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from newsim.model.flat_threads import FlatThreads
from newsim.schema.network_input import EncodedThread

if TYPE_CHECKING:
    import torch

    from newsim.artifact.directory import ModelArtifact
    from newsim.engines.reference import ReferenceEngine
    from newsim.model.network import Network

logger = logging.getLogger(__name__)

# Transparent huge pages reduce the CPU engine's TLB misses. torch reads this variable once, at import.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


class Engine(Protocol):
    name: str
    device: str
    batch_tokens: int

    def compute_logits(self, threads: Sequence[EncodedThread]) -> np.ndarray:
        """Return logits [comments, kinds], in the order of the comments in `threads`."""

    def compute_flat_logits(self, threads: FlatThreads) -> np.ndarray:
        """The same for flat `threads`, whose tokens are already merged if the model has a word table."""


def _create_gpu_engine(network: "Network", device: "torch.device") -> "ReferenceEngine":
    from newsim.engines.cuda import CudaEngine

    try:
        from newsim.engines import fused

        fused.check_kernels(network.config, device)
    except Exception as error:  # Triton has no common base class for a missing compiler, header or architecture
        logger.warning(f"Triton's kernels fail on {device}, so the slower engine {CudaEngine.name} is used: {error}")
        return CudaEngine(network, device)
    return fused.FusedEngine(network, device)


def create_fastest_engine(
    network: "Network", ranges: Mapping[str, np.ndarray], device: "torch.device"
) -> "ReferenceEngine":
    """Create the fastest engine for `device`. The engine takes ownership of `network` and may modify it."""
    from newsim.engines.int8 import Int8Engine, is_int8_available
    from newsim.engines.reference import ReferenceEngine

    if network.config.is_bert and device.type == "cuda":
        return _create_gpu_engine(network, device)
    if network.config.is_bert and is_int8_available():
        return Int8Engine(network, ranges)
    return ReferenceEngine(network, device)


def load_engine(artifact: "ModelArtifact", device: str = "auto", engine: str = "auto") -> Engine:
    """Load the network of `artifact`. `device` is auto, cpu, cuda or cuda:N; `engine` is auto or reference."""
    from newsim.engines.devices import find_device
    from newsim.engines.reference import ReferenceEngine
    from newsim.model.weights import load_network

    target, network = find_device(device), load_network(artifact)
    if engine == "reference":
        return ReferenceEngine(network, target)
    return create_fastest_engine(network, artifact.load_activation_ranges(), target)
