"""Progress logging in whole lines, which suits a scheduler's log."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 15

Item = TypeVar("Item")


def format_duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


class Progress:
    """Logs the completed count and the estimated remaining time, at most once per LOG_INTERVAL_SECONDS."""

    def __init__(self, description: str, total: int, completed: int = 0) -> None:
        self._description, self._total, self._completed, self._initial_completed = (
            description,
            total,
            completed,
            completed,
        )
        self._start_time = self._last_log_time = time.monotonic()

    def advance(self, amount: int = 1, suffix: str = "") -> None:
        self._completed += amount
        now = time.monotonic()
        if now - self._last_log_time < LOG_INTERVAL_SECONDS or self._completed >= self._total:
            return
        self._last_log_time = now
        seconds_per_item = (now - self._start_time) / max(1, self._completed - self._initial_completed)
        remaining_time = format_duration(seconds_per_item * (self._total - self._completed))
        logger.info(f"{self._description}: {self._completed:,} of {self._total:,}, about {remaining_time} left{suffix}")


def iterate_with_progress(description: str, items: Sequence[Item]) -> Iterator[Item]:
    progress = Progress(description, len(items))
    for item in items:
        yield item
        progress.advance()
