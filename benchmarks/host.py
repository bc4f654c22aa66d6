"""The CPU time per comment that a GPU waits for: the text stage, and the network stage without its network."""

import argparse
import gc
import time
from pathlib import Path

import pyarrow as pa
import torch

from benchmarks.archive import prepare_threads, read_threads
from benchmarks.machine import describe_machine
from newsim.artifact.directory import load_artifact
from newsim.engines.cuda import CudaEngine
from newsim.features.storage import load_featurizer
from newsim.model.attention import plan_query_blocks
from newsim.model.weights import load_network
from newsim.scoring.chunks import read_chunks, score_chunks, write_chunks
from newsim.scoring.pipeline import TextStage


class EngineWithoutNetwork(CudaEngine):
    def forward(self, batch, trace=None) -> torch.Tensor:
        plan_query_blocks(batch.layout)
        return torch.zeros(len(batch.cls_indices), len(self.network.config.kinds))


def run_text_stage(stage: TextStage, threads: list) -> list[pa.RecordBatch]:
    ids = (pa.array([row["comment_id"] for row in rows], pa.string()) for _, rows in threads)
    return list(write_chunks(zip(ids, prepare_threads(stage, threads), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory that holds weibo")
    parser.add_argument("--model", type=Path, required=True, help="a model that a first run trained")
    options = parser.parse_args()
    torch.set_num_threads(1)
    artifact = load_artifact(options.model)
    warm_up_threads, threads = (read_threads(options.data / "weibo" / name) for name in ("dev", "test"))
    comment_count = sum(len(rows) for _, rows in threads)
    print(describe_machine())

    def time_step(name: str, function):
        gc.freeze()
        started = time.process_time()
        result = function()
        print(f"{name}: {(time.process_time() - started) / comment_count * 1e6:.2f} µs per comment")
        return result

    for uses_context in (True, False)[not artifact.manifest.uses_context :]:
        stage = TextStage(artifact, load_featurizer(artifact))
        stage.context_model = stage.context_model if uses_context else None
        run_text_stage(stage, warm_up_threads)  # other threads, so that no cache holds the timed text
        batches = time_step(f"text stage, context model {uses_context}", lambda s=stage: run_text_stage(s, threads))
    engine, kinds = EngineWithoutNetwork(load_network(artifact), torch.device("cpu")), artifact.manifest.network.kinds
    list(score_chunks(engine, kinds, read_chunks(batches)))
    time_step("network stage without the network", lambda: list(score_chunks(engine, kinds, read_chunks(batches))))


if __name__ == "__main__":
    main()
