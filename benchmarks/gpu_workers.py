"""From raw text to scores, with one worker per core and all of them sharing one GPU, as an executor's tasks do."""

import gc
import time
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.archive import prepare_threads, read_threads
from benchmarks.machine import CORES
from newsim.artifact.directory import load_artifact
from newsim.engines import load_engine
from newsim.features.storage import load_featurizer
from newsim.scoring.pipeline import TextStage, score_threads
from newsim.scoring.prepared_comments import concatenate_prepared_comments

_TIMEOUT_SECONDS = 90
_PASSES = 4


def _run_worker(model: Path, source: Path, device: str, barrier) -> None:
    torch.set_num_threads(1)
    artifact, threads = load_artifact(model), read_threads(source)
    stage, engine = TextStage(artifact, load_featurizer(artifact)), load_engine(artifact, device)
    for context_model in (stage.context_model, None):
        stage.context_model = context_model
        score_threads(
            engine, artifact.manifest.network.kinds, concatenate_prepared_comments(prepare_threads(stage, threads))
        )
        gc.freeze()
        barrier.wait()
        for _ in range(_PASSES):
            score_threads(
                engine, artifact.manifest.network.kinds, concatenate_prepared_comments(prepare_threads(stage, threads))
            )
        barrier.wait()


def measure_worker_rates(model: Path, source: Path, device: str) -> list[float]:
    """Return the comments per second of all workers on `source`, with the context model and without it."""
    context = get_context("spawn")
    barrier = context.Barrier(CORES + 1, timeout=_TIMEOUT_SECONDS)
    workers = [
        context.Process(target=_run_worker, args=(model, source, device, barrier), daemon=True) for _ in range(CORES)
    ]
    for worker in workers:
        worker.start()
    comment_count = sum(len(comments) for _, comments in read_threads(source))
    rates = []
    for _ in range(2):
        barrier.wait()
        started = time.perf_counter()
        barrier.wait()
        rates.append(CORES * _PASSES * comment_count / (time.perf_counter() - started))
    for worker in workers:
        worker.join()
    return rates
