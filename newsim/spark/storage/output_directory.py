"""The output directory: its tables, its models, its state, and the operations that were begun and not finished."""

import re
from collections.abc import Callable
from enum import Enum

from newsim.artifact.directory import MANIFEST, ModelArtifact
from newsim.artifact.manifest import Manifest
from newsim.errors import InputError
from newsim.schema import tables
from newsim.schema.columns import COMMENTS, RecordType
from newsim.schema.run_ids import RUN_ID_PATTERN
from newsim.schema.state import OutputState
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.storage.models import fetch_model
from newsim.spark.storage.table import Table

LAST_RUN_FILE, LEASE_DIRECTORY, JOURNAL_DIRECTORY, STAGING_DIRECTORY = "last_run.json", "_lease", "_journal", "_staging"
_OWNERSHIP_MARKER = "_newsim"
_RESERVED_NAMES = {
    *tables.COLUMNS,
    tables.CALIBRATIONS_DIRECTORY,
    tables.INGESTED_FILES_DIRECTORY,
    tables.OVERRIDE_QUEUE_DIRECTORY,
    LAST_RUN_FILE,
    LEASE_DIRECTORY,
    JOURNAL_DIRECTORY,
    STAGING_DIRECTORY,
}


class Operation(Enum):
    """An operation of several commits. A marker file exists from before its first commit until after its last."""

    UPDATE = "update"
    ERASE = "erase"
    SCOPE_IDS = "scope_ids"


def write_atomically(file: HadoopPath, content: bytes) -> None:
    """Create the new `file`, so that a reader sees all of `content` or no file."""
    partial_file = file.parent / f"{file.name}{tables.PARTIAL_FILE_SUFFIX}"
    partial_file.write_bytes(content)
    partial_file.rename(file)


def _refuse_commit() -> None:
    raise RuntimeError("the output may be written only under its lease")


class OutputDirectory:
    def __init__(self, location: HadoopPath, before_commit: Callable[[], None] = _refuse_commit) -> None:
        self.location, self.before_commit = location, before_commit
        self.tables = {name: Table(location / name, before_commit) for name in tables.COLUMNS}
        self.relevance, self.features = self.tables[tables.RELEVANCE], self.tables[tables.FEATURES]
        self.rejects, self.runs = self.tables[tables.REJECTS], self.tables[tables.RUNS]
        self.deletions, self.model_scores = self.tables[tables.DELETIONS], self.tables[tables.MODEL_SCORES]
        self.overrides, self.flag_changes = self.tables[tables.OVERRIDES], self.tables[tables.FLAG_CHANGES]
        self.ingested_files = location / tables.INGESTED_FILES_DIRECTORY
        self.models = location / tables.MODELS_DIRECTORY
        self.override_queue = location / tables.OVERRIDE_QUEUE_DIRECTORY

    def get_table(self, record: RecordType) -> Table:
        return self.relevance if record is COMMENTS else self.features

    @property
    def state(self) -> OutputState:
        return OutputState.from_properties(self.relevance.properties)

    def commit_state(self, state: OutputState) -> None:
        self.relevance.create(state.to_properties())
        self.relevance.set_properties(state.to_properties())

    def resolve_model(self, name: str | None = None) -> ModelArtifact | None:
        """Fetch the model `name` (a directory, or the id of a stored model), else the live model, if there is one."""
        if not name:
            live_model_id = self.state.live_model_id
            return fetch_model(self.models / live_model_id) if live_model_id else None
        is_stored = re.fullmatch("[0-9a-f]{16}", name) and (self.models / name).exists()
        return fetch_model(self.models / name if is_stored else HadoopPath(self.location.spark, name))

    def read_manifest(self, model_id: str) -> Manifest:
        """Read the manifest of a stored model, without fetching its weights."""
        return Manifest.model_validate_json((self.models / model_id / MANIFEST).read_bytes())

    def check_scored(self) -> None:
        if not self.relevance.exists():
            raise InputError(f"{self.location} holds no scored comments; check --output, or run the scoring job first")

    def claim(self) -> None:
        """Mark the directory as an output. Raise InputError if another program's files have newsim's names."""
        marker, last_run = self.location / _OWNERSHIP_MARKER, self.location / LAST_RUN_FILE
        if marker.exists():
            return
        conflicts = sorted({entry.path.name for entry in self.location.list_children()} & _RESERVED_NAMES)
        # A concurrent first run writes the marker before anything else. Format 1 has no marker.
        if conflicts and not marker.exists() and not self.relevance.exists():
            summary = last_run.read_bytes(256).decode(errors="replace") if LAST_RUN_FILE in conflicts else ""
            if not re.search(f'"run_id": "{RUN_ID_PATTERN}"', summary):
                raise InputError(
                    f"{self.location} holds {conflicts[0]}, which newsim did not create; "
                    "choose a new or empty directory as --output"
                )
        marker.write_bytes(b"")

    def _get_marker(self, operation: Operation) -> HadoopPath:
        return self.location / f"_unfinished_{operation.value}"

    def is_unfinished(self, operation: Operation) -> bool:
        return self._get_marker(operation).exists()

    def begin_operation(self, operation: Operation) -> None:
        self.before_commit()
        self._get_marker(operation).write_bytes(b"")

    def finish_operation(self, operation: Operation) -> None:
        self.before_commit()
        self._get_marker(operation).delete()
