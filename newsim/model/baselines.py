"""The three networks that the paper compares itself with, on character embeddings learnt from scratch."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from newsim.model.network import Network, Trace
from newsim.model.packing import Batch
from newsim.schema.network_input import NetworkConfig

WIDTH = 128
_DROPOUT = 0.2


class PaddedSequence(NamedTuple):
    values: torch.Tensor  # [pairs, tokens, WIDTH], zero where padded
    mask: torch.Tensor  # [pairs, tokens, 1]

    def compute_mean(self) -> torch.Tensor:
        return (self.values * self.mask).sum(dim=1) / self.mask.sum(dim=1)

    def with_values(self, values: torch.Tensor) -> "PaddedSequence":
        return PaddedSequence(values * self.mask, self.mask)


def _create_mlp(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())


class Baseline(Network, ABC):
    def __init__(self, config: NetworkConfig, compared_size: int) -> None:
        super().__init__(config)
        self.characters = nn.Embedding(config.vocabulary_size, WIDTH)
        self.head = nn.Sequential(_create_mlp(compared_size), nn.Linear(WIDTH, len(config.kinds)))

    @abstractmethod
    def compare(self, article: PaddedSequence, comment: PaddedSequence) -> torch.Tensor:
        """Return comparison features [pairs, compared_size]."""

    def forward(self, batch: Batch, trace: Trace | None = None) -> torch.Tensor:
        layout = batch.layout
        segments = batch.tokens.split(layout.lengths.tolist())
        pairs = [(segments[context], segments[own]) for own, context in enumerate(layout.contexts) if context >= 0]
        articles, comments = zip(*pairs, strict=True)
        return self.head(self.compare(self._embed(articles), self._embed(comments))).float()

    def _embed(self, texts: tuple[torch.Tensor, ...]) -> PaddedSequence:
        tokens = nn.utils.rnn.pad_sequence(list(texts), batch_first=True, padding_value=-1)
        mask = (tokens >= 0)[:, :, None]
        return PaddedSequence(self.characters(tokens.clamp(min=0)) * mask, mask)


class SiaGru(Baseline):
    """Mueller and Thyagarajan, 2016: one recurrent encoder for both texts, and exp(-|difference|)."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config, 2 * WIDTH)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True, bidirectional=True)

    def compare(self, article: PaddedSequence, comment: PaddedSequence) -> torch.Tensor:
        return torch.exp(-(self._encode(article) - self._encode(comment)).abs())

    def _encode(self, text: PaddedSequence) -> torch.Tensor:
        lengths = text.mask.sum(dim=(1, 2)).cpu()
        packed = nn.utils.rnn.pack_padded_sequence(text.values, lengths, batch_first=True, enforce_sorted=False)
        states, _ = nn.utils.rnn.pad_packed_sequence(self.gru(packed)[0], batch_first=True, padding_value=-1.0)
        return states.amax(dim=1)


class DecomposableAttention(Baseline):
    """Parikh et al., 2016: attend, compare, aggregate."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config, 2 * WIDTH)
        self.attend = _create_mlp(WIDTH)
        self.contrast = _create_mlp(2 * WIDTH)

    def compare(self, article: PaddedSequence, comment: PaddedSequence) -> torch.Tensor:
        affinity = self.attend(article.values) @ self.attend(comment.values).transpose(1, 2)
        sides = [(article, comment, affinity), (comment, article, affinity.transpose(1, 2))]
        return torch.cat([self._aggregate(*side) for side in sides], dim=1)

    def _aggregate(self, own: PaddedSequence, other: PaddedSequence, affinity: torch.Tensor) -> torch.Tensor:
        aligned = affinity.masked_fill(~other.mask.transpose(1, 2), -torch.inf).softmax(dim=2) @ other.values
        return own.with_values(self.contrast(torch.cat([own.values, aligned], dim=2))).compute_mean()


class Abcnn(Baseline):
    """Yin et al., 2016, in its ABCNN-2 form: convolutions, with pooling weighted by mutual attention."""

    _BLOCKS = 2

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config, 2 * WIDTH * (self._BLOCKS + 1))
        self.convolutions = nn.ModuleList(nn.Conv1d(WIDTH, WIDTH, 3, padding=1) for _ in range(self._BLOCKS))

    def compare(self, article: PaddedSequence, comment: PaddedSequence) -> torch.Tensor:
        levels = [(article.compute_mean(), comment.compute_mean())]
        for convolution in self.convolutions:
            article, comment = (t.with_values(convolution(t.values.mT).mT.tanh()) for t in (article, comment))
            distance = torch.cdist(article.values.float(), comment.values.float())
            attention = article.mask * comment.mask.mT / (1 + distance)
            article, comment = self._pool(article, attention.sum(dim=2)), self._pool(comment, attention.sum(dim=1))
            levels.append((article.compute_mean(), comment.compute_mean()))
        return torch.cat([part for first, second in levels for part in (first * second, (first - second).abs())], 1)

    @staticmethod
    def _pool(text: PaddedSequence, weights: torch.Tensor) -> PaddedSequence:
        return text.with_values(functional.avg_pool1d((text.values * weights[:, :, None]).mT, 3, 1, 1).mT)
