"""Derives the change feed from the Delta log of comment_relevance, so that it follows any writer and survives a kill.

Each commit that changes data is one batch: the difference between the files that it removed and those that it added.
A cursor depends only on the commit and the comment. So DuckDB, for a reader, computes from the commits that are not
recorded yet the same rows that Spark later appends to `flag_changes`.
"""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any
from urllib.parse import unquote

from newsim.schema import tables

# The batch's number, a hash of its commit, and a prefix of comment_id_hash. Delta's statistics keep 32 characters.
CURSOR_PATTERN = r"\d{8}-[0-9a-f]{6}-[0-9a-f]{16}"
# Inside the table's directory, so that it is deleted and restored with the table. VACUUM skips names with "_".
OFFSET_FILE = f"{tables.FLAG_CHANGES}/_offset.json"
STATE_COLUMNS = ("comment_id", "verdict", "safe_to_hide")

# The last change of each comment in the relation `changes`.
LATEST_CHANGES_QUERY = """
SELECT * FROM (
    SELECT *, row_number() OVER (PARTITION BY comment_id_hash ORDER BY cursor DESC) AS age_index FROM {changes}
) WHERE age_index = 1"""
_NO_STATES = "SELECT 0 AS batch_index, '' AS comment_id, '' AS verdict, false AS safe_to_hide WHERE false"


@dataclass(frozen=True)
class FeedOffset:
    """The last version of comment_relevance that `flag_changes` has recorded, and the number of its batch."""

    version: int
    commit_hash: str
    batch_number: int

    def serialize(self) -> bytes:
        return json.dumps(asdict(self)).encode()


@dataclass(frozen=True)
class Batch:
    cursor_prefix: str
    commit_info: dict[str, Any]
    # None for a reconciliation, which compares the whole table with the result of applying the stored feed.
    removed_files: list[str] | None = None
    added_files: list[str] | None = None


@dataclass(frozen=True)
class PendingBatches:
    batches: list[Batch]
    offset: FeedOffset  # after `batches`


def build_cursor_prefix(batch_number: int, batch_identity: str) -> str:
    return f"{batch_number:08}-{hashlib.sha256(batch_identity.encode()).hexdigest()[:6]}-"


@dataclass(frozen=True)
class RelevanceLog:
    """The Delta log of comment_relevance. Both callables take a path relative to the output directory."""

    has_file: Callable[[str], bool]
    read_file: Callable[[str], bytes]

    def _read_commit(self, version: int) -> tuple[str, list[dict[str, Any]]]:
        """Return the hash and the actions of a commit, or ("", []) if the log does not have it."""
        if not self.has_file(path := f"{tables.RELEVANCE}/_delta_log/{version:020}.json"):
            return "", []
        content = self.read_file(path)
        return hashlib.sha256(content).hexdigest()[:16], [json.loads(line) for line in content.splitlines() if line]

    def build_offset(self, version: int, batch_number: int) -> FeedOffset:
        return FeedOffset(version, self._read_commit(version)[0], batch_number)

    def read_offset(self) -> FeedOffset | None:
        """Return None if the offset is missing, or names a commit that the log does not have."""
        try:
            offset = FeedOffset(**json.loads(self.read_file(OFFSET_FILE))) if self.has_file(OFFSET_FILE) else None
        except ValueError:  # a file truncated by a kill
            return None
        return offset if offset and offset == self.build_offset(offset.version, offset.batch_number) else None

    def list_batches(self, offset: FeedOffset | None) -> PendingBatches | None:
        """Return the batches after `offset`, or None if they cannot be read and a reconciliation is required."""
        if offset is None:
            return None
        batches = []
        for version in count(offset.version + 1):
            commit_hash, actions = self._read_commit(version)
            if not actions:
                break
            offset = FeedOffset(version, commit_hash, offset.batch_number + 1)
            removed, added = (
                [action[kind] for action in actions if kind in action and action[kind].get("dataChange", True)]
                for kind in ("remove", "add")
            )
            if any(file.get("deletionVector") for file in removed + added):
                return None
            removed_files, added_files = (
                [f"{tables.RELEVANCE}/{unquote(file['path'])}" for file in files] for files in (removed, added)
            )
            if not all(map(self.has_file, removed_files + added_files)):  # vacuumed by another tool
                return None
            if removed or added:
                prefix = build_cursor_prefix(offset.batch_number, commit_hash)
                batches.append(Batch(prefix, _get_commit_info(actions), removed_files, added_files))
        return PendingBatches(batches, offset)

    def plan_reconciliation(self, version: int, last_cursor: str | None) -> PendingBatches:
        """Return one batch that leads from the stored feed, which ends at `last_cursor`, to the table's `version`."""
        commit_hash, actions = self._read_commit(version)
        batch_number = max(version, int(last_cursor[:8]) + 1 if last_cursor else 1)
        batch = Batch(build_cursor_prefix(batch_number, f"{last_cursor} {commit_hash}"), _get_commit_info(actions))
        return PendingBatches([batch], FeedOffset(version, commit_hash, batch_number))


