"""The GPU engine: float16 matrix multiplications through cuBLAS, with Triton kernels between them."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from newsim.engines.reference import ReferenceEngine
from newsim.engines.triton_kernels import FusedAttention, add_and_norm, sum_embeddings
from newsim.model.network import Embeddings, Layer, Network, PairNetwork, Trace
from newsim.model.packing import Batch
from newsim.schema.network_input import OVERLAP_FEATURES, EncodedComments, EncodedThread, NetworkConfig


class _FusedEmbeddings(nn.Module):
    def __init__(self, embeddings: Embeddings) -> None:
        super().__init__()
        self._embeddings = embeddings.half()

    def forward(self, batch: Batch) -> torch.Tensor:
        embeddings = self._embeddings
        summed = sum_embeddings(embeddings, batch)
        if not embeddings.neighbours:
            return embeddings.norm(summed)
        return add_and_norm(embeddings.neighbours(batch.gather_windows(summed)), summed, embeddings.norm)


class _FusedLayer(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self._layer = layer.half()

    def forward(self, hidden: torch.Tensor, attend: FusedAttention, rows: torch.Tensor | None) -> torch.Tensor:
        layer = self._layer
        attended = attend(layer.project(hidden).unflatten(1, (3, layer.heads, -1))).flatten(1)
        if rows is not None:
            hidden, attended = hidden[rows], attended[rows]
        hidden = add_and_norm(layer.merge(attended), hidden, layer.attention_norm)
        # cuBLAS applies the tanh approximation of GELU as it writes the product.
        expanded = torch._addmm_activation(layer.expand.bias, hidden, layer.expand.weight.T, use_gelu=True)
        return add_and_norm(layer.contract(expanded), hidden, layer.output_norm)


class FusedEngine(ReferenceEngine):
    name = "fp16-fused"

    def __init__(self, network: Network, device: torch.device) -> None:
        assert isinstance(network, PairNetwork)
        # The exits and the head stay in float32.
        for index, layer in list(network.requires_grad_(False).layers.named_children()):
            assert isinstance(layer, Layer)
            network.layers.add_module(index, _FusedLayer(layer))
        network.add_module("embeddings", _FusedEmbeddings(network.embeddings))
        super().__init__(network, device)
        self.batch_tokens = 131_072

    def forward(self, batch: Batch, trace: Trace | None = None) -> torch.Tensor:
        # Triton launches on the current device, which need not be the task's.
        with torch.cuda.device_of(batch.tokens):
            return self.network(batch, FusedAttention, trace)


def check_kernels(config: NetworkConfig, device: torch.device) -> None:
    """Raise an error unless Triton compiles for `device` and a one-layer network like `config` equals the reference."""
    network = PairNetwork(replace(config, layers=1, pruned_widths=(), exits=(), words=0, topics=0))
    tokens, no_topics = np.arange(100) % config.vocabulary_size, np.zeros((4, 0), np.float32)
    overlaps = np.zeros((4, OVERLAP_FEATURES), np.float32)
    comments = EncodedComments(np.array([1, 9, 40, 50]), tokens, np.zeros_like(tokens), no_topics, overlaps)
    threads = [EncodedThread(tokens[:2], no_topics[0], comments)]
    expected = ReferenceEngine(network, device).compute_logits(threads)
    np.testing.assert_allclose(FusedEngine(network, device).compute_logits(threads), expected, atol=0.005)
