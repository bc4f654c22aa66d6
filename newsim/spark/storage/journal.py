"""A run's summary, from acquiring the lease to its row in scoring_runs."""

import json
import logging
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from newsim.config.paths import is_local_path
from newsim.config.settings import Settings
from newsim.errors import InputError, OutputBusyError, describe_failure
from newsim.schema import tables
from newsim.schema.run_ids import RUN_ID_PATTERN, create_run_id
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.runtime.session import unwrap_worker_input_errors
from newsim.spark.runtime.termination import record_termination
from newsim.spark.storage.lease import Lease
from newsim.spark.storage.lineage import describe_lineage, label_commits
from newsim.spark.storage.output_directory import (
    JOURNAL_DIRECTORY,
    LAST_RUN_FILE,
    LEASE_DIRECTORY,
    STAGING_DIRECTORY,
    OutputDirectory,
)
from newsim.spark.storage.staging import Staging

logger = logging.getLogger(__name__)


def _format_current_time() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


@dataclass
class RunSummary:
    command: str
    run_id: str = field(default_factory=create_run_id)
    started_at: str = field(default_factory=_format_current_time)
    finished_at: str | None = None
    status: str = "running"
    error: str | None = None
    counts: Counter[str] = field(default_factory=Counter)
    metadata: dict[str, Any] = field(default_factory=dict)
    stage_seconds: dict[str, float] = field(default_factory=dict)
    alarms: list[str] = field(default_factory=list)

    @property
    def elapsed_seconds(self) -> float:
        return (datetime.now(timezone.utc) - datetime.fromisoformat(self.started_at)).total_seconds()

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.stage_seconds[name] = round(self.stage_seconds.get(name, 0) + time.monotonic() - started, 2)

    def to_record(self) -> dict[str, Any]:
        counts = {name: self.counts[name] for name in (*tables.OTHER_COUNTS, *tables.COMMENT_OUTCOMES)}
        values = vars(self) | counts | self.metadata
        return {name: values.get(name) for name in tables.COLUMNS[tables.RUNS]}

    def format_json(self) -> bytes:
        return json.dumps(self.to_record(), ensure_ascii=False, indent=2).encode(errors="replace")

    def finish(self, error: BaseException | None = None) -> None:
        self.finished_at = _format_current_time()
        self.status = "failed" if error else "alarm" if self.alarms else "succeeded"
        self.error = describe_failure(error) if error else None


@dataclass
class RunContext:
    spark: SparkSession
    settings: Settings
    output: OutputDirectory
    staging: Staging
    summary: RunSummary
    # Until the inputs and the model have been validated, a failure adds no row to scoring_runs.
    has_begun: bool = False


def write_summary(spark: SparkSession, settings: Settings, summary: RunSummary) -> None:
    if settings.summary:
        try:
            HadoopPath(spark, settings.summary).write_bytes(summary.format_json())
        except Py4JJavaError as error:
            raise InputError(f"cannot write the summary {settings.summary}; choose another --summary") from error


def _list_run_entries(directory: HadoopPath) -> list[HadoopPath]:
    """List the children of `directory` that are named for a run. Any other child is not newsim's."""
    return [entry.path for entry in directory.list_children() if re.match(RUN_ID_PATTERN, entry.path.name)]


def flush_journal(output: OutputDirectory, except_run_id: str | None = None) -> None:
    """Move the journal's entries to scoring_runs, including those of runs that were killed or refused."""
    for entry in _list_run_entries(output.location / JOURNAL_DIRECTORY):
        if entry.name == f"{except_run_id}.json":
            continue
        with suppress(json.JSONDecodeError, UnicodeDecodeError):  # a file truncated by a kill
            record = json.loads(entry.read_bytes())
            if record["status"] == "running":
                record["status"] = "killed"
            output.runs.append(output.runs.build_rows([record]), transaction_id=record["run_id"])
        entry.delete()


def delete_staging(output: OutputDirectory) -> None:
    """Delete the staged DataFrames of this run and of killed runs."""
    directory = output.location / STAGING_DIRECTORY
    for entry in _list_run_entries(directory):
        entry.delete()
    if not directory.list_children():
        directory.delete()


def _acquire_lease(output: OutputDirectory, lease: Lease, settings: Settings, summary: RunSummary) -> None:
    try:
        with summary.time_stage("lease"):
            output.claim()
            lease.acquire(settings.scoring.lock_wait_seconds)
    except Py4JJavaError as error:
        raise InputError(
            f"cannot write to {output.location} ({error.java_exception.getMessage()}); choose another --output"
        ) from error
    except OutputBusyError as error:
        summary.finish(error)
        if summary.command != "override":
            write_summary(output.location.spark, settings, summary)
        raise


@contextmanager
def open_exclusive_run(spark: SparkSession, settings: Settings, command: str) -> Iterator[RunContext]:
    """Hold the output's lease, and record the run however it ends. Only `score` may start a new output."""
    location, summary = HadoopPath(spark, settings.output), RunSummary(command, metadata=describe_lineage(settings))
    if is_local_path(settings.output) and location.local_path is None:
        logger.warning(f"output={settings.output} means {location.uri} here, but a local directory without a cluster")
    lease = Lease(location / LEASE_DIRECTORY, summary.run_id)
    if command != "score":
        OutputDirectory(location).check_scored()
    # Another instance than the run's, which must not cache the state that precedes the lease.
    _acquire_lease(OutputDirectory(location), lease, settings, summary)
    output = OutputDirectory(location, lease.check)
    run = RunContext(spark, settings, output, Staging(location / STAGING_DIRECTORY / summary.run_id), summary)

    def write_summaries(current: RunSummary) -> None:
        (location / JOURNAL_DIRECTORY / f"{summary.run_id}.json").write_bytes(current.format_json())
        lease.check()
        if command != "override":  # a moderator's decision must not hide the result of a scheduled run
            (location / LAST_RUN_FILE).write_bytes(current.format_json())
            write_summary(spark, settings, current)

    def record_status() -> None:
        if lease.is_held:
            delete_staging(output)  # first, since it frees space on a full disk
        write_summaries(summary)

    def record_kill(cause: str) -> None:
        if summary.status == "running":
            write_summaries(replace(summary, status="killed", error=cause, finished_at=_format_current_time()))

    def close_run(error: BaseException | None) -> None:
        summary.finish(error)
        record_status()
        if run.has_begun and (error is None or output.runs.exists()):
            flush_journal(output)

    with label_commits(spark, summary.run_id), record_termination(record_kill):
        try:
            record_status()
            with unwrap_worker_input_errors():
                yield run
        except BaseException as error:
            with suppress(Exception):  # the first failure is the one to report
                close_run(error)
            lease.check()
            raise
        else:
            close_run(None)
        finally:
            with suppress(Exception):  # a lease that cannot be released expires
                lease.release()
