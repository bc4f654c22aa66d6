"""Engine throughput without Spark, with one single-threaded worker per core."""

import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from benchmarks.machine import CORES
from newsim.artifact.directory import load_artifact
from newsim.engines import load_engine
from newsim.engines.int8 import QuantizedMatmul
from newsim.schema.network_input import compute_start_indices

# More tasks than cores, as in Spark and in the baseline, so that a slower core does not delay the others.
SHARD_COUNT = 4 * CORES
_engine = _shards = None


def _split_into_shards(threads: list) -> list[list]:
    """Split the comments, in order, into shards with equal token counts."""
    lengths = np.concatenate([thread.comments.lengths for thread in threads]) + 1
    shard_indices = compute_start_indices(lengths) * SHARD_COUNT // lengths.sum()
    by_thread = np.split(shard_indices, np.cumsum([len(thread.comments) for thread in threads])[:-1])
    return [
        [replace(t, comments=t.comments[indices == shard]) for t, indices in zip(threads, by_thread, strict=True)]
        for shard in range(SHARD_COUNT)
    ]


def _start_worker(directory: Path, shards: list[list]) -> None:
    global _engine, _shards
    torch.set_num_threads(1)
    _engine, _shards = load_engine(load_artifact(directory), "cpu"), shards


def _score_shard(shard: int) -> int:
    return len(_engine.compute_logits(_shards[shard]))


def _measure_core_peak(_) -> float:
    """Operations per second of the fastest of several lone int8 products, repeated in cache."""
    rates = []
    for rows, inputs, outputs in ((512, 768, 3072), (512, 3072, 768), (1024, 1024, 1024), (2048, 2048, 512)):
        matmul = QuantizedMatmul(torch.randn(outputs, inputs), None, 0, 127)
        values = torch.randint(256, (rows, inputs), dtype=torch.uint8).numpy()
        seconds = min(timeit.repeat(lambda p=matmul, v=values: p(v), number=20, repeat=10)) / 20
        rates.append(2 * rows * inputs * outputs / seconds)
    return max(rates)


def count_matmul_operations(config, threads) -> int:
    """Count the operations of a network without exits that encodes each article once and outputs only [CLS]."""
    pairs = sum(len(thread.comments) for thread in threads)
    tokens = sum(len(t.tokens) + 2 + len(t.comments.tokens) + len(t.comments) for t in threads)
    hidden = config.hidden_size
    projection, rest = 3 * hidden**2, hidden**2 + 2 * hidden * config.feed_forward_size
    return 2 * (tokens * (config.layers * (projection + rest) - rest) + pairs * rest)


class EnginePool(ProcessPoolExecutor):
    """As in the baseline, the workers hold their input before timing starts."""

    def __init__(self, model: Path, threads: list) -> None:
        super().__init__(CORES, get_context("spawn"), _start_worker, (model, _split_into_shards(threads)))
        self.measure_seconds()  # starts the workers

    def measure_seconds(self, passes: int = 1) -> float:
        """Return the seconds per pass over the threads."""
        started = time.perf_counter()
        list(self.map(_score_shard, [*range(SHARD_COUNT)] * passes))
        return (time.perf_counter() - started) / passes

    def measure_int8_peak(self) -> float:
        return sum(self.map(_measure_core_peak, range(CORES)))
