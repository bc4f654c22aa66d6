"""Logs and records a SIGTERM or the JVM's exit, neither of which raises an exception in Python.

The process then exits at once, as if killed: an exception in the middle of a py4j call would corrupt its connection.
"""

import logging
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pyspark.java_gateway import ensure_callback_server_started
from pyspark.sql import SparkSession

from newsim.errors import NewsimError

logger = logging.getLogger(__name__)

# Hadoop runs higher priorities first. Spark stops at 40, and the file systems close at 10.
_HOOK_PRIORITY = 100
_RECORDING_TIMEOUT_SECONDS = 20
_recorders: list[Callable[[str], None]] = []
_exit_lock = threading.Lock()


def _record_and_exit(signal_name: str | None) -> None:
    _exit_lock.acquire()  # a signal to the process group arrives both in Python and in the JVM
    cause = (
        f"the command was terminated by {signal_name}; rerun it"
        if signal_name
        else "the JVM is exiting, probably for lack of memory; raise spark-submit's --driver-memory"
    )

    def record_cause() -> None:
        logger.error(f"error: {cause}")
        for record in _recorders:
            with suppress(Exception):  # the next run then records this one as killed
                record(cause)

    # A new thread has its own py4j connection.
    thread = threading.Thread(target=record_cause)
    thread.start()
    thread.join(_RECORDING_TIMEOUT_SECONDS)
    os._exit(128 + signal.Signals[signal_name] if signal_name else NewsimError.exit_status)


class _ShutdownHook:
    """Under spark-submit, the process that a scheduler signals is the JVM."""

    def __init__(self, jvm: Any) -> None:
        self._jvm = jvm

    def run(self) -> None:
        thread_names = self._jvm.java.lang.Thread.getAllStackTraces().keySet().toString()
        match = re.search(r"(SIG[A-Z]+) handler", thread_names)
        _record_and_exit(match[1] if match else None)

    class Java:
        implements = ("java.lang.Runnable",)


@contextmanager
def handle_termination(spark: SparkSession) -> Iterator[None]:
    jvm: Any = spark._jvm
    gateway: Any = spark.sparkContext._gateway
    ensure_callback_server_started(gateway)
    hook_manager = jvm.org.apache.hadoop.util.ShutdownHookManager.get()
    hook = jvm.java.lang.Thread(_ShutdownHook(jvm))  # a Java object, so that it can be removed by identity
    with ExitStack() as stack:
        hook_manager.addShutdownHook(hook, _HOOK_PRIORITY)
        stack.callback(hook_manager.removeShutdownHook, hook)
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, lambda *_: _record_and_exit("SIGTERM"))
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        yield


@contextmanager
def record_termination(record: Callable[[str], None]) -> Iterator[None]:
    """Call `record` with the cause if the process is terminated while the context is active."""
    _recorders.append(record)
    try:
        yield
    finally:
        _recorders.remove(record)
