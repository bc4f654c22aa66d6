"""Time the review page and `newsim override --file` on a generated output: python -m benchmarks.review [COMMENTS]."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from newsim.analysis.review.server import create_app
from tests.analysis.outputs import create_output


@contextmanager
def print_duration(name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{name}: {time.perf_counter() - started:.2f} s", flush=True)


def measure_output(output_directory: Path, comment_count: int) -> None:
    with print_duration("read the flags, at the start and after each commit"):
        client = create_app(str(output_directory), "Asia/Shanghai").test_client()
    for path in ("/", "/?channel=体育", "/sample"):
        with print_duration(f"GET {path}"):
            assert client.get(path).status_code == 200
    file = output_directory.with_name("decisions.csv")
    for name, step in (("adjacent", 1), ("scattered", comment_count // 1000)):
        verdict = "relevant" if name == "adjacent" else "off_topic"
        file.write_text("comment_id,verdict\n" + "".join(f"g{index * step},{verdict}\n" for index in range(1000)))
        command = [sys.executable, "-m", "newsim", "override", "--output", str(output_directory), "--file", str(file)]
        with print_duration(f"override 1,000 {name} comments"):
            subprocess.run(command, check=True, capture_output=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
    with tempfile.TemporaryDirectory() as directory:
        measure_output(create_output(Path(directory, "output"), count, flagged_fraction=0.04), count)
