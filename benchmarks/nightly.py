"""What the archive's size costs: an incremental run, files already read, one large thread, and the analysts' commands.

The runs use a tiny network, so that inference does not hide the cost of the tables.
"""

import argparse
import json
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.commands import time_analysis, time_process
from benchmarks.job import build_job_command
from benchmarks.machine import CORES, describe_machine
from tests.tiny_models import EXAMPLES, train_tiny_model, write_encoder, write_jsonl

NEW_COMMENT_COUNT, THREAD_SIZE, FILE_COUNT = 10_000, 2_000, 1_000


def write_archive(directory: Path, start_id: int, count: int, thread_size: int, variants: int = 1) -> list[str]:
    """Write the sample under new ids, and return the job's flags.

    Each article has its own title, and `variants` forms of each sample comment."""
    numbers = np.arange(start_id, start_id + count)
    texts = pd.read_json(EXAMPLES / "comments.jsonl", lines=True).text.to_numpy()
    comments = pd.DataFrame(
        {"comment_id": numbers, "article_id": numbers // thread_size, "author_id": numbers * 7919 % 300_000}
    )
    comments["text"] = texts[numbers % len(texts)] + (comments.article_id + numbers // len(texts) % variants).astype(
        str
    )
    comments["parent_id"] = np.where(numbers % 3 == 1, numbers - 1, 0)
    comments["created_at"] = 1_700_000_000 + numbers * 20
    sample = pd.read_json(EXAMPLES / "articles.jsonl", lines=True)
    ids = comments.article_id.unique()
    articles = sample.iloc[ids % len(sample)].assign(
        article_id=ids, title=lambda rows: rows.title + rows.article_id.astype(str)
    )
    directory.mkdir()
    articles[["article_id", "title", "body", "channel"]].to_parquet(directory / "articles.parquet", index=False)
    comments.to_parquet(directory / "comments.parquet", index=False, row_group_size=100_000)
    return ["--articles", str(directory / "articles.parquet"), "--comments", str(directory / "comments.parquet")]


def time_incremental_runs(directory: Path, model: Path) -> Path:
    output, stored_count, times = directory / "out", 0, []
    for size in (200_000, 2_000_000):
        archive = write_archive(directory / f"to-{size}", stored_count, size - stored_count, THREAD_SIZE)
        backfill_seconds = time_process(
            *build_job_command(*archive, "--model", model, "--output", output, "--set", "scoring.chunk_size=500000")
        )
        # New comments, and edits to the 200 latest ones.
        increment = write_archive(directory / f"night-{size}", size - 200, NEW_COMMENT_COUNT, THREAD_SIZE, variants=40)
        times.append(time_process(*build_job_command(*increment, "--output", output)))
        stages = json.loads((output / "last_run.json").read_bytes())["stage_seconds"]
        print(
            f"{times[-1]:6.1f} s  {NEW_COMMENT_COUNT:,} onto {size:,} (backfill: {backfill_seconds:.0f} s) {stages}",
            flush=True,
        )
        stored_count = size - 200 + NEW_COMMENT_COUNT
    print(f"{times[1] / times[0]:6.2f}    times as long", flush=True)
    return output


def time_skipped_files(directory: Path, model: Path) -> None:
    """Time a run with one new file, beside 1 and beside FILE_COUNT files that were already read."""
    articles = write_archive(directory / "file-articles", 0, 1, THREAD_SIZE)[:2]
    for file_count in (1, FILE_COUNT):
        days, output = directory / f"days-{file_count}", directory / f"days-{file_count}-out"
        for indices, flags in ((range(file_count), [*articles, "--model", model]), ([file_count], [])):
            for index in indices:
                write_jsonl(days / f"{index}.jsonl", [{"comment_id": index, "article_id": 0, "text": "地铁很方便"}])
            seconds = time_process(*build_job_command("--comments", days, "--output", output, *flags))
        print(f"{seconds:6.1f} s  one new file after {file_count:,} that were read", flush=True)


def monitor_large_thread(directory: Path, model: Path) -> None:
    archive = write_archive(directory / "thread", 0, 500_000, 500_000, variants=30)
    driver = psutil.Popen(
        build_job_command(
            *archive, "--model", model, "--output", directory / "thread-out", "--set", "scoring.chunk_size=500000"
        )
    )
    peak_bytes, busy_counts, cpu_seconds = 0, [], {}
    while driver.poll() is None:
        time.sleep(1)
        busy_count = 0
        with suppress(psutil.Error):
            for worker in (child for child in driver.children(recursive=True) if "pyspark.daemon" in child.cmdline()):
                peak_bytes, used = max(peak_bytes, worker.memory_info().rss), sum(worker.cpu_times()[:2])
                busy_count += used - cpu_seconds.get(worker.pid, used) > 0.3
                cpu_seconds[worker.pid] = used
        busy_counts += [busy_count] * bool(busy_count)
    assert driver.returncode == 0
    print(
        f"one article, 500,000 comments: {np.mean(busy_counts):.2f} of {CORES} workers busy on average "
        f"while any was; the largest used {peak_bytes / 2**30:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", type=Path, help="for the large thread, whose memory depends on it (default: the tiny one)"
    )
    parser.add_argument("--keep", type=Path, help="work in this new directory, and leave it")
    options = parser.parse_args()
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.keep or Path(temporary_directory)
        tiny_model = train_tiny_model(
            directory / "model", write_encoder(directory / "encoder"), archive_pairs=0, reminder_pairs=0
        ).directory
        for name, seconds in time_analysis(time_incremental_runs(directory, tiny_model), "1999999").items():
            print(f"{seconds:6.1f} s  {name}", flush=True)
        time_skipped_files(directory, tiny_model)
        monitor_large_thread(directory, options.model or tiny_model)


if __name__ == "__main__":
    main()
