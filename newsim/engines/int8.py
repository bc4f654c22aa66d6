"""The CPU engine: the network's matrix multiplications in int8, through oneDNN.

No quantisation scale depends on the batch. Inputs of bounded range have static per-channel scales from training;
the GELU output, which has outliers, has a dynamic per-token scale.
"""

import logging
import platform
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from newsim.engines import kernels
from newsim.engines.allocator import set_malloc_trim_threshold
from newsim.engines.reference import ReferenceEngine
from newsim.model.flat_threads import Layout
from newsim.model.network import Layer, Network, Trace
from newsim.model.packing import Batch

logger = logging.getLogger(__name__)

_LAYER_INPUTS = ("project", "merge", "expand")
STATIC_SCALE_INPUTS = (*_LAYER_INPUTS, "neighbours")
# oneDNN compiles a kernel for each row count, so row counts are rounded up to a multiple of this.
_ROW_MULTIPLE = 32
_ROWS_IN_CACHE = 512


@cache
def is_int8_available() -> bool:
    """Probe torch's oneDNN operators, which are private and may change in any release."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    try:
        product = QuantizedMatmul(torch.ones(64, 64), torch.ones(64), 1, 63)(np.full((_ROW_MULTIPLE, 64), 3, np.uint8))
        np.testing.assert_allclose(product, 64 * 2 + 1, rtol=1e-4)
    except (AssertionError, AttributeError, RuntimeError, TypeError):
        logger.warning(f"the int8 operators of torch {torch.__version__} fail, so the slower reference engine is used")
        return False
    return True


class QuantizedMatmul:
    """Multiplies uint8 activations by an int8 weight matrix. oneDNN has no fast kernel for signed activations."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, zero_point: int, weight_limit: int) -> None:
        self._scales = weight.abs().amax(dim=1).clamp_(min=1e-12) / weight_limit
        rounded = (weight / self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, [_ROWS_IN_CACHE, weight.shape[1]])
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.row_sums = rounded.sum(dim=1) * self._scales
        # The zero-point correction is folded into the bias, since oneDNN would recompute it in every call.
        self._bias = (0 if bias is None else bias) - zero_point * self.row_sums

    def __call__(self, quantised: np.ndarray) -> np.ndarray:
        arguments = (torch.from_numpy(quantised), 1.0, 0, self._packed, self._scales, self._zeros, self._bias)
        return torch.ops.onednn.qlinear_pointwise(*arguments, 1.0, 0, torch.float32, "none", [], "").numpy()


def _allocate_padded(rows: int, columns: int) -> np.ndarray:
    """Allocate a uint8 buffer with `rows` padded to _ROW_MULTIPLE. The padding rows are uninitialised."""
    return torch.empty(rows + -rows % _ROW_MULTIPLE, columns, dtype=torch.uint8).numpy()


@cache
def _detect_weight_limit() -> int:
    """Return the largest weight magnitude. Without VNNI, pairs of products accumulate in int16 and 127 overflows."""
    total = QuantizedMatmul(torch.ones(64, 64), None, 0, 127)(np.full((_ROW_MULTIPLE, 64), 255, np.uint8))
    return 127 if np.allclose(total, 64 * 255) else 63


class _StaticScaleLinear:
    def __init__(self, linear: nn.Linear, activation_ranges: np.ndarray) -> None:
        # SmoothQuant (Xiao et al., 2023): part of each channel's range is moved from the input into the weights.
        ranges = torch.tensor(activation_ranges).clamp(min=1e-3)
        smoothing = ranges**0.7 / linear.weight.abs().amax(dim=0).clamp(min=1e-5) ** 0.3
        scales = smoothing * (ranges / smoothing).max() / 127
        self.inverse_scales = (1 / scales).numpy()
        self.matmul = QuantizedMatmul(linear.weight * scales, linear.bias, kernels.ZERO_POINT, _detect_weight_limit())

    def __call__(self, values: np.ndarray) -> np.ndarray:
        quantised = _allocate_padded(*values.shape)
        kernels.quantise_by_channel(values, self.inverse_scales, quantised)
        return self.matmul(quantised)[: len(values)]


class _Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear, activation_ranges: np.ndarray) -> None:
        super().__init__()
        self._linear = _StaticScaleLinear(linear, activation_ranges)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self._linear(values.numpy()))


