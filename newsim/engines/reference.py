"""The plain torch forward pass in float32. The fast engines extend it and are tested against it."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from newsim.model.flat_threads import FlatThreads, flatten_threads
from newsim.model.network import Network, PairNetwork, Trace
from newsim.model.packing import Batch, create_batch
from newsim.schema.network_input import EncodedThread

logger = logging.getLogger(__name__)


class ReferenceEngine:
    name = "reference"

    def __init__(self, network: Network, device: torch.device) -> None:
        self.word_table = network.words.table if isinstance(network, PairNetwork) and network.config.words else None
        self.network = network.to(device).eval()
        self.device = str(device)
        # On a CPU, attention is quadratic in the tokens that a thread has in one batch.
        self.batch_tokens = 16_384 if device.type == "cuda" else 384

    def compute_logits(self, threads: Sequence[EncodedThread]) -> np.ndarray:
        flat = flatten_threads(threads, self.network.config)
        return self.compute_flat_logits(self.word_table.merge_tokens(flat)[0] if self.word_table else flat)

    @torch.inference_mode()
    def compute_flat_logits(self, threads: FlatThreads) -> np.ndarray:
        device, start = torch.device(self.device), 0
        logits = torch.empty(threads.pair_count, len(self.network.config.kinds), device=device)
        while start < threads.pair_count:
            end = threads.find_batch_end(start, self.batch_tokens)
            part = threads.slice_pairs(start, end)
            try:
                logits[start:end] = self.forward(create_batch(part, device))
                start = end
            except torch.OutOfMemoryError:
                if part.pair_count == 1:
                    raise
                self.batch_tokens = min(self.batch_tokens, len(part.tokens)) // 2
                logger.warning(f"{self.device} is out of memory; continuing with batch_tokens={self.batch_tokens}")
        return logits.cpu().numpy()

    def forward(self, batch: Batch, trace: Trace | None = None) -> torch.Tensor:
        return self.network(batch, trace=trace)
