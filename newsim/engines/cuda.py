"""The GPU engine in plain torch, for a machine on which Triton cannot run its kernels."""

import torch

from newsim.engines.reference import ReferenceEngine
from newsim.model.attention import BlockAttention
from newsim.model.network import Network, Trace
from newsim.model.packing import Batch


class CudaEngine(ReferenceEngine):
    name = "fp16"

    def __init__(self, network: Network, device: torch.device) -> None:
        for module in network.get_submodule("layers").modules():
            if isinstance(module, torch.nn.Linear):
                module.half()
        super().__init__(network, device)
        self.batch_tokens = 65_536

    def forward(self, batch: Batch, trace: Trace | None = None) -> torch.Tensor:
        with torch.autocast(batch.tokens.device.type, torch.float16):
            return self.network(batch, BlockAttention, trace)
