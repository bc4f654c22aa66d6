"""The pair model: BERT over packed segments, then softmax(W[T1, T2, C] + b)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from newsim.model.attention import Attention, AttentionFactory, create_attention
from newsim.model.exits import Exit
from newsim.model.packing import Batch, create_batch
from newsim.model.word_table import MAX_WORD_TOKENS, WordTable
from newsim.schema.network_input import MATCH_LEVELS, OVERLAP_FEATURES, NetworkConfig
from newsim.schema.verdicts import RELEVANT_KINDS

DROPOUT = 0.1


def compute_relevance_log_odds(logits: torch.Tensor, kinds: Sequence[str]) -> torch.Tensor:
    """Map `logits` [pairs, kinds] to the log-odds [pairs] of the relevant kinds against the others."""
    # Indexing with a list would copy it to the device and synchronise.
    columns = list(zip(kinds, logits.unbind(dim=1), strict=True))
    relevant = torch.stack([column for kind, column in columns if kind in RELEVANT_KINDS])
    others = torch.stack([column for kind, column in columns if kind not in RELEVANT_KINDS])
    return relevant.logsumexp(dim=0) - others.logsumexp(dim=0)


class Words(nn.Module):
    """Stores a student's word table with its weights."""

    spellings: torch.Tensor  # [words, MAX_WORD_TOKENS]

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self._first_id = config.vocabulary_size
        self.register_buffer("spellings", torch.empty(config.words, MAX_WORD_TOKENS, dtype=torch.int32))

    @cached_property
    def table(self) -> WordTable:
        return WordTable(self.spellings.cpu().numpy(), self._first_id)


class Embeddings(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocabulary_size + config.words, config.hidden_size)
        self.types = nn.Embedding(2, config.hidden_size)
        self.positions = nn.Embedding(config.max_positions, config.hidden_size)
        self.matches = nn.Embedding(MATCH_LEVELS ** (2 if config.words else 1), config.hidden_size, padding_idx=0)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        nn.init.zeros_(self.matches.weight)
        self.neighbours = nn.Linear(3 * config.hidden_size, config.hidden_size) if config.words else None

    def look_up(self, batch: Batch) -> torch.Tensor:
        summed = self.tokens(batch.tokens).add_(self.types(batch.types))
        return summed.add_(self.positions(batch.positions)).add_(self.matches(batch.matches))

    def forward(self, batch: Batch) -> torch.Tensor:
        """[tokens, hidden]"""
        summed = self.look_up(batch)
        if self.neighbours:
            summed = summed + self.neighbours(batch.gather_windows(summed))
        return functional.dropout(self.norm(summed), DROPOUT, self.training)


class Layer(nn.Module):
    def __init__(self, config: NetworkConfig, heads: int, feed_forward_size: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(config.hidden_size, 3 * heads * config.head_size)
        self.merge = nn.Linear(heads * config.head_size, config.hidden_size)
        self.attention_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.expand = nn.Linear(config.hidden_size, feed_forward_size)
        self.contract = nn.Linear(feed_forward_size, config.hidden_size)
        self.output_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, hidden: torch.Tensor, attend: Attention, rows: torch.Tensor | None = None) -> torch.Tensor:
        """Map [tokens, hidden] to [tokens, hidden], or to only the given `rows` of it."""
        attended = attend(self.project(hidden).unflatten(1, (3, self.heads, -1))).flatten(1)
        if rows is not None:
            hidden, attended = hidden[rows], attended[rows]
        hidden = self.attention_norm(hidden + functional.dropout(self.merge(attended), DROPOUT, self.training))
        update = self.contract(functional.gelu(self.expand(hidden)))
        return self.output_norm(hidden + functional.dropout(update, DROPOUT, self.training))


