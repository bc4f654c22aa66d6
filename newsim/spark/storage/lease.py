"""One writer at a time, on any file system whose listings are consistent: local, HDFS or S3.

A contender writes a file of its own and then lists the directory. It holds the lease if it sees no other
live file; else it withdraws and tries again. Of two that do so together, at least one sees the other.
A holder renews its file periodically, and a file's age is measured by the file system's clock alone.
"""

import hashlib
import logging
import os
import random
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError

from newsim.errors import OutputBusyError
from newsim.spark.runtime.hadoop_path import FileStatus, HadoopPath

logger = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_SECONDS = 4
# A holder times out well before its lease expires, which leaves time for a commit in progress.
RENEWAL_TIMEOUT_SECONDS = 30
EXPIRY_SECONDS = 45


def _get_pid_namespace_id() -> str | None:
    """Return an id that two processes share only if they see the same process ids."""
    with suppress(OSError):
        identity = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
        return hashlib.sha256(f"{identity}{os.getuid()}".encode()).hexdigest()[:12]
    return None


def _is_known_dead(name: str) -> bool:
    """Return whether the JVM named in the lease file `name` ran on this machine and has exited."""
    _, _, process = name.partition("@")
    namespace_id, _, pid = process.partition("-")
    if namespace_id != _get_pid_namespace_id():
        return False
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


class Lease:
    def __init__(self, directory: HadoopPath, run_id: str) -> None:
        jvm: Any = directory.spark._jvm
        # The name is pid@host; getPid() needs Java 10.
        pid = jvm.java.lang.management.ManagementFactory.getRuntimeMXBean().getName().partition("@")[0]
        self._directory, self._file = directory, directory / f"{run_id}@{_get_pid_namespace_id() or 'unknown'}-{pid}"
        self._renewed_at = float("-inf")
        self._released = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._renew_periodically, daemon=True)

    def _find_competing_leases(self) -> list[FileStatus]:
        entries = [entry for entry in self._directory.list_children() if "@" in entry.path.name]
        now = max(entry.modified_at for entry in entries)
        competing_leases = []
        for entry in entries:
            if entry.path.uri == self._file.uri:
                continue
            if now - entry.modified_at > EXPIRY_SECONDS or _is_known_dead(entry.path.name):
                entry.path.delete()
            else:
                competing_leases.append(entry)
        return competing_leases

    def acquire(self, wait_seconds: float) -> None:
        output, deadline, has_logged_wait = self._directory.parent, time.monotonic() + wait_seconds, False
        while True:
            requested_at = time.monotonic()
            self._file.write_bytes(b"")
            if not (competing_leases := self._find_competing_leases()):
                self._renewed_at = requested_at
                self._heartbeat_thread.start()
                return
            self._file.delete()
            holder = competing_leases[0].path.name.partition("@")[0]
            if time.monotonic() >= deadline:
                raise OutputBusyError(
                    f"run {holder} holds {output}; try again when it has ended, or raise scoring.lock_wait_seconds"
                )
            if not has_logged_wait:
                logger.info(f"run {holder} holds {output}; waiting up to {wait_seconds:.0f} s")
                has_logged_wait = True
            time.sleep(random.uniform(0.5, 2))

    @property
    def is_held(self) -> bool:
        return time.monotonic() - self._renewed_at < RENEWAL_TIMEOUT_SECONDS

    def _renew_periodically(self) -> None:
        while not self._released.wait(HEARTBEAT_INTERVAL_SECONDS):
            requested_at = time.monotonic()
            with suppress(Py4JError, OSError):
                if not self.is_held or not self._file.exists():
                    self._renewed_at = float("-inf")
                    self._directory.spark.sparkContext.cancelAllJobs()
                    return
                self._file.write_bytes(b"renewed")
                if self.is_held:
                    self._renewed_at = requested_at

    def check(self) -> None:
        if not self.is_held:
            raise OutputBusyError(
                f"the lease on {self._directory.parent} was deleted or not renewed within "
                f"{RENEWAL_TIMEOUT_SECONDS} s; rerun the job"
            )

    def release(self) -> None:
        self._released.set()
        self._heartbeat_thread.join()
        self._renewed_at = float("-inf")
        self._file.delete()
