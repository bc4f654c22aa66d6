"""Two passes on the executors that turn nested or damaged JSON into flat JSON Lines.

The first collects the keys at each path, from which the driver plans. The second extracts the records.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from newsim.errors import InputError
from newsim.schema import reject_reasons
from newsim.schema.columns import LABELS, NO_PARENT_VALUES
from newsim.spark.sources.arrow_batches import iterate_rows, write_batches
from newsim.spark.sources.frames import FILE, OFFSET, PARENT_ROW, READ_ERROR, ROW, SourceSpec
from newsim.spark.sources.json_layout import ExtractionPlan, plan_extraction
from newsim.spark.sources.json_objects import (
    ITEM_FIELD,
    JsonObject,
    ListPath,
    extend_path,
    find_embedded_objects,
    parse_documents,
    walk_objects,
)
from newsim.spark.sources.listing import LINE, build_encoding_error, decode_file_name
from newsim.spark.storage.models import distribute_code

# Keys beyond this number are data, such as titles, and no longer column names.
_MAX_KEY_COUNT = 10_000
_ID_PATTERN = re.compile(r"[\w\-]+", re.ASCII)
_OUTPUT_SCHEMA = pa.schema(
    {LINE: pa.string(), READ_ERROR: pa.string(), FILE: pa.string()}
    | dict.fromkeys((OFFSET, ROW, PARENT_ROW), pa.int64())
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


@dataclass(frozen=True)
class _Chunk:
    """One line or one whole file. `documents` is None if `text` is not valid JSON."""

    file: str
    offset: int
    text: str
    has_invalid_bytes: bool
    documents: list[Any] | None


def _parse_chunks(batches: Iterable[pa.RecordBatch], spec: SourceSpec, is_whole_file: bool) -> Iterator[_Chunk]:
    encoding = str(spec.settings.encoding)
    for content, file, offset in iterate_rows(batches):
        try:
            text, has_invalid_bytes = content.decode(encoding), False
        except UnicodeDecodeError:
            text, has_invalid_bytes = content.decode(encoding, "replace"), True
        try:
            documents = parse_documents(text)
        except json.JSONDecodeError as error:
            if is_whole_file:
                raise InputError(
                    f"{decode_file_name(file)} is not valid JSON at line {error.lineno:,}, column {error.colno:,}, "
                    "or is truncated; export it again"
                ) from None
            documents = None
        yield _Chunk(file, offset, text, has_invalid_bytes, documents)


def _read_choice(annotation: Any) -> list[Any]:
    """Return the first choice of a Label Studio `annotation`, or an empty list if it has none or was cancelled."""
    if isinstance(annotation, dict) and annotation.get("was_cancelled"):
        return []
    choices = (inner.lists.get("value.choices") for inner in walk_objects([annotation]))
    return list(next(filter(None, choices), [])[:1])


def _walk_chunk(chunk: _Chunk, spec: SourceSpec) -> Iterator[JsonObject]:
    for item in walk_objects(chunk.documents or [], spec.settings.header):
        if spec.record == LABELS and "annotations" in item.lists:
            # Label Studio's export holds a label in each annotation's choices, and its own created_at.
            item.fields.pop("created_at", None)
            labels = [label for annotation in item.lists.pop("annotations") for label in _read_choice(annotation)]
            for label in labels or [item.fields.get("label")]:
                yield replace(item, fields=item.fields | {"label": label})
        else:
            yield item


def collect_keys(batches: Iterable[pa.RecordBatch], spec: SourceSpec, is_whole_file: bool) -> Iterator[pa.RecordBatch]:
    """Yield one partition's summary. An error is part of it, because Spark would log and retry an exception."""
    layout: dict[ListPath, dict[str, Any]] = {}
    summary: dict[str, Any] = {"error": None, "has_damaged_line": False, "has_invalid_bytes": False}
    try:
        for chunk in _parse_chunks(batches, spec, is_whole_file):
            summary["has_damaged_line"] |= chunk.documents is None
            summary["has_invalid_bytes"] |= chunk.has_invalid_bytes
            for item in _walk_chunk(chunk, spec):
                keys = layout.setdefault(item.path, {})
                # A list of ids, such as those of a comment's replies, holds no text.
                if not (
                    item.path and ITEM_FIELD in item.fields and _ID_PATTERN.fullmatch(str(item.fields[ITEM_FIELD]))
                ):
                    keys.update(item.fields)
                for name in item.lists:
                    layout.setdefault(extend_path(item.path, name), {})
                if len(keys) + len(layout) > _MAX_KEY_COUNT:
                    raise InputError(
                        f"{decode_file_name(chunk.file)} has over {_MAX_KEY_COUNT:,} distinct keys; "
                        "export it as a list of records"
                    )
    except InputError as error:
        summary["error"], layout = str(error), {}
    summary["layout"] = [(path, list(keys)) for path, keys in layout.items()]
    yield pa.RecordBatch.from_pydict({"summary": [json.dumps(summary)]})


