"""Network inputs and configuration. Imports neither torch nor jieba, so that both stages can import it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

MATCH_LEVELS = 4
OVERLAP_FEATURES = 6

Architecture = Literal["article_once", "cross_encoder", "abcnn", "decomposable_attention", "siagru"]
ArticlePart = Literal["title", "body", "keywords"]


@dataclass(frozen=True)
class InputSpec:
    """The article parts that the network reads, and the token limits."""

    article_parts: tuple[ArticlePart, ...]
    max_article_tokens: int
    max_comment_tokens: int


@dataclass(frozen=True)
class NetworkConfig:
    architecture: Architecture
    kinds: tuple[str, ...]
    topics: int  # 0 when the head does not read topics
    compares: bool  # whether it also reads word overlaps and the product of the topics
    vocabulary_size: int
    hidden_size: int
    layers: int
    heads: int
    feed_forward_size: int
    max_positions: int
    layer_norm_eps: float
    cls_token: int
    sep_token: int
    reads_wording: bool = False  # whether the head also reads the mean of the comment's tokens
    pruned_widths: tuple[tuple[int, int], ...] = ()  # each layer's heads and feed-forward size, if not the above
    exits: tuple[int, ...] = ()  # the indices of the layers that an early-exit head precedes
    exit_confidence: float = 1.0  # the probability of relevance at which an exit stops a comment
    words: int = 0  # the number of token n-grams that are merged into one word token

    @property
    def widths(self) -> tuple[tuple[int, int], ...]:
        return self.pruned_widths or ((self.heads, self.feed_forward_size),) * self.layers

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.heads

    @property
    def is_bert(self) -> bool:
        return self.architecture in ("article_once", "cross_encoder")


def compute_start_indices(lengths: np.ndarray) -> np.ndarray:
    """Return where each of consecutive ranges with these `lengths` starts."""
    return np.cumsum(lengths, dtype=np.int64) - lengths


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate arange(start, start + length) for all `starts` and `lengths`."""
    offsets = np.repeat(starts - compute_start_indices(lengths), lengths)
    return offsets + np.arange(len(offsets))


@dataclass(frozen=True)
class EncodedComments:
    """Comments as flat arrays, with their tokens concatenated."""

    lengths: np.ndarray  # [comments]
    tokens: np.ndarray  # [tokens]
    matches: np.ndarray  # [tokens]: the longest n-gram (up to 3) around each token that also occurs in the article
    topics: np.ndarray  # [comments, topics]
    overlaps: np.ndarray  # [comments, OVERLAP_FEATURES]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, selection: slice | np.ndarray) -> "EncodedComments":
        """Select comments by a slice, an index array or a mask."""
        lengths = self.lengths[selection]
        rows = expand_ranges(compute_start_indices(self.lengths)[selection], lengths)
        return EncodedComments(
            lengths, self.tokens[rows], self.matches[rows], self.topics[selection], self.overlaps[selection]
        )


@dataclass(frozen=True)
class EncodedThread:
    """An article and comments to score against it."""

    tokens: np.ndarray  # [tokens] of S1
    topics: np.ndarray  # [topics]
    comments: EncodedComments
