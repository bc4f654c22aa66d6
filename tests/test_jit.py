import os
import subprocess
import sys
import zipfile

from tests.tiny_models import ROOT

KERNEL_MODULE = "from newsim.jit import compile_kernel\n@compile_kernel\ndef increment(value):\n    return value + 1\n"


def test_zipped_kernel_runs_without_a_writable_home_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("kernels.py", KERNEL_MODULE)
    environment = {"HOME": os.devnull, "PYTHONPATH": f"{ROOT}:{tmp_path}/code.zip"}
    command = [sys.executable, "-c", "import kernels; print(kernels.increment(1))"]
    assert subprocess.check_output(command, env=environment, text=True) == "2\n"
