"""Spark's Python daemon for a cluster with made-up GPUs. It records each stage's task, and computes on the CPU."""

import json
import os

import torch
from pyspark import TaskContext, daemon

from newsim.engines import devices
from newsim.engines.reference import ReferenceEngine
from newsim.features.featurizer import PairFeaturizer
from newsim.training import loop


def record_calls(stage, function):
    def record_and_call(*arguments, **options):
        task = TaskContext.get()
        gpu = task.resources().get("gpu")
        record = {"stage": stage, "stage_id": task.stageId(), "gpu": gpu.addresses[0] if gpu else None}
        record |= {"device": arguments[0] if stage == "device" else None, "directory": os.getcwd()}
        with open(os.environ["TASK_LOG"], "a") as log:
            log.write(json.dumps(record) + "\n")
        return function(*arguments, **options)

    return record_and_call


if __name__ == "__main__":
    devices.find_device = record_calls("device", lambda _: torch.device("cpu"))
    loop.run_stage = record_calls("training", loop.run_stage)
    PairFeaturizer.encode_thread = record_calls("text", PairFeaturizer.encode_thread)
    ReferenceEngine.compute_flat_logits = record_calls("network", ReferenceEngine.compute_flat_logits)
    daemon.manager()
