"""The text stage's result, as flat arrays that are concatenated and serialised with no Python for each comment."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from safetensors.numpy import load, save

from newsim.model.flat_threads import FlatThreads, concatenate_flat_threads

# The index of a comment that does not go to the network.
EMPTY_INDEX = -1


@dataclass(frozen=True)
class PreparedComments:
    """A comment's log-odds are its slope times the network's log-odds, plus its intercept."""

    network_input: FlatThreads  # in words, if the model has a word table
    pair_indices: np.ndarray  # [comments]: the pair in `network_input`, which duplicates share, or EMPTY_INDEX
    slopes: np.ndarray  # [comments]
    intercepts: np.ndarray  # [comments]: -inf for a comment that is empty after cleaning
    inferred: np.ndarray  # [comments]
    advert_slopes: np.ndarray  # [comments]
    advert_intercepts: np.ndarray  # [comments]


_COMMENT_FIELDS = [field.name for field in fields(PreparedComments)[1:]]


def concatenate_prepared_comments(chunks: Sequence[PreparedComments]) -> PreparedComments:
    pair_starts = np.cumsum([0, *(chunk.network_input.pair_count for chunk in chunks)])
    pair_indices = [
        np.where(chunk.pair_indices == EMPTY_INDEX, EMPTY_INDEX, chunk.pair_indices + pair_start)
        for chunk, pair_start in zip(chunks, pair_starts, strict=False)
    ]
    return PreparedComments(
        concatenate_flat_threads([chunk.network_input for chunk in chunks]),
        np.concatenate([np.zeros(0, np.int64), *pair_indices]),
        np.concatenate([np.zeros(0), *(chunk.slopes for chunk in chunks)]),
        np.concatenate([np.zeros(0), *(chunk.intercepts for chunk in chunks)]),
        np.concatenate([np.zeros(0, bool), *(chunk.inferred for chunk in chunks)]),
        np.concatenate([np.zeros(0), *(chunk.advert_slopes for chunk in chunks)]),
        np.concatenate([np.zeros(0), *(chunk.advert_intercepts for chunk in chunks)]),
    )


def serialize_prepared_comments(prepared: PreparedComments) -> bytes:
    arrays = {field.name: getattr(prepared.network_input, field.name) for field in fields(FlatThreads)}
    return save(arrays | {name: getattr(prepared, name) for name in _COMMENT_FIELDS})


def deserialize_prepared_comments(content: bytes) -> PreparedComments:
    arrays = load(content)
    network_input = FlatThreads(*(arrays[field.name] for field in fields(FlatThreads)))
    return PreparedComments(network_input, *(arrays[name] for name in _COMMENT_FIELDS))
