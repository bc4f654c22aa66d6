import copy
import os
import subprocess
import sys
import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from newsim.engines import create_fastest_engine, kernels
from newsim.engines.cuda import CudaEngine
from newsim.engines.devices import find_device
from newsim.engines.int8 import Int8Engine, KernelAttention, is_int8_available
from newsim.engines.ranges import measure_ranges
from newsim.engines.reference import ReferenceEngine
from newsim.errors import InputError
from newsim.model.attention import MaskedAttention
from newsim.model.network import PairNetwork
from newsim.model.packing import pack_threads
from newsim.schema.network_input import NetworkConfig
from newsim.schema.verdicts import KINDS
from tests.random_inputs import create_random_student, generate_random_threads

CPU = torch.device("cpu")
needs_int8 = pytest.mark.skipif(not is_int8_available(), reason="the int8 engine needs an x86 processor")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=["article_once", "cross_encoder", "student"])
def network(request):
    if request.param == "student":
        return create_random_student(exit_fraction=0.3)
    torch.manual_seed(0)
    return PairNetwork(NetworkConfig(request.param, KINDS, 8, True, 100, 128, 3, 2, 256, 256, 1e-12, 2, 3)).eval()


def count_synchronisations(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        function()
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def create_int8_engine(network):
    return Int8Engine(
        copy.deepcopy(network), measure_ranges(network, generate_random_threads(network.config, [30, 30], seed=1), CPU)
    )


def assert_near_reference(engine, network, relative_tolerance):
    threads = generate_random_threads(network.config, [150, 1, 0, 20])
    expected = ReferenceEngine(network, CPU).compute_logits(threads)
    assert np.abs(engine.compute_logits(threads) - expected).mean() < relative_tolerance * expected.std(axis=0).mean()


@pytest.mark.parametrize("cls_only", [False, True])
def test_attention_kernel_equals_masked_attention(network, cls_only):
    batch = pack_threads(generate_random_threads(network.config, [90, 1, 7]), network.config, CPU)
    projected, inverse_scales = torch.randn(len(batch.tokens), 3, 2, 64), np.full((2, 64), 25, np.float32)
    expected = MaskedAttention(batch.layout)(projected)[batch.cls_indices if cls_only else ...].flatten(1)
    attended = KernelAttention(batch.layout)(projected.flatten(1).numpy(), np.copy, inverse_scales, cls_only)
    np.testing.assert_allclose(attended[: len(expected)], 25 * expected + kernels.ZERO_POINT, atol=0.501)


def test_gelu_kernel_is_within_one_quantisation_step():
    values = torch.linspace(-30, 1, 3000) * torch.tensor([[1], [0.1], [-0.1], [-1], [0]])
    scales, quantised = np.empty(len(values), np.float32), np.empty(values.shape, np.uint8)
    kernels.gelu_and_quantise(values.numpy(), scales, quantised)
    error = quantised * scales[:, None] + kernels.GELU_FLOOR - torch.nn.functional.gelu(values).numpy()
    assert (np.abs(error) < scales[:, None] / 2 + 0.0006).all()


@needs_int8
def test_int8_is_near_the_reference(network):
    assert_near_reference(create_int8_engine(network), network, 0.15)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_half_precision_is_near_the_reference(network, device):
    assert_near_reference(CudaEngine(copy.deepcopy(network), torch.device(device)), network, 0.02)


@needs_int8
@pytest.mark.parametrize("threads", [1, 3])
def test_an_int8_result_does_not_depend_on_its_batch(network, threads):
    engine, batch = create_int8_engine(network), generate_random_threads(network.config, [120, 3])
    unbatched = np.concatenate(
        [engine.compute_logits([replace(t, comments=t.comments[[i]])]) for t in batch for i in range(len(t.comments))]
    )
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        reversed_logits = engine.compute_logits(
            [replace(thread, comments=thread.comments[::-1]) for thread in batch[::-1]]
        )
    finally:
        torch.set_num_threads(original_thread_count)
    np.testing.assert_allclose(reversed_logits[::-1], unbatched, atol=1e-5)


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_fused_engine_is_near_the_reference():
    """Without a GPU, Triton's interpreter runs the kernels. It is selected at import, hence the subprocess."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    code = f"from tests.engines.test_engines import check_fused_engine; check_fused_engine({device!r})"
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment, cwd=Path(__file__).parents[2])


def check_fused_engine(device):
    from newsim.engines.fused import FusedEngine, check_kernels

    cross_encoder = PairNetwork(NetworkConfig("cross_encoder", KINDS, 8, True, 100, 48, 1, 2, 64, 256, 1e-12, 2, 3))
    for network, sizes in ((create_random_student(0.3), [9, 1]), (cross_encoder, [2, 1])):
        threads = generate_random_threads(network.config, sizes)
        expected = ReferenceEngine(network, CPU).compute_logits(threads)
        actual = FusedEngine(network, torch.device(device)).compute_logits(threads)
        np.testing.assert_allclose(actual, expected, atol=0.003)
    check_kernels(create_random_student(0).config, torch.device(device))


class HostReadCounter(TorchFunctionMode):
    """Counts the calls that make the host wait on a GPU, given that `numpy()` needs `cpu()` before it there."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        is_blocking = name in ("cpu", "item", "tolist", "nonzero", "masked_select", "__bool__", "__int__", "__index__")
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            is_blocking = any(isinstance(i, list) or getattr(i, "dtype", None) == torch.bool for i in indices)
        self.count += is_blocking or (name == "repeat_interleave" and "output_size" not in kwargs)
        return function(*args, **kwargs or {})


def test_a_batch_synchronises_once_per_exit_and_once_for_its_result(network):
    engine, threads = CudaEngine(network, CPU), generate_random_threads(network.config, [40, 1, 20])
    with HostReadCounter() as counter:
        engine.compute_logits(threads)
    assert counter.count == len(network.config.exits) + 1


@needs_gpu
@pytest.mark.parametrize("create_engine", [CudaEngine, lambda net, device: create_fastest_engine(net, {}, device)])
def test_cuda_reports_the_same_synchronisation_count(network, create_engine):
    engine, threads = create_engine(network, torch.device("cuda")), generate_random_threads(network.config, [40, 20])
    engine.compute_logits(threads)
    assert count_synchronisations(lambda: engine.compute_logits(threads)) == len(network.config.exits) + 1


def test_out_of_memory_halves_the_batch_and_keeps_every_result(network, monkeypatch):
    engine, threads = CudaEngine(network, CPU), generate_random_threads(network.config, [40, 1, 20])
    expected, forward, token_limit = engine.compute_logits(threads), engine.forward, 300

    def forward_with_memory_limit(batch, trace=None):
        if len(batch.tokens) > token_limit:
            raise torch.OutOfMemoryError
        return forward(batch, trace)

    monkeypatch.setattr(engine, "forward", forward_with_memory_limit)
    np.testing.assert_allclose(engine.compute_logits(threads), expected, atol=0.003)
    assert token_limit / 4 < engine.batch_tokens <= token_limit
    token_limit = 0
    with pytest.raises(torch.OutOfMemoryError):
        engine.compute_logits(threads)


def test_a_missing_gpu_is_an_error():
    with pytest.raises(InputError, match="GPU"):
        find_device("cuda:99")


@pytest.mark.parametrize(
    ("driver_cuda", "torch_cuda", "expected"),
    [
        ((12, 4), "13.0", r"supports CUDA 12\.4.*needs CUDA 13; upgrade the driver to 580"),
        ((12, 4), None, "built without CUDA"),
        ((12, 2), "12.8", "finds 0 GPUs"),
        (None, "13.0", "finds 0 GPUs"),
    ],
)
def test_an_unusable_gpu_is_an_error_that_names_the_cause(monkeypatch, driver_cuda, torch_cuda, expected):
    monkeypatch.setattr("newsim.engines.devices.get_driver_cuda_version", lambda: driver_cuda)
    monkeypatch.setattr(torch.version, "cuda", torch_cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InputError, match=expected):
        find_device("cuda")


def test_the_scoring_driver_imports_no_torch():
    code = "import sys, newsim.cli.jobs, newsim.cli.evaluation; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
