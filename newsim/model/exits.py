"""An early-exit head between two layers, at which confidently relevant comments stop.

Only stored students of model formats 2 to 4 have exits. Training adds none.
"""

import torch
from torch import nn
from torch.nn import functional

from newsim.model.packing import Batch
from newsim.schema.network_input import OVERLAP_FEATURES, NetworkConfig

_WIDTH = 64


class Exit(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.meaning = nn.Linear(config.hidden_size, 2 * _WIDTH)
        self.decision = nn.Linear(config.hidden_size, _WIDTH)
        self.compare = nn.Linear(2 * _WIDTH + OVERLAP_FEATURES + 2, _WIDTH)
        self.head = nn.Linear(_WIDTH, len(config.kinds))

    def forward(self, hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Map [tokens, hidden] to logits [pairs, kinds]."""
        layout, comments = batch.layout, batch.pair_segments
        meaning, wording = self.meaning(batch.compute_segment_means(hidden).float()).chunk(2, dim=1)
        features = [
            meaning[comments] * meaning[batch.copy_to_device(layout.contexts[layout.pair_segments])],
            wording[comments],
            batch.overlaps,
            batch.copy_to_device(layout.lengths[layout.pair_segments, None]).float().log() - 2.5,
            (batch.article_topics * batch.comment_topics).sqrt().sum(dim=1, keepdim=True),
        ]
        mixed = self.compare(torch.cat(features, dim=1)) + self.decision(hidden[batch.cls_indices].float())
        return self.head(functional.gelu(mixed))
