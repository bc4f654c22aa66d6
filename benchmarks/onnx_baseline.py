"""The paper's network in ONNX Runtime int8, on pairs sorted by length. Without VNNI it is faster than OpenVINO."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks.machine import CORES
from benchmarks.pairs import Pair, build_padded_batches, sort_by_length
from benchmarks.torch_baselines import BATCH_SIZES, export_cross_encoder


class OnnxBaseline:
    """Tries one call on all cores and one call per core at several batch sizes, and keeps the fastest."""

    def __init__(self, sample: Sequence[Pair], directory: Path) -> None:
        onnxruntime.disable_telemetry_events()
        exported = torch.onnx.export(export_cross_encoder(sample), verbose=False).model_proto
        fused_path, path = directory / "fused.onnx", directory / "int8.onnx"
        optimize_model(exported, opt_level=0).save_model_to_file(str(fused_path))
        quantize_dynamic(fused_path, path, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
        trials = {}
        for self._call_count in {1, CORES}:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = CORES // self._call_count
            self._session = onnxruntime.InferenceSession(path, options)
            for self._size in BATCH_SIZES:
                self.measure_seconds(sample[:8])
                trials[self._call_count, self._size, self._session] = self.measure_seconds(sample)
        self._call_count, self._size, self._session = min(trials, key=trials.get)
        self.setting = f"ONNX Runtime int8, {self._call_count} concurrent calls, batches of {self._size}"

    def measure_seconds(self, pairs: Sequence[Pair]) -> float:
        names = [port.name for port in self._session.get_inputs()]
        feeds = [dict(zip(names, b, strict=True)) for b in build_padded_batches(sort_by_length(pairs), self._size)]
        started = time.perf_counter()
        with ThreadPoolExecutor(self._call_count) as pool:
            list(pool.map(lambda feed: self._session.run(None, feed), feeds))
        return time.perf_counter() - started
