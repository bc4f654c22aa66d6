"""Moderators' decisions, read and queued without Spark or the lease.

Whoever next holds the lease moves the queue to the table `overrides` and applies it.
"""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from pyarrow import fs

from newsim.analysis.warehouse import Warehouse, convert_type
from newsim.artifact.remote import open_filesystem
from newsim.config.paths import is_local_path
from newsim.schema import tables
from newsim.schema.overrides import DECISION_KEY, Decision, hash_text, serialize_overrides

Record = dict[str, Any]

COMMENT_COLUMNS = (
    "comment_id, article_id, author_id, parent_id, text, score, looks_empty, model_id, override, created_at"
)
_KEY_COLUMNS = ", ".join(DECISION_KEY)


class DecisionStore:
    """The decisions on the comments of `warehouse`."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse, self._filesystem = warehouse, open_filesystem(warehouse.location)
        # The records of each queue file, by its path in the output.
        self.queued_batches: dict[str, list[Record]] = {}
        # Finding a comment by its id scans the table, so the rows that were read are cached. None is a missing id.
        self._comments: dict[str, Record | None] = {}

    def cache_comments(self, comments: Iterable[Record]) -> None:
        self._comments |= {comment["comment_id"]: comment for comment in comments}

    def find_comments(self, comment_ids: Collection[str]) -> dict[str, Record]:
        """Return the COMMENT_COLUMNS of those `comment_ids` that are stored."""
        if uncached_ids := [comment_id for comment_id in comment_ids if comment_id not in self._comments]:
            sql = f"SELECT {COMMENT_COLUMNS} FROM comment_relevance WHERE comment_id IN (SELECT unnest(?))"
            comments = self.warehouse.execute_query(sql, [uncached_ids]).to_records()
            self._comments |= dict.fromkeys(uncached_ids)
            self.cache_comments(comments)
        return {comment_id: comment for comment_id in comment_ids if (comment := self._comments[comment_id])}

    def select_current(self, decisions: list[Record]) -> list[tuple[Record, Record]]:
        """Pair each of `decisions` with its comment, unless that has been deleted, edited or moved since."""
        comments = self.find_comments([decision["comment_id"] for decision in decisions])
        return [
            (decision, comment)
            for decision in decisions
            if (comment := comments.get(decision["comment_id"]))
            and (comment["article_id"], hash_text(comment["text"])) == (decision["article_id"], decision["text_hash"])
        ]

    def _read_batch(self, path: str) -> list[Record]:
        with suppress(FileNotFoundError), self._filesystem.open_input_stream(path) as stream:
            return list(json.loads(stream.read()))
        return []

    def _write_batch(self, path: str, content: bytes) -> None:
        """Create the file `path`, so that a reader sees all of `content` or no file."""
        partial_path = path + tables.PARTIAL_FILE_SUFFIX
        self._filesystem.create_dir(tables.OVERRIDE_QUEUE_DIRECTORY)
        # Unbuffered, pyarrow passes a Buffer, which deltalake's remote streams refuse.
        with self._filesystem.open_output_stream(partial_path, buffer_size=len(content) + 1) as stream:
            stream.write(content)
        if is_local_path(self.warehouse.location):  # else a power failure could leave an empty queue file
            with open(f"{self.warehouse.location}/{partial_path}", "ab") as file:
                os.fsync(file)
        self._filesystem.move(partial_path, path)

    def refresh(self) -> None:
        """Create the tables `queued_decisions`, `decision_log` and `latest_decisions` in the warehouse."""
        # The queue is read first, because a run appends to the table before it deletes a queue file.
        files = self._filesystem.get_file_info(fs.FileSelector(tables.OVERRIDE_QUEUE_DIRECTORY, allow_not_found=True))
        self.queued_batches = {
            file.path: self.queued_batches.get(file.path) or self._read_batch(file.path)
            for file in files
            if file.extension == "json"
        }
        self.warehouse.register_table(tables.OVERRIDES)
        structure = [{name: convert_type(data_type) for name, data_type in tables.COLUMNS[tables.OVERRIDES].items()}]
        self.warehouse.execute_query(
            f"""CREATE OR REPLACE TEMPORARY TABLE queued_decisions AS
                SELECT unnest(from_json(?, '{json.dumps(structure)}'), recursive := true)""",
            [json.dumps([record for records in self.queued_batches.values() for record in records])],
        )
        self.warehouse.execute_query(
            f"""CREATE OR REPLACE TEMPORARY TABLE decision_log AS
                FROM overrides UNION ALL BY NAME FROM queued_decisions;
                CREATE OR REPLACE TEMPORARY TABLE latest_decisions AS
                SELECT DISTINCT ON ({_KEY_COLUMNS}) * FROM decision_log ORDER BY decided_at DESC, override DESC"""
        )

    def enqueue(self, decisions: Mapping[str, Decision]) -> str | None:
        """Queue the `decisions` whose comment_id is stored. Return the batch's `decided_at`, or None if none is."""
        if not (comments := self.find_comments(decisions)):
            return None
        name, content = serialize_overrides(decisions, comments.values())
        self._write_batch(f"{tables.OVERRIDE_QUEUE_DIRECTORY}/{name}", content)
        return str(json.loads(content)[0]["decided_at"])

    def undo(self, decided_at: str) -> None:
        """Repeat the decisions that preceded the batch `decided_at`, on the comments that have no later one."""
        self.refresh()
        previous_decisions = self.warehouse.execute_query(
            f"""SELECT DISTINCT ON ({_KEY_COLUMNS}) {_KEY_COLUMNS},
                    earlier.override, earlier.note, earlier.sampling_weight
                FROM (FROM latest_decisions WHERE decided_at = $decided_at::TIMESTAMPTZ)
                LEFT JOIN (
                    FROM decision_log WHERE decided_at < $decided_at::TIMESTAMPTZ
                ) earlier USING ({_KEY_COLUMNS})
                ORDER BY earlier.decided_at DESC""",
            {"decided_at": decided_at},
        ).to_records()
        self.enqueue(
            {
                decision["comment_id"]: Decision(decision["override"], decision["note"], decision["sampling_weight"])
                for decision, _ in self.select_current(previous_decisions)
            }
        )
