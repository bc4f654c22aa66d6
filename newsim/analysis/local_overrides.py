"""Applies the override queue to a local output without a JVM. A test holds it equal to spark.commands.flags."""

import json
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, write_deltalake
from deltalake.transaction import AddAction, RemoveAction

from newsim.analysis.local_lease import hold_local_lease
from newsim.analysis.overrides import DecisionStore, Record
from newsim.analysis.warehouse import Warehouse
from newsim.artifact.remote import open_filesystem
from newsim.config.paths import is_local_path
from newsim.schema import tables
from newsim.schema.run_ids import create_run_id
from newsim.schema.verdicts import NO_ARTICLE, OFF_TOPIC, RELEVANT
from newsim.scoring.thresholds import Thresholds
from newsim.scoring.verdicts import decide_verdict, is_safe_to_hide

# Each file is in memory while it is rewritten.
_MAX_CONCURRENT_FILES = 8


def _build_commit_options(run_id: str) -> dict[str, Any]:
    """Checkpoints and the log's retention are left to Spark."""
    return {
        "commit_properties": CommitProperties(custom_metadata={"userMetadata": run_id}),
        "post_commithook_properties": PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False),
    }


def _decide_flags(comment: Record, override: bool | None, thresholds: Thresholds) -> Record:
    if override is not None:
        verdict, safe_to_hide = RELEVANT if override else OFF_TOPIC, not override
    elif comment["score"] is None:
        verdict, safe_to_hide = NO_ARTICLE, False
    else:
        verdict = decide_verdict(comment["score"], comment["looks_empty"], thresholds)
        safe_to_hide = is_safe_to_hide(verdict, comment["score"], thresholds)
    is_relevant = None if verdict == NO_ARTICLE else verdict == RELEVANT
    return {"override": override, "verdict": verdict, "is_relevant": is_relevant, "safe_to_hide": safe_to_hide}


def _compute_file_statistics(rows: pa.Table, table: DeltaTable) -> str:
    names = table.metadata().configuration["delta.dataSkippingStatsColumns"].split(",")
    ranges = {name: pc.min_max(rows[name]).as_py() for name in names if rows[name].null_count < len(rows)}
    statistics = {
        "numRecords": len(rows),
        "minValues": {name: bounds["min"] for name, bounds in ranges.items()},
        "maxValues": {name: bounds["max"] for name, bounds in ranges.items()},
        "nullCount": {name: rows[name].null_count for name in names},
    }
    return json.dumps(statistics, default=lambda value: value.isoformat())


def _update_comments(warehouse: Warehouse, updates: pa.Table, run_id: str, renew_lease: Callable[[], None]) -> None:
    """Rewrite each file that holds a comment_id of `updates`, in one commit.

    deltalake's MERGE would coalesce the files, so that every later edit rewrites more rows.
    """
    table, directory = warehouse.delta_tables[tables.RELEVANCE], Path(warehouse.location, tables.RELEVANCE)
    dataset = table.to_pyarrow_dataset(filesystem=open_filesystem(str(directory)))

    def rewrite_file(fragment: ds.Fragment) -> list[AddAction | RemoveAction]:
        indices = pc.index_in(fragment.to_table(columns=["comment_id"])["comment_id"], updates["comment_id"])
        if indices.null_count == len(indices):
            return []
        rows = fragment.to_table(schema=dataset.schema)
        for name in updates.drop_columns("comment_id").column_names:
            values = pc.if_else(indices.is_valid(), updates[name].cast(rows[name].type).take(indices), rows[name])
            rows = rows.set_column(rows.schema.get_field_index(name), name, values)
        file, now = directory / f"part-00000-{uuid.uuid4()}-c000.snappy.parquet", int(time.time() * 1000)
        pq.write_table(rows, file)
        return [
            RemoveAction(fragment.path, True, now, (directory / fragment.path).stat().st_size, {}),
            AddAction(file.name, file.stat().st_size, {}, now, True, _compute_file_statistics(rows, table)),
        ]

    actions = []
    with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_CONCURRENT_FILES)) as executor:
        for file_actions in executor.map(rewrite_file, dataset.get_fragments()):
            actions += file_actions
            renew_lease()
    table.create_write_transaction(actions, "append", table.schema(), **_build_commit_options(run_id))


def _log_decisions(warehouse: Warehouse, run_id: str) -> None:
    rows = warehouse.connection.sql(
        f"SELECT * REPLACE ('{run_id}' AS run_id) FROM queued_decisions "
        "ANTI JOIN overrides USING (comment_id, decided_at)"
    ).to_arrow_table()
    rows = rows.set_column(
        rows.schema.get_field_index("decided_at"), "decided_at", rows["decided_at"].cast(pa.timestamp("us", "UTC"))
    )
    table = warehouse.delta_tables.get(tables.OVERRIDES) or DeltaTable.create(
        f"{warehouse.location}/{tables.OVERRIDES}",
        rows.schema,
        # Statistics of other columns would copy ids and notes into the log, which an erasure keeps.
        configuration={tables.FORMAT_PROPERTY: str(tables.FORMAT_VERSION), "delta.dataSkippingStatsColumns": "run_id"},
        raise_if_key_not_exists=False,
        **_build_commit_options(run_id),
    )
    if len(rows):
        write_deltalake(table, rows, mode="append", schema_mode="merge", **_build_commit_options(run_id))


def _apply_queue(store: DecisionStore, run_id: str, renew_lease: Callable[[], None]) -> bool:
    warehouse = store.warehouse
    store.refresh()
    decisions = warehouse.execute_query(
        "FROM latest_decisions SEMI JOIN queued_decisions USING (comment_id, article_id, text_hash)"
    ).to_records()
    pairs = store.select_current(decisions)
    # A missing comment may have been erased, and another model has other thresholds.
    if len(pairs) < len(decisions) or any(comment["model_id"] != warehouse.state.live_model_id for _, comment in pairs):
        return False
    thresholds = Thresholds(**warehouse.state.thresholds)
    if updates := [
        {"comment_id": comment["comment_id"], "run_id": run_id}
        | _decide_flags(comment, decision["override"], thresholds)
        for decision, comment in pairs
        if decision["override"] != comment["override"]
    ]:
        _update_comments(warehouse, pa.Table.from_pylist(updates), run_id, renew_lease)
    if decisions:
        renew_lease()
        _log_decisions(warehouse, run_id)
    for path in store.queued_batches:
        Path(warehouse.location, path).unlink(missing_ok=True)
    return True


def apply_queue_locally(store: DecisionStore) -> bool:
    """Apply the queue, or return False if that needs a Spark run. Raise OutputBusyError if a run holds the output."""
    location = store.warehouse.location
    if not is_local_path(location):
        return False
    run_id = create_run_id()
    with hold_local_lease(location, run_id) as renew_lease:
        if not store.warehouse.is_current():
            store = DecisionStore(Warehouse(location, only_comments=True))
        # Table format 1 stores no thresholds.
        if not store.warehouse.state.thresholds or any(Path(location).glob("_unfinished_*")):
            return False
        return _apply_queue(store, run_id, renew_lease)