class KernelAttention:
    """Attention over chunks of segments, so that their projections are read while they are still in the cache."""

    def __init__(self, layout: Layout) -> None:
        is_article = layout.contexts < 0
        context_lengths = np.where(is_article, -1, layout.lengths[layout.contexts] - 1)
        self._all_queries = np.stack([layout.lengths, context_lengths, layout.lengths], axis=1)
        # A cross-encoder's pairs are all laid out like articles.
        self._cls_queries = np.stack([layout.lengths, context_lengths, ~is_article | is_article.all()], axis=1)
        boundaries = np.searchsorted(layout.starts, np.arange(0, layout.starts[-1] + 1, _ROWS_IN_CACHE))
        self._chunks = [slice(*ends) for ends in pairwise([*np.unique(boundaries), len(context_lengths)])]

    def __call__(
        self, hidden: np.ndarray, project: _StaticScaleLinear, inverse_scales: np.ndarray, cls_only: bool
    ) -> np.ndarray:
        """Map `hidden` [tokens, hidden] to uint8 [queries, heads * size], with `inverse_scales` [heads, size]."""
        segments, (heads, size) = self._cls_queries if cls_only else self._all_queries, inverse_scales.shape
        kv_cache = kernels.allocate_kv_cache(heads, size, segments[:, 0].max())
        attended = _allocate_padded(segments[:, 2].sum(), heads * size)
        unwritten, threads = attended.reshape(-1, heads, size), torch.get_num_threads()
        with ThreadPoolExecutor(threads) as pool:
            for chunk in self._chunks:
                token_count, _, query_count = segments[chunk].sum(axis=0)
                projected = project(hidden[:token_count]).reshape(token_count, 3, heads, size)
                attend = partial(kernels.attend, projected, segments[chunk], kv_cache, inverse_scales, unwritten)
                list((pool.map if threads > 1 else map)(attend, range(heads)))
                hidden, unwritten = hidden[token_count:], unwritten[query_count:]
        return attended


class _Int8Layer(nn.Module):
    """The int8 equivalent of `Layer`, with the elementwise operations between two multiplications fused."""

    def __init__(self, layer: Layer, ranges: Mapping[str, np.ndarray], prefix: str) -> None:
        super().__init__()
        self._project, self._merge, self._expand = (
            _StaticScaleLinear(getattr(layer, name), ranges[f"{prefix}.{name}"]) for name in _LAYER_INPUTS
        )
        self._contract = QuantizedMatmul(layer.contract.weight, None, 0, _detect_weight_limit())
        self._heads, self._epsilon = layer.heads, layer.output_norm.eps
        bias = layer.contract.bias + kernels.GELU_FLOOR * self._contract.row_sums
        self._attention_terms, self._output_terms = (
            torch.stack([added, norm.weight, norm.bias]).numpy()
            for added, norm in ((torch.zeros_like(bias), layer.attention_norm), (bias, layer.output_norm))
        )

    def forward(self, hidden: torch.Tensor, attend: KernelAttention, cls_indices: torch.Tensor | None) -> torch.Tensor:
        attended = attend(
            hidden.numpy(), self._project, self._merge.inverse_scales.reshape(self._heads, -1), cls_indices is not None
        )
        hidden = hidden if cls_indices is None else hidden[cls_indices]
        out = torch.empty_like(hidden)
        # Chunks are nearly equal, since a short last chunk would cost a whole pass over the weights.
        count = max(1, round(len(hidden) / _ROWS_IN_CACHE))
        size = -(-len(hidden) // (count * _ROW_MULTIPLE)) * _ROW_MULTIPLE
        for start in range(0, len(hidden), size):
            self._transform(*(array[start : start + size] for array in (hidden.numpy(), attended, out.numpy())))
        return out

    def _transform(self, hidden: np.ndarray, attended: np.ndarray, out: np.ndarray) -> None:
        scales = np.ones(len(hidden), np.float32)
        kernels.add_and_norm(hidden, self._merge.matmul(attended), scales, self._attention_terms, self._epsilon, out)
        expanded = self._expand(out)
        quantised = _allocate_padded(*expanded.shape)
        kernels.gelu_and_quantise(expanded, scales, quantised)
        kernels.add_and_norm(out, self._contract(quantised), scales, self._output_terms, self._epsilon, out)


class Int8Engine(ReferenceEngine):
    name = "int8"

    def __init__(self, network: Network, ranges: Mapping[str, np.ndarray]) -> None:
        set_malloc_trim_threshold(128 * 2**20)
        layers = network.requires_grad_(False).get_submodule("layers")
        for index, layer in list(layers.named_children()):
            assert isinstance(layer, Layer)
            layers.add_module(index, _Int8Layer(layer, ranges, f"layers.{index}"))
        if network.config.words:
            neighbours = network.get_submodule(name := "embeddings.neighbours")
            assert isinstance(neighbours, nn.Linear)
            network.set_submodule(name, _Int8Linear(neighbours, ranges[name]))
        super().__init__(network, torch.device("cpu"))
        self.batch_tokens = 4096 if network.config.words else 6144

    def forward(self, batch: Batch, trace: Trace | None = None) -> torch.Tensor:
        return self.network(batch, lambda layout, _: KernelAttention(layout), trace)
