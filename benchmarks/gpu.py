"""Checks, times and profiles the GPU path. It needs a model and an archive, and neither Spark nor a network."""

import argparse
import statistics
import time
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.agreement import compare_with_reference
from benchmarks.archive import encode_threads, read_threads
from benchmarks.gpu_workers import measure_worker_rates
from benchmarks.machine import CORES, describe_machine
from benchmarks.pairs import build_pairs
from benchmarks.table import print_row
from newsim.artifact.directory import MANIFEST, ModelArtifact, load_artifact
from newsim.engines import load_engine
from newsim.features.storage import load_featurizer
from newsim.model.flat_threads import FlatThreads, concatenate_flat_threads, flatten_threads
from newsim.model.network import PairNetwork
from newsim.model.packing import pack_threads
from newsim.training.loop import create_autocast_context

ROOT = Path(__file__).parents[1]
PARTS = ["agreement", "engine", "profile", "workers", "training"]
ROUNDS = 5
ENGINE_COPIES = 20  # so that a round takes about as long as the baseline's
TRAINING_STEPS, WARM_UP_STEPS = 300, 10
STEP_THREADS, STEP_COMMENTS = 2, 24


def flatten_for_engine(engine, encoded: list, artifact: ModelArtifact) -> FlatThreads:
    flat = flatten_threads(encoded, artifact.manifest.network)
    return engine.word_table.merge_tokens(flat)[0] if engine.word_table else flat


def time_engine(engine, flat: FlatThreads, pairs: list, vocabulary_size: int) -> float:
    """Return the baseline's pairs per second. Both start from token arrays on the host, and alternate."""
    from benchmarks.gpu_baseline import GpuBaseline  # the workers import this module, and need no transformers

    baseline = GpuBaseline(pairs, vocabulary_size)
    engine.compute_flat_logits(flat)
    rounds = [
        (timeit.timeit(lambda: engine.compute_flat_logits(flat), number=1), baseline.measure_seconds())
        for _ in range(ROUNDS)
    ]
    engine_seconds, baseline_seconds = map(statistics.median, zip(*rounds, strict=True))
    rate, baseline_rate = flat.pair_count / engine_seconds, len(pairs) / baseline_seconds
    size, backend = baseline.setting
    print_row(f"baseline, batches of {size}, {backend.name.lower()}", f"{baseline_rate:,.0f} pairs/s")
    print_row(f"engine {engine.name}", f"{rate:,.0f} pairs/s: {rate / baseline_rate:.1f} times the baseline")
    return baseline_rate


def profile_engine(engine, flat: FlatThreads) -> None:
    engine.compute_flat_logits(flat)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        seconds = timeit.timeit(lambda: engine.compute_flat_logits(flat), number=1)
    kernels = sorted(profiler.key_averages(), key=lambda event: -event.self_device_time_total)
    busy_microseconds = sum(kernel.self_device_time_total for kernel in kernels)
    print_row("kernel time against elapsed time, under the profiler", f"{busy_microseconds / 1e6 / seconds:.0%}")
    for kernel in kernels[:15]:
        print_row(f"`{kernel.key[:70]}`", f"{kernel.self_device_time_total / busy_microseconds:.1%} of kernel time")


def time_training(artifact: ModelArtifact, encoded: list, device: torch.device) -> None:
    """Time optimiser steps of an unpruned 12-layer network on random labels. Each step has a new shape."""
    config = replace(artifact.manifest.network, layers=12, pruned_widths=(), exits=(), words=0)
    network, rng = PairNetwork(config).to(device), np.random.default_rng(0)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-5, fused=True)
    encoded, step_ends = [thread for thread in encoded if len(thread.comments)], []
    for _ in range(WARM_UP_STEPS + TRAINING_STEPS):
        threads = [encoded[index] for index in rng.integers(len(encoded), size=STEP_THREADS)]
        threads = [replace(t, comments=t.comments[rng.integers(len(t.comments), size=STEP_COMMENTS)]) for t in threads]
        with create_autocast_context(device):
            logits = network(pack_threads(threads, config, device))
        labels = torch.randint(len(config.kinds), (len(logits),), device=device)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        assert loss.isfinite().item()
        step_ends.append(time.perf_counter())
    milliseconds = 1000 * np.diff(step_ends)[-TRAINING_STEPS:]
    result = f"median {np.median(milliseconds):.1f} ms, slowest {milliseconds.max():.0f} ms"
    print_row(f"{TRAINING_STEPS} training steps of {STEP_THREADS * STEP_COMMENTS} pairs, 12 layers", result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory that holds weibo/test")
    parser.add_argument("--model", type=Path, required=True, help="a model that a first run trained")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="workers includes engine")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU, so nothing was measured")
    source, parts = options.data / "weibo/test", options.parts
    if not source.is_dir():
        source = ROOT / "examples"
        print("The Weibo data is absent, so this times the sample, which is too small to fill a GPU.")
    artifact, threads = load_artifact(options.model), read_threads(source)
    config, encoded = artifact.manifest.network, encode_threads(load_featurizer(artifact), threads)
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {describe_machine()}, model {artifact.model_id}\n"
    )
    print("| measurement | result |\n|---|---|")

    if "agreement" in parts:
        stored = [load_artifact(path.parent) for path in sorted((ROOT / "tests/stored").rglob(MANIFEST))]
        for model in (*stored, artifact):
            name = f"model {model.model_id}, format {model.manifest.format_version}, against the reference"
            print_row(name, compare_with_reference(model, threads, "cuda"))
    engine = load_engine(artifact, "cuda")
    flat = concatenate_flat_threads([flatten_for_engine(engine, encoded, artifact)] * ENGINE_COPIES)
    if "engine" in parts or "workers" in parts:
        baseline_rate = time_engine(engine, flat, build_pairs(encoded, config), config.vocabulary_size)
    if "workers" in parts:
        torch.cuda.empty_cache()
        rates = measure_worker_rates(options.model, source, "cuda")
        for name, rate in zip(("with", "without"), rates, strict=True):
            result = f"{rate:,.0f} comments/s: {rate / baseline_rate:.1f} times the baseline"
            print_row(f"from text to score, {CORES} workers, {name} the context model", result)
    if "profile" in parts:
        profile_engine(engine, flat)
    if "training" in parts:
        time_training(artifact, encoded, torch.device("cuda"))


if __name__ == "__main__":
    main()
