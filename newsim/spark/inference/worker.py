"""Task resources, and the objects that a Python worker caches between tasks."""

import gc
import os
from functools import lru_cache
from typing import TypeVar

from pyspark import TaskContext

from newsim.engines import Engine, load_engine
from newsim.features.featurizer import PairFeaturizer
from newsim.features.storage import load_featurizer
from newsim.spark.storage.models import DistributedModel

Loaded = TypeVar("Loaded")


def get_task_cpu_count() -> int:
    task = TaskContext.get()
    return max(1, int(task.cpus())) if task else 1


def get_task_gpu_address() -> str | None:
    task = TaskContext.get()
    gpus = task.resources().get("gpu") if task else None
    return gpus.addresses[0] if gpus and gpus.addresses else None


def get_task_device(requested_device: str, is_local: bool) -> str:
    """Resolve the task's device. On a cluster, `auto` uses only a GPU that Spark assigned to the task."""
    address = get_task_gpu_address()
    if requested_device == "cpu" or address is None:
        return "cpu" if requested_device == "auto" and not is_local else requested_device
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return f"cuda:{visible.index(address) if address in visible else address}"


def _freeze_gc(loaded: Loaded) -> Loaded:
    """Exclude existing objects from the garbage collection that Spark runs after each task; return `loaded`."""
    gc.freeze()
    return loaded


@lru_cache(maxsize=1)
def get_featurizer(model: DistributedModel) -> PairFeaturizer:
    return _freeze_gc(load_featurizer(model.get_executor_artifact()))


@lru_cache(maxsize=1)
def get_engine(model: DistributedModel, device: str, engine: str, threads: int) -> Engine:
    import torch

    torch.set_num_threads(threads)
    return _freeze_gc(load_engine(model.get_executor_artifact(), device, engine))