def _build_record(item: JsonObject, plan: ExtractionPlan) -> dict[str, Any]:
    fields, renames = item.fields, plan.renames[item.path]
    record = {name: fields[key] for key, name in renames.items() if key in fields}
    for key in item.lists.keys() & renames.keys() - fields.keys():
        # A body may be a list of blocks, each with its text.
        blocks = (block.fields for block in walk_objects(item.lists[key]))
        record[renames[key]] = "\n".join(str(block.get("text") or block.get("content") or "") for block in blocks)
    for name, holder_path, key in plan.inherited.get(item.path, ()):
        holder = item.parent
        while holder and holder.path != holder_path:
            holder = holder.parent
        if holder and record.get(name) in (None, ""):
            record[name] = holder.fields.get(key)
    if plan.parent_name and record.get(plan.parent_name) in (None, "", *NO_PARENT_VALUES):
        parent = item.parent
        parent_ids = [parent.fields.get(key) for key in plan.id_keys.get(parent.path, ())] if parent else []
        record[plan.parent_name] = next(filter(None, parent_ids), None)
    return record


def _classify_damaged_line(chunk: _Chunk, plan: ExtractionPlan) -> str:
    """Reject a line that can be one record at most, and refuse the input for any other."""
    root_keys = {key.partition(".")[0] for key in plan.renames.get((), ())}
    is_fragment = not chunk.text.lstrip("\ufeff \t").startswith("{") and any(
        f'"{key}"' in chunk.text for key in root_keys
    )
    holds_record = any(len(root_keys & node.keys()) > 1 for node in find_embedded_objects(chunk.text))
    if list(plan.renames) != [()] or is_fragment or holds_record or "\0\0" in chunk.text:
        return reject_reasons.MERGED_RECORDS
    return reject_reasons.BAD_ENCODING if chunk.has_invalid_bytes else reject_reasons.MALFORMED


def extract_rows(
    batches: Iterable[pa.RecordBatch], plan: ExtractionPlan, spec: SourceSpec, is_whole_file: bool
) -> Iterator[tuple[Any, ...]]:
    rows = count()
    outer_lists = {path[0] for path in plan.renames if path}
    for chunk in _parse_chunks(batches, spec, is_whole_file):
        if chunk.documents is None:
            yield None, _classify_damaged_line(chunk, plan), chunk.file, chunk.offset, next(rows), None
        for item in _walk_chunk(chunk, spec):
            if item.path in plan.renames:
                item.row, line = next(rows), _ENCODER.encode(_build_record(item, plan))
                error = reject_reasons.BAD_ENCODING if chunk.has_invalid_bytes and "\ufffd" in line else None
                # Half of a surrogate pair, left by a truncated emoji, has no UTF-8 form.
                yield (
                    line.encode("utf-8", "replace"),
                    error,
                    chunk.file,
                    chunk.offset,
                    item.row,
                    item.parent and item.parent.row,
                )
            elif not item.path and not plan.is_root_article and outer_lists.isdisjoint(item.lists):
                # A response without its list, such as an API's error message.
                yield None, reject_reasons.MALFORMED, chunk.file, chunk.offset, next(rows), None


def plan_from_summaries(
    encoded_summaries: Iterable[str], spec: SourceSpec, source_name: str, partition_keys: tuple[str, ...]
) -> ExtractionPlan:
    """Merge the results of `collect_keys`, and plan the extraction or raise the first error."""
    summaries = list(map(json.loads, encoded_summaries))
    layout: dict[ListPath, list[str]] = {}
    for summary in summaries:
        if summary["error"]:
            raise InputError(summary["error"])
        for path, keys in summary["layout"]:
            layout[tuple(path)] = list(dict.fromkeys([*layout.get(tuple(path), []), *keys]))
    plan = plan_extraction(layout, spec, source_name, partition_keys)
    if not plan.renames and any(summary["has_damaged_line"] for summary in summaries):
        if any(summary["has_invalid_bytes"] for summary in summaries):
            raise build_encoding_error(source_name, spec)
        raise InputError(f"{source_name} is not valid JSON, or is truncated; export it again")
    return plan


def extract_records(
    chunks: DataFrame, spec: SourceSpec, source_name: str, partition_keys: tuple[str, ...], is_whole_file: bool
) -> tuple[DataFrame, ExtractionPlan]:
    """Return a flat JSON object per record of `chunks`, whose LINE column holds a line or a whole file."""
    distribute_code(chunks.sparkSession.sparkContext)
    chunks = chunks.select(F.col(LINE).cast("binary"), FILE, OFFSET)
    summaries = chunks.mapInArrow(partial(collect_keys, spec=spec, is_whole_file=is_whole_file), "summary string")
    plan = plan_from_summaries([row.summary for row in summaries.collect()], spec, source_name, partition_keys)

    def extract_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows = islice(extract_rows(batches, plan, spec, is_whole_file), spec.sample_size)
        return write_batches(rows, _OUTPUT_SCHEMA)

    return chunks.mapInArrow(extract_batches, from_arrow_schema(_OUTPUT_SCHEMA)), plan
