"""Report the progress of a long Spark stage by polling its count of completed tasks."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from newsim.progress import Progress

_POLL_INTERVAL_SECONDS = 3


@contextmanager
def task_progress(spark: SparkSession, progress: Progress, item_count: int, task_count: int) -> Iterator[None]:
    """Advance `progress` by `item_count` in total, as the active stage with `task_count` tasks completes them."""
    tracker, stop_event, reported_count = spark.sparkContext.statusTracker(), threading.Event(), 0

    def poll_active_stages() -> None:
        nonlocal reported_count
        while not stop_event.wait(_POLL_INTERVAL_SECONDS):
            with suppress(Py4JError, OSError):
                for stage in filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())):
                    completed_count = item_count * stage.numCompletedTasks // task_count
                    if stage.numTasks == task_count and completed_count > reported_count:
                        progress.advance(completed_count - reported_count)
                        reported_count = completed_count

    polling_thread = threading.Thread(target=poll_active_stages, daemon=True)
    polling_thread.start()
    try:
        yield
    finally:
        stop_event.set()
        polling_thread.join()
    progress.advance(item_count - reported_count)
