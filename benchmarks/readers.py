"""Reading and validating comments in each form, up to the staged copy that a run plans from.

Each tree of code runs in its own process. `--baseline DIRECTORY` compares JSON Lines, CSV and Parquet with another
checkout. `--scaling` gives the time and peak memory of the other forms at two sizes.
"""

import argparse
import contextlib
import json
import os
import pkgutil
import random
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil

ROOT = Path(__file__).resolve().parent.parent
COMMENTS_PER_ARTICLE = 50
HIVE_SETTINGS = ["format=csv", 'header=["comment_id", "article_id", "text", "created_at"]']
# Each name in this checkout and in release 0.3.0.
ENTRY_POINTS = (
    ("schema.columns:COMMENTS", "records.columns:COMMENTS"),
    ("config.loading:load_settings", "config:load_settings"),
    ("spark.commands.inputs:open_input", "spark.runs.inputs:open_input"),
    ("spark.runtime.hadoop_path:HadoopPath", "spark.filesystem:Location"),
    ("spark.runtime.session:start_spark", "spark.session:start_spark"),
    ("spark.sources.ingestion:ingest_source", "spark.sources.intake:take_in"),
    ("spark.storage.staging:Staging", "spark.staging:Staging"),
)


def generate_comments(count: int) -> pd.DataFrame:
    rng = random.Random(0)
    characters = [chr(code) for code in range(0x4E00, 0x5400)]
    texts = ["".join(rng.choices(characters, k=rng.randint(4, 40))) for _ in range(10_007)]
    indices = pd.RangeIndex(count)
    return pd.DataFrame(
        {
            "comment_id": (indices + 10**15).astype(str),
            "article_id": (indices // COMMENTS_PER_ARTICLE).astype(str),
            "text": [texts[index % len(texts)] for index in indices],
            "created_at": pd.date_range("2026-03-05", periods=count, freq="s").astype(str),
        }
    )


def write_lines(comments: pd.DataFrame, path: Path) -> None:
    comments.to_json(path, orient="records", lines=True, force_ascii=False)


def write_responses(comments: pd.DataFrame, path: Path) -> None:
    halves = (comments[: len(comments) // 2], comments[len(comments) // 2 :])
    path.write_text(
        "".join(f'{{"data":{{"list":{half.to_json(orient="records", force_ascii=False)}}}}}' for half in halves),
        "utf-8",
    )


def write_threads(comments: pd.DataFrame, path: Path) -> None:
    records = comments.drop(columns="article_id").to_dict("records")
    with path.open("w", encoding="utf-8") as file:
        for start in range(0, len(records), COMMENTS_PER_ARTICLE):
            thread = [
                records[index] | {"replies": [records[index + 1]]}
                for index in range(start, start + COMMENTS_PER_ARTICLE, 2)
            ]
            print(json.dumps({"id": start, "title": "标题", "comments": thread}, ensure_ascii=False), file=file)


def write_mongodb(comments: pd.DataFrame, path: Path) -> None:
    write_lines(comments.assign(comment_id=[{"$numberLong": value} for value in comments.comment_id]), path)


def write_tsv(comments: pd.DataFrame, path: Path) -> None:
    comments.assign(text=comments.text + "\\n").to_csv(path, sep="\t", index=False)


def write_without_ids(comments: pd.DataFrame, path: Path) -> None:
    times = "Thu Mar 05 " + comments.created_at.str[11:] + " +0800 2026"
    comments.assign(created_at=times).drop(columns="comment_id").to_csv(path, index=False)


# By name: the file's name, its writer and its settings.
Form = tuple[str, Callable[[pd.DataFrame, Path], None], list[str]]
PLAIN_FORMS: dict[str, Form] = {
    "JSON Lines": ("plain.jsonl", write_lines, []),
    "CSV": ("plain.csv", lambda comments, path: comments.to_csv(path, index=False), []),
    "Parquet": ("plain.parquet", lambda comments, path: comments.to_parquet(path), []),
}
OTHER_FORMS: dict[str, Form] = {
    "appended API responses": ("responses.json", write_responses, []),
    "replies in comments in articles": ("threads.jsonl", write_threads, []),
    "pandas' columns": ("pandas.json", lambda comments, path: comments.to_json(path, force_ascii=False), []),
    "MongoDB": ("mongodb.jsonl", write_mongodb, []),
    "TSV with backslash escapes": ("escaped.tsv", write_tsv, ["escape=backslash"]),
    "Hive": (
        "hive",
        lambda comments, path: comments.to_csv(path, sep="\x01", index=False, header=False),
        HIVE_SETTINGS,
    ),
    "no ids, Weibo's times": ("no-ids.csv", write_without_ids, []),
}


def serve_reads(staging_directory: str) -> None:
    """Read each file that a line of stdin names, with the newsim on the path, and print its row count."""
    is_release_0_3 = Path("newsim/spark/staging.py").exists()
    comments, load_settings, open_input, create_path, start_spark, ingest_source, create_staging = (
        pkgutil.resolve_name(f"newsim.{names[is_release_0_3]}") for names in ENTRY_POINTS
    )
    spark = start_spark("Asia/Shanghai")
    for line in sys.stdin:
        path, overrides = json.loads(line)
        settings = load_settings(None, [f"input.comments.{pair}" for pair in overrides], {"comments": path})
        staging = create_staging(create_path(spark, staging_directory))
        rows = ingest_source(open_input(spark, settings, comments), staging, settings.input).rows
        print(rows.where("_reason IS NULL").count(), flush=True)


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.0f} s of CPU), {self.peak_megabytes:,.0f} MB"


class ReaderProcess:
    def __init__(self, checkout: Path, staging_directory: Path) -> None:
        command = [sys.executable, __file__, "--serve", str(staging_directory)]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        self._process = psutil.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=checkout, env=environment, text=True
        )

    def _measure_memory(self) -> int:
        """Return the resident bytes of the driver, the JVM and the Python workers."""
        resident_bytes = 0
        for process in (self._process, *self._process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                resident_bytes += process.memory_info().rss
        return resident_bytes

    def _measure_cpu_seconds(self) -> float:
        """Return the CPU time of all processes and their finished children, which other load affects little."""
        cpu_seconds = 0.0
        for process in (self._process, *self._process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                cpu_seconds += sum(process.cpu_times()[:4])
        return cpu_seconds

    def measure_read(self, path: Path, overrides: list[str], expected_count: int) -> Measurement:
        start_cpu_seconds = self._measure_cpu_seconds()
        start_time, peak_bytes = time.perf_counter(), self._measure_memory()
        print(json.dumps([str(path), overrides]), file=self._process.stdin, flush=True)
        while not select.select([self._process.stdout], [], [], 0.5)[0]:
            peak_bytes = max(peak_bytes, self._measure_memory())
        seconds, reply = time.perf_counter() - start_time, self._process.stdout.readline()
        if reply.strip() != str(expected_count):
            raise SystemExit(f"{path.name} gave {reply.strip() or 'no'} valid rows, expected {expected_count}")
        return Measurement(seconds, self._measure_cpu_seconds() - start_cpu_seconds, peak_bytes / 2**20)

    def close(self) -> None:
        self._process.communicate()


def compare_with_baseline(baseline: Path, directory: Path, count: int, repeat_count: int) -> None:
    comments = generate_comments(count)
    readers = [
        ReaderProcess(checkout, directory / f"staging-{index}") for index, checkout in enumerate((baseline, ROOT))
    ]
    print(f"| {count:,} comments | baseline | this checkout | ratio |\n|---|---|---|---|")
    for name, (file_name, write_file, overrides) in PLAIN_FORMS.items():
        write_file(comments[:1000], directory / f"warmup-{file_name}")
        write_file(comments, directory / file_name)
        for reader in readers:
            reader.measure_read(directory / f"warmup-{file_name}", overrides, min(count, 1000))
        timings = [
            [reader.measure_read(directory / file_name, overrides, count) for reader in readers]
            for _ in range(repeat_count)
        ]
        before, after = map(min, zip(*timings, strict=True))
        print(f"| {name} | {before} | {after} | {after.seconds / before.seconds:.2f} |", flush=True)
    for reader in readers:
        reader.close()


def measure_scaling(directory: Path, count: int, forms: dict[str, Form]) -> None:
    """The small sizes run first, because the JVM does not return the memory that a large one took."""
    reader = ReaderProcess(ROOT, directory / "staging")
    results: dict[str, list[Measurement]] = {name: [] for name in forms}
    for size in (100, count // 10, count):
        comments = generate_comments(size)
        for name, (file_name, write_file, overrides) in forms.items():
            write_file(comments, directory / file_name)
            results[name].append(reader.measure_read(directory / file_name, overrides, size))
            (directory / file_name).unlink()
    reader.close()
    print(f"| form | {count // 10:,} comments | {count:,} comments |\n|---|---|---|")
    for name, (_warmup, small, large) in results.items():
        print(f"| {name} | {small} | {large} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--forms", nargs="+", choices=OTHER_FORMS, default=list(OTHER_FORMS))
    parser.add_argument("--count", type=int, default=1_000_000, help="a multiple of 500")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve_reads(options.serve)
        return
    with tempfile.TemporaryDirectory() as directory:
        if options.baseline:
            compare_with_baseline(options.baseline.resolve(), Path(directory), options.count, options.repeats)
        if options.scaling or not options.baseline:
            measure_scaling(Path(directory), options.count, {name: OTHER_FORMS[name] for name in options.forms})


if __name__ == "__main__":
    main()
