"""A description of the machine that a benchmark runs on."""

import os
import platform
import re
from pathlib import Path

CORES = len(os.sched_getaffinity(0))


def describe_machine() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", info)
    features = [flag for flag in ("avx2", "avx512_vnni", "avx512_bf16", "amx_int8") if f" {flag}" in info]
    return f"{CORES} core{'s' * (CORES > 1)} of {name[1] if name else platform.machine()} ({', '.join(features)})"
