"""Saving and loading of networks in a model directory."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from newsim.artifact.directory import WEIGHTS, ModelArtifact
from newsim.model.baselines import Abcnn, DecomposableAttention, SiaGru
from newsim.model.network import Network, PairNetwork
from newsim.schema.network_input import NetworkConfig

_BASELINES: dict[str, type[Network]] = {
    "abcnn": Abcnn,
    "decomposable_attention": DecomposableAttention,
    "siagru": SiaGru,
}


def create_network(config: NetworkConfig) -> Network:
    return _BASELINES.get(config.architecture, PairNetwork)(config)


def _convert_weights(weights: dict[str, torch.Tensor], float_dtype: torch.dtype) -> dict[str, torch.Tensor]:
    return {
        name: value.to("cpu", float_dtype if value.is_floating_point() else None) for name, value in weights.items()
    }


def save_network(network: Network, directory: Path) -> None:
    """Save the weights as float16, which halves what every executor has to fetch."""
    save_file(_convert_weights(network.state_dict(), torch.float16), directory / WEIGHTS)


def load_network(artifact: ModelArtifact) -> Network:
    with torch.device("meta"):
        network = create_network(artifact.manifest.network)
    network.load_state_dict(_convert_weights(load_file(artifact.get_path(WEIGHTS)), torch.float32), assign=True)
    return network.eval()
