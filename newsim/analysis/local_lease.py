"""The lease of a local output, without a JVM. A test holds it compatible with spark.storage.lease."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from newsim.errors import OutputBusyError

RENEWAL_TIMEOUT_SECONDS = 30
EXPIRY_SECONDS = 45


@contextmanager
def hold_local_lease(location: str, run_id: str) -> Iterator[Callable[[], None]]:
    """Acquire the lease without waiting. Yield a function that renews it, which must precede each commit."""
    file = Path(location, "_lease", f"{run_id}@unknown-{os.getpid()}")
    file.parent.mkdir(exist_ok=True)
    file.touch()
    renewed_at = time.monotonic()

    def renew_lease() -> None:
        nonlocal renewed_at
        if time.monotonic() - renewed_at >= RENEWAL_TIMEOUT_SECONDS or not file.exists():
            raise OutputBusyError(f"the lease on {location} was deleted or not renewed in time; rerun the command")
        renewed_at = time.monotonic()
        file.touch()

    try:
        # Hadoop's checksum files start with a dot.
        for other_file in set(file.parent.glob("[!.]*@*")) - {file}:
            with suppress(FileNotFoundError):
                if file.stat().st_mtime - other_file.stat().st_mtime <= EXPIRY_SECONDS:
                    raise OutputBusyError(f"run {other_file.name.partition('@')[0]} holds {location}")
        yield renew_lease
    finally:
        file.unlink(missing_ok=True)
