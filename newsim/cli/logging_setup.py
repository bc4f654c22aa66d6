"""The command line's log handler. A program that embeds the API configures the `newsim` logger itself."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Write the `newsim` logger's messages to standard error, one line each, while the context is active."""
    logger, handler = logging.getLogger("newsim"), logging.StreamHandler(sys.stderr)
    timestamp = "" if sys.stderr.isatty() else "%(asctime)s "
    handler.setFormatter(logging.Formatter(f"{timestamp}newsim: %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
        logger.removeHandler(handler)
