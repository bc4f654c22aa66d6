"""Every command and the Python API, on a small and a large input, start-up included.

The commands use tiny networks, so that inference does not hide their own cost.
"""

import argparse
import subprocess
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

from benchmarks.job import TOOLS, repeat_archive
from benchmarks.machine import describe_machine
from benchmarks.speed import list_text_triples, read_threads
from newsim import load_model
from newsim.analysis.views import load_view_queries
from tests.tiny_models import read_jsonl, train_tiny_model, write_encoder

SIZES = (1_000, 200_000)
ONE_PAIR = ("地铁三号线明年开通", "线路连接火车南站与大学城。", "去大学城方便多了")


def time_process(*command) -> float:
    started = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{process.stderr[-2000:]}")
    return time.perf_counter() - started


def time_newsim(output: Path, *arguments) -> float:
    return time_process(TOOLS / "newsim", *arguments, "--output", output)


def time_analysis(output: Path, comment_id: str) -> dict[str, float]:
    newsim = partial(time_newsim, output)
    return {
        "sql, the slowest view": max(newsim("sql", f"SELECT * FROM {view} LIMIT 1000") for view in load_view_queries()),
        "explain": newsim("explain", comment_id),
        "report": newsim("report", "--to", output.parent / "report.html"),
        "label export": newsim("label", "export", "--to", tempfile.mkdtemp(dir=output.parent)),
    }


def time_commands(
    source: Path, directory: Path, size: int, live_model: Path, candidate_model: Path
) -> dict[str, float]:
    archive, output = repeat_archive(source, directory, size), directory / "out"
    comment_id = f"0-{read_jsonl(source / 'comments.jsonl')[0]['comment_id']}"

    newsim = partial(time_newsim, output)
    return {
        "doctor": newsim("doctor", *archive, "--model", live_model),
        "score": newsim("score", *archive, "--model", live_model),
        "score, with nothing new": newsim("score", *archive),
        **time_analysis(output, comment_id),
        "override": newsim("override", comment_id, "--verdict", "relevant"),
        "candidate": newsim("candidate", "--model", candidate_model),
        "compare": newsim("compare"),
        "promote": newsim("promote", "--model", candidate_model),
        "erase": newsim("erase", "--comment", comment_id),
        "compact": newsim("compact"),
    }


def time_api(source: Path, directory: Path) -> dict[str, str]:
    pairs, newsim = list_text_triples(read_threads(source)), TOOLS / "newsim"
    model = load_model(directory)
    model.score_pairs(pairs[:100])
    single_seconds, batch_seconds = (
        min(timeit.repeat(lambda part=part: model.score_pairs(part), number=1, repeat=repeat))
        for part, repeat in (([ONE_PAIR], 20), (pairs, 1))
    )
    pair_flags = ("--title", ONE_PAIR[0], "--comment", ONE_PAIR[2])
    label_flags = ("--articles", source / "articles.jsonl", "--labels", source / "labels.jsonl")
    return {
        "score_pairs, one pair": f"{1e3 * single_seconds:.0f} ms",
        f"score_pairs, {len(pairs):,} pairs": f"{batch_seconds:.1f} s",
        "newsim check": f"{time_process(newsim, 'check', '--model', directory, *pair_flags):.1f} s",
        "newsim evaluate": f"{time_process(newsim, 'evaluate', '--model', directory, *label_flags):.0f} s",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory that holds weibo/test")
    parser.add_argument("--model", type=Path, required=True, help="for the API, check and evaluate")
    options = parser.parse_args()
    source = options.data / "weibo/test"
    print(
        describe_machine(),
        *(f"{name}: {seconds}" for name, seconds in time_api(source, options.model).items()),
        sep="\n",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        encoder = write_encoder(directory / "encoder")
        models = [train_tiny_model(directory / f"model-{seed}", encoder, seed=seed).directory for seed in (0, 1)]
        small, large = (time_commands(source, directory / str(size), size, *models) for size in SIZES)
    print("\n| command | seconds on {:,} comments | on {:,} |\n|---|---|---|".format(*SIZES))
    for name in small:
        print(f"| {name} | {small[name]:.1f} | {large[name]:.1f} |")


if __name__ == "__main__":
    main()
