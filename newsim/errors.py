"""Failures that are reported in one line, each with its exit status."""

import re
import traceback
from pathlib import Path

EXIT_ALARM = 3

# Phrases in the messages of Spark, Hadoop and the operating system, with the cause and remedy that they indicate.
_KNOWN_CAUSES = {
    "No space left on device|Disk quota exceeded|QuotaExceededException|File too large": (
        "no space is left on a disk; free space for the output and for spark.local.dir, then rerun"
    ),
    "OutOfMemoryError|MemoryError|out of memory|exceeding memory limits": (
        "out of memory; raise spark-submit's --driver-memory or --executor-memory, or lower scoring.chunk_size"
    ),
    "Permission denied|AccessDeniedException|AccessControlException|Read-only file system": (
        "permission to access a file was denied; check the owner and mode of the inputs and the output"
    ),
    "Python worker exited unexpectedly": "a Python worker was killed, probably for lack of memory; rerun the command",
    "Py4JNetworkError|Answer from Java side is empty": "the JVM exited, probably for lack of memory; rerun the command",
    "ConnectException|UnknownHostException|SocketTimeoutException": "a server cannot be reached; rerun the command",
    "KeyboardInterrupt": "the command was interrupted; rerun it",
}


class NewsimError(Exception):
    """A failure whose message names the cause and the remedy, and holds no cell's content."""

    exit_status = 1


class InputError(NewsimError):
    """The user's input or settings are wrong."""

    exit_status = 2


class OutputBusyError(NewsimError):
    """Another run holds the output."""

    exit_status = 4


def describe_failure(error: BaseException) -> str:
    """Return one line that names the cause of `error`.

    The message of an exception from another library may quote a row, so only its type and location are used.
    """
    if isinstance(error, NewsimError):
        return " ".join(str(error).split())
    details = "".join(traceback.format_exception(error))
    for pattern, description in _KNOWN_CAUSES.items():
        if re.search(pattern, details):
            return description
    java_types = re.findall(r"^(?:Caused by)?: (?:java|org|io|com)\.[\w.$]*\.(\w+(?:Exception|Error))\b", details, re.M)
    type_name = java_types[-1] if java_types else type(error).__name__
    package_directory = Path(__file__).parent
    locations = [
        f" in {Path(frame.filename).relative_to(package_directory.parent)}:{frame.lineno}"
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).is_relative_to(package_directory)
    ]
    return f"unexpected {type_name}{''.join(locations[-1:])}; set NEWSIM_TRACEBACK=1 to see the details"