def _get_commit_info(actions: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return next((action["commitInfo"] for action in actions if "commitInfo" in action), {})


def _format_run_id(batch: Batch) -> str:
    """Another writer may store any text as `userMetadata`, so only an id becomes a SQL literal."""
    run_id = str(batch.commit_info.get("userMetadata", ""))
    return f"'{run_id}'" if re.fullmatch(r"[A-Za-z0-9-]{1,64}", run_id) else "CAST(NULL AS string)"


def build_changes_query(batches: Sequence[Batch]) -> tuple[str, dict[str, list[str]]]:
    """Return SQL for the rows of `batches` that the stored feed lacks, and the Parquet files of its placeholders.

    The other placeholders are `{changes}`, the stored feed, and in a reconciliation `{comments}`, the current table.
    """
    files: dict[str, list[str]] = {}

    def select_states(side: str, whole_relation: str) -> str:
        selects = [_NO_STATES]
        for index, batch in enumerate(batches):
            relation = whole_relation
            if (paths := getattr(batch, side)) == []:
                continue
            if paths is not None:
                files[f"{side}_{index}"], relation = paths, f"{{{side}_{index}}}"
            selects.append(f"SELECT {index}, {', '.join(STATE_COLUMNS)} FROM {relation}")
        return " UNION ALL ".join(selects)

    def select_by_batch(format_literal: Callable[[Batch], object]) -> str:
        cases = " ".join(f"WHEN {index} THEN {format_literal(batch)}" for index, batch in enumerate(batches))
        return f"CASE batch_index {cases} END"

    cursor_prefix = select_by_batch(lambda batch: f"'{batch.cursor_prefix}'")
    query = f"""
SELECT {cursor_prefix} || left(sha2(comment_id, 256), 16) AS cursor,
    comment_id,
    CASE WHEN b.verdict IS NULL THEN 'added' WHEN a.verdict IS NULL THEN 'removed' ELSE 'changed' END AS change_type,
    b.verdict AS previous_verdict, b.safe_to_hide AS previous_safe_to_hide, a.verdict, a.safe_to_hide,
    timestamp_millis({select_by_batch(lambda batch: int(batch.commit_info.get("timestamp", 0)))}) AS changed_at,
    {select_by_batch(_format_run_id)} AS run_id,
    sha2(comment_id, 256) AS comment_id_hash
FROM ({select_states("removed_files", f"({LATEST_CHANGES_QUERY}) WHERE verdict IS NOT NULL")}) b
FULL JOIN ({select_states("added_files", "{comments}")}) a USING (batch_index, comment_id)
WHERE (b.verdict IS DISTINCT FROM a.verdict OR b.safe_to_hide IS DISTINCT FROM a.safe_to_hide)
    -- A run that was killed before it wrote the offset has recorded some of the batches, each of them whole.
    AND {cursor_prefix} > (
        SELECT coalesce(max(cursor), '') FROM {{changes}} WHERE cursor > '{batches[0].cursor_prefix}'
    )"""
    return query, files
