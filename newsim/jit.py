"""Compilation of numeric loops by numba."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import numba


def compile_kernel(function: Callable[..., Any], fastmath: bool = False) -> Any:
    """Compile `function` at its first call. `fastmath` lets the compiler reorder floating-point operations."""
    options: dict[str, Any] = {"fastmath": fastmath, "nogil": True, "error_model": "numpy"}
    try:
        kernel: Any = numba.njit(function, cache=True, **options)
        # For zipped code numba selects a directory under the home directory, and does not check that it is writable.
        os.makedirs(kernel.stats.cache_path, exist_ok=True)
        tempfile.TemporaryFile(dir=kernel.stats.cache_path).close()
    except (RuntimeError, OSError):  # an executor may have no writable cache directory
        return numba.njit(function, **options)
    return kernel


def compile_fastmath_kernel(function: Callable[..., Any]) -> Any:
    return compile_kernel(function, fastmath=True)
