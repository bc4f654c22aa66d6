"""The fastest ordinary way to run the paper's cross-encoder on a GPU: sorted by length, fp16, fused attention."""

import time
from collections.abc import Sequence
from itertools import product

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import BertConfig, BertForSequenceClassification

from benchmarks.pairs import Pair, build_padded_batches, sort_by_length

_BATCH_SIZES = (256, 1024)
_BACKENDS = (SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION)


class GpuBaseline:
    """Keeps the fastest batch size and attention backend. Its weights are random, so it needs no download."""

    def __init__(self, pairs: Sequence[Pair], vocabulary_size: int) -> None:
        with torch.device("cuda"):
            config = BertConfig(vocab_size=vocabulary_size, attn_implementation="sdpa")
            self._model = BertForSequenceClassification(config).half().eval()
        self._batches = {
            size: [[torch.from_numpy(part).pin_memory() for part in batch] for batch in batches]
            for size in _BATCH_SIZES
            for batches in [build_padded_batches(sort_by_length(pairs), size)]
        }
        seconds = {}
        for self.setting in product(_BATCH_SIZES, _BACKENDS):
            self.measure_seconds()  # builds cuDNN's plans
            seconds[self.setting] = self.measure_seconds()
        self.setting = min(seconds, key=seconds.get)

    @torch.inference_mode()
    def measure_seconds(self) -> float:
        size, backend = self.setting
        started = time.perf_counter()
        with sdpa_kernel([backend, SDPBackend.MATH]):
            batches = ([part.cuda(non_blocking=True) for part in batch] for batch in self._batches[size])
            torch.cat([self._model(*batch).logits for batch in batches]).cpu()
        return time.perf_counter() - started
