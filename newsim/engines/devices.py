"""Resolution of the `scoring.device` setting to a torch device, and diagnosis of a GPU that torch cannot use."""

import ctypes

import torch

from newsim.errors import InputError

# The first NVIDIA driver branch for each major CUDA version.
_MIN_DRIVER_VERSIONS = {12: 525, 13: 580}


def get_driver_cuda_version() -> tuple[int, int] | None:
    """Return the newest CUDA version that the NVIDIA driver supports, or None without a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def find_driver_mismatch() -> str | None:
    """Return why the installed torch cannot use the installed NVIDIA driver, or None."""
    if (supported := get_driver_cuda_version()) is None:
        return None
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA; install a CUDA build"
    if (required := int(torch.version.cuda.partition(".")[0])) <= supported[0]:
        return None
    upgrade = f" to {_MIN_DRIVER_VERSIONS[required]} or later" if required in _MIN_DRIVER_VERSIONS else ""
    return (
        f"the NVIDIA driver supports CUDA {supported[0]}.{supported[1]}, but torch {torch.__version__} needs CUDA "
        f"{required}; upgrade the driver{upgrade}, or install a torch built for CUDA {supported[0]}"
    )


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    # device_count() alone also counts GPUs whose driver is too old.
    gpu_count = torch.cuda.device_count() if device.type == "cuda" and torch.cuda.is_available() else 0
    if device.type == "cuda" and (device.index or 0) >= gpu_count:
        cause = find_driver_mismatch() or f"torch finds {gpu_count} GPUs; check the machine with `newsim doctor`"
        raise InputError(f"device={name} is not available: {cause}, or set scoring.device=cpu")
    return device
