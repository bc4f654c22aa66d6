"""Reads the change feed without Spark, including the commits that no run has recorded in `flag_changes` yet."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import dataset, fs

from newsim.analysis.warehouse import Warehouse
from newsim.artifact.remote import open_filesystem
from newsim.errors import InputError
from newsim.schema import tables
from newsim.schema.change_feed import CURSOR_PATTERN, RelevanceLog, build_changes_query

COLUMNS = list(tables.COLUMNS[tables.FLAG_CHANGES])
_PAGE_SIZE = 50_000
_STATE_SCHEMA = pa.schema({"comment_id": pa.string(), "verdict": pa.string(), "safe_to_hide": pa.bool_()})
_SPARK_FUNCTIONS = """
CREATE TEMPORARY MACRO sha2(value, bit_count) AS sha256(value);
CREATE TEMPORARY MACRO timestamp_millis(milliseconds) AS to_timestamp(milliseconds / 1000)"""


def _open_log(file_system: fs.FileSystem) -> RelevanceLog:
    def has_file(path: str) -> bool:
        try:
            return bool(file_system.get_file_info(path).is_file)
        except FileNotFoundError:
            return False

    def read_file(path: str) -> bytes:
        with file_system.open_input_stream(path) as stream:
            return bytes(stream.read())

    return RelevanceLog(has_file, read_file)


def _build_feed_query(warehouse: Warehouse) -> str:
    """Register the relations of the whole feed, and return its SQL."""
    connection, file_system = warehouse.connection, open_filesystem(warehouse.location)
    log = _open_log(file_system)
    # Offset, feed, table: a concurrent run writes them in the opposite order, so none is ahead of the next.
    offset, stored_query = log.read_offset(), f"SELECT * FROM {tables.FLAG_CHANGES}"
    warehouse.register_table(tables.FLAG_CHANGES)
    if (pending := log.list_batches(offset)) is None:
        ((last_cursor,),) = warehouse.execute_query(f"SELECT max(cursor) FROM {tables.FLAG_CHANGES}").rows
        warehouse.register_table(tables.RELEVANCE)
        pending = log.plan_reconciliation(warehouse.delta_tables[tables.RELEVANCE].version(), last_cursor)
    if not pending.batches:
        return stored_query
    query, files = build_changes_query(pending.batches)
    for name, paths in files.items():
        connection.register(name, dataset.dataset(paths, _STATE_SCHEMA, "parquet", file_system))
    connection.execute(_SPARK_FUNCTIONS)
    relations = {name: name for name in files} | {"changes": tables.FLAG_CHANGES, "comments": tables.RELEVANCE}
    return f"{stored_query} UNION ALL BY NAME ({query.format(**relations)})"


def read_changes(output_directory: str, timezone: str, after: str | None) -> Iterator[list[tuple[Any, ...]]]:
    """Return pages of the changes that follow the cursor `after`, in order. Raise InputError if the feed lacks it."""
    if after is not None and not re.fullmatch(CURSOR_PATTERN, after):
        raise InputError("--after is not a cursor; give the `cursor` of the last change that was applied")
    warehouse = Warehouse(output_directory, timezone, only_comments=True)
    result = warehouse.connection.execute(
        f"SELECT {', '.join(COLUMNS)} FROM ({_build_feed_query(warehouse)}) WHERE cursor >= ? ORDER BY cursor",
        [after or ""],
    )
    if after and (result.fetchone() or [None])[0] != after:
        raise InputError(
            f"the cursor {after} is too old, or is not from {warehouse.location}; to start again, discard the flags "
            "that you have stored and run `newsim changes` without --after"
        )
    return iter(lambda: result.fetchmany(_PAGE_SIZE), [])
