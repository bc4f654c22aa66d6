"""Checks of a deployment: executors, output, model and inputs."""

import os
import re
import secrets
import socket
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.schema.columns import ARTICLES, COMMENTS
from newsim.spark.commands.inputs import open_input
from newsim.spark.inference.pairs import score_pairs
from newsim.spark.inference.resources import get_gpu_profile
from newsim.spark.inference.worker import get_task_cpu_count, get_task_device, get_task_gpu_address
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.runtime.session import count_task_slots, is_local, unwrap_worker_input_errors
from newsim.spark.storage.models import distribute_code
from newsim.spark.storage.output_directory import OutputDirectory

# Scores depend on these, so executors must have the driver's versions.
_LIBRARIES = ("torch", "jieba", "tokenizers", "opencc", "regex", "numba", "numpy", "scipy")


def probe_tasks(spark: SparkSession, requested_device: str) -> list[dict[str, Any]]:
    """Run one task per task slot, and return each task's host, resources and library versions."""
    context, is_local_mode = spark.sparkContext, is_local(spark.sparkContext)
    distribute_code(context)
    profile = get_gpu_profile(context, requested_device)

    def probe(_: int) -> dict[str, Any]:
        from newsim.engines.devices import find_device, find_driver_mismatch

        device = get_task_device(requested_device, is_local_mode)
        try:
            # `auto` falls back to the CPU, which would hide a GPU whose driver is too old.
            device_error = find_driver_mismatch() if device == "auto" else None
            device = str(find_device(device))
        except InputError as error:
            device_error = str(error)
        return {
            "host": socket.gethostname(),
            "directory": os.getcwd(),
            "cpus": get_task_cpu_count(),
            "gpu": get_task_gpu_address(),
            "device": device,
            "device_error": device_error,
            "libraries": {name: version(name) for name in _LIBRARIES},
        }

    task_count = count_task_slots(spark)
    tasks = context.parallelize(range(task_count), task_count).map(probe)
    return (tasks.withResources(profile) if profile else tasks).collect()


def _check_executors(spark: SparkSession, settings: Settings) -> str:
    tasks = probe_tasks(spark, settings.scoring.device)
    for task in tasks:
        if mismatched := [name for name in _LIBRARIES if task["libraries"][name] != version(name)]:
            raise InputError(
                f"{task['host']} has another version of {', '.join(mismatched)}; ship one packed environment"
            )
        if task["device_error"]:
            raise InputError(f"on {task['host']}, {task['device_error']}")
    devices = sorted({f"{task['host']} {task['device']}" for task in tasks})
    return f"{len(tasks)} task slots of {tasks[0]['cpus']} CPUs on {', '.join(devices)}"


def _check_output(spark: SparkSession, settings: Settings) -> str:
    probe_path = HadoopPath(spark, settings.output) / f"_doctor-{secrets.token_hex(3)}"
    try:
        spark.range(0, 100, 1, count_task_slots(spark)).write.format("delta").save(probe_path.uri)
        if spark.read.format("delta").load(probe_path.uri).agg(F.sum("id")).collect()[0][0] != sum(range(100)):
            raise InputError(f"executors and driver do not see the same {probe_path.parent}; use a shared file system")
    finally:
        probe_path.delete()
    return f"executors write and read Delta in {probe_path.parent}"


def _check_model(spark: SparkSession, settings: Settings) -> str:
    output = OutputDirectory(HadoopPath(spark, settings.output))
    if not (artifact := output.resolve_model(settings.model)):
        return "none yet; the first run trains one, which needs the encoder from Hugging Face or training.encoder"
    pair = spark.createDataFrame(
        [("1", "地铁新线开通", "新线今日开通。", "坐地铁方便多了")],
        "article_id string, title string, body string, text string",
    )
    score = score_pairs(pair, pair, artifact, settings.scoring, 1).collect()[0].score
    return f"{artifact.model_id} loads on an executor and scores a trial pair {score:.3f}"


def run_checks(spark: SparkSession, settings: Settings) -> Iterator[tuple[str, bool, str]]:
    """Yield each check's name, whether it passed, and its result or error message."""
    checks: dict[str, Callable[[], str]] = {
        "driver": lambda: (
            f"Python {sys.version.split()[0]}, Spark {spark.version}, Delta "
            f"{version('delta-spark')}, {spark.sparkContext.master}"
        ),
        "executors": lambda: _check_executors(spark, settings),
        "output": lambda: _check_output(spark, settings),
        "model": lambda: _check_model(spark, settings),
    }
    for record in (ARTICLES, COMMENTS):
        if getattr(settings, record.input_name):
            checks[record.input_name] = partial(
                lambda kind: f"{open_input(spark, settings, kind).source_name} has the columns", record
            )
    for name, check in checks.items():
        try:
            with unwrap_worker_input_errors():
                yield name, True, check()
        except Exception as error:
            causes = re.findall(r"^\S*(?:Error|Exception): .*", str(error), re.M)
            yield name, False, (causes[-1] if causes else str(error).strip().partition("\n")[0])[:300]
