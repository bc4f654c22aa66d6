"""Real spark-submit processes and servers on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.tiny_models import ROOT

TOOLS = Path(sys.executable).parent
ENVIRONMENT = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout_seconds=300, poll_seconds=0.01):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(poll_seconds)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_process_group(command, log, **environment):
    """Start `command` in a new process group, and kill the group when the context exits."""
    with log.open("w") as file:
        settings = {
            "stdout": file,
            "stderr": subprocess.STDOUT,
            "cwd": log.parent,
            "env": os.environ | ENVIRONMENT | environment,
        }
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **settings)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def find_scoring_executor(cluster_processes):
    """Return the executor whose Python worker is loading or running the network."""
    for cluster_process in cluster_processes:
        for process in psutil.Process(cluster_process.pid).children(recursive=True):
            with suppress(psutil.Error, OSError):
                if "python" in process.name() and "libtorch" in Path(f"/proc/{process.pid}/maps").read_text():
                    return next(parent for parent in process.parents() if parent.name() == "java")
    return None


def build_submit_command(*arguments, spark=(), script=ROOT / "jobs/score_comments.py"):
    return [TOOLS / "spark-submit", *spark, script, *arguments]


def run_to_completion(command, log, **environment):
    with start_process_group(command, log, **environment) as process:
        assert process.wait(900) == 0, log.read_text()[-3000:]
    return log.read_text()
