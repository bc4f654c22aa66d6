"""The paper's network in OpenVINO int8, on pairs sorted by length."""

import sys
import time
from collections.abc import Sequence

# Without this module, OpenVINO and NNCF fall back to stubs that send nothing.
sys.modules["openvino_telemetry"] = None

import nncf
import openvino

from benchmarks.pairs import Pair, build_padded_batches, sort_by_length
from benchmarks.torch_baselines import BATCH_SIZES, export_cross_encoder


class OpenVinoBaseline:
    """Tries latency and throughput modes at several batch sizes, and keeps the fastest."""

    def __init__(self, sample: Sequence[Pair]) -> None:
        model = openvino.convert_model(export_cross_encoder(sample))
        model.reshape({port: [-1, -1] for port in model.inputs})
        names = [port.any_name for port in model.inputs]
        calibration = nncf.Dataset(
            [dict(zip(names, batch, strict=True)) for batch in build_padded_batches(sample[:16], 2)]
        )
        quantised = nncf.quantize(model, calibration, model_type=nncf.ModelType.TRANSFORMER, subset_size=8)
        trials = {}
        for mode in ("LATENCY", "THROUGHPUT"):
            queue = openvino.AsyncInferQueue(
                openvino.Core().compile_model(quantised, "CPU", {"PERFORMANCE_HINT": mode})
            )
            for self._size in BATCH_SIZES:
                self._queue = queue
                self.measure_seconds(sample[:8])
                trials[mode, self._size, queue] = self.measure_seconds(sample)
        mode, self._size, self._queue = min(trials, key=trials.get)
        self.setting = f"OpenVINO int8, {mode.lower()} mode, batches of {self._size}"

    def measure_seconds(self, pairs: Sequence[Pair]) -> float:
        batches = build_padded_batches(sort_by_length(pairs), self._size)
        started = time.perf_counter()
        for batch in batches:
            self._queue.start_async(batch)
        self._queue.wait_all()
        return time.perf_counter() - started
