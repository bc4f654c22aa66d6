"""The models and the runs of an output, read without a JVM."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any

from deltalake import DeltaTable
from deltalake.exceptions import TableNotFoundError
from pyarrow import fs

from newsim.artifact.directory import MANIFEST
from newsim.artifact.remote import open_directory
from newsim.schema import tables
from newsim.schema.state import OutputState

SUCCESSFUL_STATUSES = ("succeeded", "alarm")
_JOURNAL_DIRECTORY = "_journal"

RunRecord = dict[str, Any]  # a row of scoring_runs


@dataclass(frozen=True)
class OutputStatus:
    state: OutputState
    model_ids: list[str]
    runs: list[RunRecord]  # newest first

    def find_last_scoring_run(self, only_successful: bool = False) -> RunRecord | None:
        runs = (run for run in self.runs if run["command"] == "score")
        return next((run for run in runs if not only_successful or run["status"] in SUCCESSFUL_STATUSES), None)


def _list_paths(directory: fs.FileSystem, name: str) -> list[PurePosixPath]:
    entries = directory.get_file_info(fs.FileSelector(name, allow_not_found=True, recursive=True))
    return [PurePosixPath(entry.path) for entry in entries]


def _read_journal(directory: fs.FileSystem) -> list[RunRecord]:
    """Return the runs that scoring_runs lacks: one in progress, and those that were killed or refused."""
    runs = []
    for path in _list_paths(directory, _JOURNAL_DIRECTORY):
        # A run may be rewriting or deleting the file.
        with suppress(FileNotFoundError, ValueError), directory.open_input_stream(str(path)) as file:
            run = json.loads(file.read())
            times = {name: run[name] and datetime.fromisoformat(run[name]) for name in ("started_at", "finished_at")}
            runs.append(run | times)
    return runs


def read_output_status(output_directory: str) -> OutputStatus:
    """Read what `output_directory` holds. A first run that failed leaves no tables, and only its journal."""
    state, stored_runs = OutputState(), []
    with open_directory(output_directory) as (uri, directory):
        # The journal is first, because a run moves its entry from there to the table.
        journal_runs = _read_journal(directory)
        manifests = [path for path in _list_paths(directory, tables.MODELS_DIRECTORY) if path.name == MANIFEST]
        with suppress(TableNotFoundError):
            state = OutputState.from_properties(DeltaTable(f"{uri}/{tables.RELEVANCE}").metadata().configuration)
        with suppress(TableNotFoundError):
            stored_runs = DeltaTable(f"{uri}/{tables.RUNS}").to_pyarrow_dataset().to_table().to_pylist()
    runs = {run["run_id"]: run for run in [*journal_runs, *stored_runs]}
    model_ids = sorted(path.parent.name for path in manifests if not path.parent.name.startswith("."))
    return OutputStatus(state, model_ids, sorted(runs.values(), key=lambda run: run["started_at"], reverse=True))
