"""Prepared comments with their ids, to and from Arrow batches."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from newsim.engines import Engine
from newsim.scoring.pipeline import score_threads
from newsim.scoring.prepared_comments import (
    PreparedComments,
    concatenate_prepared_comments,
    deserialize_prepared_comments,
    serialize_prepared_comments,
)

_COMMENTS_PER_CHUNK = 4096
_TOKENS_PER_COMMENT = 8

# Comments that are ready for the network, and their comment_ids.
PreparedChunk = tuple[pa.Array, PreparedComments]


def _merge_chunks(chunks: Iterable[PreparedChunk], min_comment_count: int) -> Iterator[PreparedChunk]:
    ids, parts, comment_count = [], [], 0
    for comment_ids, prepared in chunks:
        ids.append(comment_ids)
        parts.append(prepared)
        comment_count += len(comment_ids)
        if comment_count >= min_comment_count:
            yield pa.concat_arrays(ids), concatenate_prepared_comments(parts)
            ids, parts, comment_count = [], [], 0
    if ids:
        yield pa.concat_arrays(ids), concatenate_prepared_comments(parts)


def write_chunks(chunks: Iterable[PreparedChunk]) -> Iterator[pa.RecordBatch]:
    for comment_ids, prepared in _merge_chunks(chunks, _COMMENTS_PER_CHUNK):
        id_lists = pa.ListArray.from_arrays([0, len(comment_ids)], comment_ids)
        yield pa.record_batch({"comment_ids": id_lists, "prepared": [serialize_prepared_comments(prepared)]})


def read_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[PreparedChunk]:
    for batch in batches:
        for comment_ids, content in zip(batch["comment_ids"], batch["prepared"], strict=True):
            yield comment_ids.values, deserialize_prepared_comments(content.as_py())


def score_chunks(engine: Engine, kinds: Sequence[str], chunks: Iterable[PreparedChunk]) -> Iterator[pa.RecordBatch]:
    comments_per_call = max(_COMMENTS_PER_CHUNK, engine.batch_tokens // _TOKENS_PER_COMMENT)
    for comment_ids, prepared in _merge_chunks(chunks, comments_per_call):
        scores = score_threads(engine, kinds, prepared)
        device, name = (pa.repeat(value, len(comment_ids)) for value in (engine.device, engine.name))
        yield pa.record_batch({"comment_id": comment_ids, **vars(scores), "device": device, "engine": name})