class Network(nn.Module):
    """Takes a Batch and returns the logits of the kinds: [pairs, kinds]."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config


@dataclass
class Trace:
    """The intermediate results that distillation reads."""

    states: list[torch.Tensor] = field(default_factory=list)  # each layer's output; the last has only the [CLS] rows


class PairNetwork(Network):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        if config.words:
            self.words = Words(config)
        self.embeddings = Embeddings(config)
        self.layers = nn.ModuleList(Layer(config, *widths) for widths in config.widths)
        self.pooler = nn.Linear(config.hidden_size, config.hidden_size)
        self.head = nn.Linear(config.hidden_size, len(config.kinds))
        # The parts of W that read everything but C. They start at zero and learn at a higher rate.
        evidence = 2 * config.topics + (config.topics + OVERLAP_FEATURES if config.compares else 0)
        self.evidence = nn.Parameter(torch.zeros(evidence, len(config.kinds)))
        if config.reads_wording:
            self.wording = nn.Parameter(torch.zeros(config.hidden_size, len(config.kinds)))
        self.exits = nn.ModuleDict({str(depth): Exit(config) for depth in config.exits})

    def merge_tokens_into_words(self, batch: Batch) -> tuple[Batch, torch.Tensor]:
        """Return the batch that the layers read, and the row in `batch` at which each of its tokens starts."""
        if not self.config.words or batch.unmerged is None:
            return batch, torch.arange(len(batch.tokens), device=batch.tokens.device)
        merged, start_indices = self.words.table.merge_tokens(batch.unmerged)
        return create_batch(merged, batch.tokens.device), batch.copy_to_device(start_indices)

    def forward(
        self, batch: Batch, attention: AttentionFactory = create_attention, trace: Trace | None = None
    ) -> torch.Tensor:
        config, device = self.config, batch.tokens.device
        batch, _ = self.merge_tokens_into_words(batch)
        pending = torch.arange(len(batch.cls_indices), device=device)
        logits = torch.empty(len(pending), len(config.kinds), device=device)
        hidden, attend = self.embeddings(batch), None
        for depth, layer in enumerate(self.layers):
            if depth in config.exits:
                exit_logits, is_pending = self._evaluate_exit(depth, hidden, batch)
                logits.index_copy_(0, pending, exit_logits)
                # The only synchronisation with a GPU: the shapes of the later layers depend on this result.
                if not len(remaining := np.flatnonzero(is_pending.cpu().numpy())):
                    return logits
                batch, rows = batch.select_pairs(remaining)
                hidden, attend = hidden.index_select(0, rows), None
                pending = pending[batch.copy_to_device(remaining)]
            attend = attend or attention(batch.layout, device)
            previous_hidden, hidden = (
                hidden,
                layer(hidden, attend, batch.cls_indices if depth == config.layers - 1 else None),
            )
            if trace:
                trace.states.append(hidden)
        with torch.autocast(device.type, enabled=False):
            return logits.index_copy(0, pending, self._compute_head_logits(hidden.float(), previous_hidden, batch))

    def _evaluate_exit(self, depth: int, hidden: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits of the exit at `depth`, and a mask of the comments that are below its confidence."""
        with torch.autocast(hidden.device.type, enabled=False):
            logits = self.exits[str(depth)](hidden, batch)
        return logits, compute_relevance_log_odds(logits, self.config.kinds).sigmoid() < self.config.exit_confidence

    def _compute_head_logits(
        self, cls_states: torch.Tensor, previous_hidden: torch.Tensor, batch: Batch
    ) -> torch.Tensor:
        """Compute logits from the last layer's [CLS] rows and all rows of the layer before it."""
        pooled = functional.dropout(torch.tanh(self.pooler(cls_states)), DROPOUT, self.training)
        logits = self.head(pooled) + self._build_head_features(batch) @ self.evidence
        if self.config.reads_wording:
            means = batch.compute_segment_means(previous_hidden)[batch.pair_segments].float()
            logits = logits + functional.dropout(means, DROPOUT, self.training) @ self.wording
        return logits

    def _build_head_features(self, batch: Batch) -> torch.Tensor:
        first, second = batch.article_topics[:, : self.config.topics], batch.comment_topics[:, : self.config.topics]
        # A linear head cannot compare T1 with T2 unless it is given their product.
        comparisons = [(first * second).sqrt(), batch.overlaps] if self.config.compares else []
        return torch.cat([first, second, *comparisons], dim=1)
