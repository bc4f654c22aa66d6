import os
import shutil
from pathlib import Path

import psutil
import pytest

from tests.harness import CliHarness, make_comment
from tests.slow.processes import build_submit_command, start_process_group, wait_until
from tests.tiny_models import EXAMPLES, read_jsonl

# The driver is killed as soon as the file appears. The first four interrupt a first run, the rest an incremental run.
FIRST_RUN_POINTS = [
    "_staging/*/articles",
    "models/.*partial*",
    "article_features/_delta_log/*0.json",
    "_staging/*/scores",
]
INCREMENTAL_RUN_POINTS = [
    "_lease/*",
    "article_features/_delta_log/*2.json",
    "deletions/_delta_log/*1.json",
    "comment_relevance/_delta_log/*2.json",
    "comment_relevance/_delta_log/*3.json",
    "scoring_runs/_delta_log/*2.json",
]


@pytest.fixture(scope="module")
def incremental_run(sample_harness, tmp_path_factory):
    """The result of an uninterrupted run with edits, deletions and additions, and that run's flags."""
    harness = CliHarness(tmp_path_factory.mktemp("night"), None)
    shutil.copytree(sample_harness.output, harness.output)
    articles = harness.write_input(
        [{"article_id": "a01", "title": "改了标题"}, {"article_id": "late", "title": "迟到的新闻"}]
    )
    comments = [
        row | {"text": row["text"] + "吗", "updated_at": "2026-04-01"}
        for row in read_jsonl(EXAMPLES / "comments.jsonl")[::5]
    ]
    comments = harness.write_input(
        [*comments, make_comment("c002", deleted=True, updated_at="2026-04-01"), make_comment("new", article_id="a02")]
    )
    harness.score(articles, comments)
    return harness, ["--articles", articles, "--comments", comments, "--set", "scoring.chunk_size=40"]


def build_first_run_flags(sample_harness):
    return [
        "--articles",
        EXAMPLES / "articles.jsonl",
        "--comments",
        sample_harness.directory / "input-0.jsonl",
        "--model",
        sample_harness.model,
    ]


def test_a_killed_run_leaves_no_scratch_directory_and_no_public_file(sample_copy):
    harness, previous_umask = sample_copy, os.umask(0o077)
    old_paths = set(harness.output.rglob("*"))
    flags = ["--comments", harness.write_input([make_comment("c001", deleted=True, updated_at="2026-04-01")])]
    try:
        with start_process_group(
            build_submit_command(*flags, "--output", harness.output), harness.directory / "log"
        ) as driver:
            wait_until(lambda: any(harness.output.glob("deletions/_delta_log/*1.json")) or driver.poll() is not None)
            assert driver.poll() is None, (harness.directory / "log").read_text()
            open_files = [file for child in psutil.Process(driver.pid).children() for file in child.open_files()]
    finally:
        os.umask(previous_umask)
    scratch_directories = [Path(file.path).parent for file in open_files if file.path.endswith("newsim.lock")]
    assert [directory.exists() for directory in scratch_directories] == [True, True]
    assert [path for path in set(harness.output.rglob("*")) - old_paths if path.stat().st_mode & 0o077] == []

    assert harness.run("score", *flags) == 0
    assert not any(directory.exists() for directory in scratch_directories)
    assert "c001" not in harness.read_comments()
    harness.assert_scores_are_current()
    assert sorted(run["status"] for run in harness.read_rows("scoring_runs")) == ["killed", "succeeded", "succeeded"]


@pytest.mark.slow
@pytest.mark.parametrize("point", FIRST_RUN_POINTS + INCREMENTAL_RUN_POINTS)
def test_a_rerun_after_sigkill_gives_the_same_table(harness, sample_harness, incremental_run, point):
    expected, arguments = (
        (sample_harness, build_first_run_flags(sample_harness)) if point in FIRST_RUN_POINTS else incremental_run
    )
    if point in INCREMENTAL_RUN_POINTS:
        shutil.copytree(sample_harness.output, harness.output)
    with start_process_group(
        build_submit_command(*arguments, "--output", harness.output), harness.directory / "log"
    ) as driver:
        wait_until(lambda: any(harness.output.glob(point)) or driver.poll() is not None, poll_seconds=0.002)
        assert driver.poll() is None, (harness.directory / "log").read_text()
    assert harness.run("score", *arguments) == 0
    harness.assert_equals(expected)
    runs = harness.read_rows("scoring_runs")
    assert len({run["run_id"] for run in runs}) == len(runs)
    if point not in (INCREMENTAL_RUN_POINTS[0], INCREMENTAL_RUN_POINTS[-1]):
        assert [run["status"] for run in runs].count("killed") == 1
    assert not (harness.output / "_staging").exists()


@pytest.mark.slow
def test_two_runs_started_together(harness, sample_harness):
    command = build_submit_command(
        *build_first_run_flags(sample_harness), "--output", harness.output, "--set", "scoring.lock_wait_seconds=10"
    )
    with (
        start_process_group(command, harness.directory / "first") as first,
        start_process_group(command, harness.directory / "second") as second,
    ):
        assert sorted([first.wait(600), second.wait(600)]) in ([0, 4], [0, 0])
    harness.assert_equals(sample_harness)
    logs = (harness.directory / "first").read_text() + (harness.directory / "second").read_text()
    assert "waiting up to 10 s" in logs
    assert not any(row["text"] in logs for row in harness.read_rows() if len(row["text"]) > 5)
