"""The whole job, from spark-submit to its exit, on a real archive repeated to any size."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.archive import find_file
from tests.tiny_models import ROOT

TOOLS = Path(sys.executable).parent


def build_job_command(*arguments, script_name: str = "score_comments.py") -> list:
    return [TOOLS / "spark-submit", ROOT / "jobs" / script_name, *arguments]


def repeat_archive(source: Path, directory: Path, count: int) -> list:
    """Each copy has new ids and its own titles, so that no pair repeats between copies."""
    articles, comments = (
        pd.read_json(find_file(source, name), lines=True, dtype=False, convert_dates=False)
        for name in ("articles", "comments")
    )
    for name in ("articles", "comments"):
        (directory / name).mkdir(parents=True)
    for copy, first in enumerate(range(0, count, len(comments))):
        renamed = articles.assign(article_id=f"{copy}-" + articles.article_id, title=articles.title + f" {copy}")
        renamed.to_parquet(directory / f"articles/{copy}.parquet", index=False)
        ids = comments.filter(["comment_id", "article_id", "parent_id"])
        renamed = comments.assign(**{name: f"{copy}-" + column for name, column in ids.items()})
        renamed.head(count - first).to_parquet(directory / f"comments/{copy}.parquet", index=False)
    return ["--articles", directory / "articles", "--comments", directory / "comments"]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int  # of the JVM and all Python processes together
    summary: dict


def time_job(source: Path, directory: Path, count: int, model: Path) -> Timing:
    command = build_job_command(
        *repeat_archive(source, directory, count), "--model", model, "--output", directory / "out"
    )
    started, peak = time.perf_counter(), 0
    with (directory / "log").open("w") as log:
        driver = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        while True:
            with suppress(psutil.TimeoutExpired):
                status = driver.wait(2)
                break
            with suppress(psutil.Error):
                peak = max(peak, sum(part.memory_info().rss for part in (driver, *driver.children(recursive=True))))
    seconds = time.perf_counter() - started
    if status:
        raise SystemExit(f"the job failed:\n{(directory / 'log').read_text()[-2000:]}")
    return Timing(seconds, peak, json.loads((directory / "out/last_run.json").read_bytes()))
