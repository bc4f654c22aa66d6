"""What newsim may delete or expose in the output directory."""

import errno
import json
import os
import time
from datetime import datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from newsim.config.loading import load_settings
from newsim.errors import describe_failure
from newsim.spark.commands import score
from newsim.spark.storage.lineage import describe_lineage
from tests.harness import ARTICLES, make_comment


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("name", ["_staging", "_journal", "rejects"])
def test_a_directory_of_another_program_is_left_alone(harness, name, capsys):
    write_deltalake(harness.output / name, pa.table({"mine": [1]}))
    before = read_files(harness.output)
    inputs = ["--articles", harness.write_input(ARTICLES), "--comments", harness.write_input([make_comment("1")])]
    assert harness.run("score", *inputs, "--model", harness.model) == 2
    assert f"holds {name}, which newsim did not create" in capsys.readouterr().err
    assert harness.run("erase", "--comment", "1") == 2
    assert read_files(harness.output) == before


@pytest.mark.slow
def test_compaction_keeps_old_files_for_the_retention_that_was_last_given(sample_copy):
    table_directory, before = sample_copy.output / "comment_relevance", sample_copy.read_comments()
    old_files = {days: table_directory / f"part-{days}.parquet" for days in (10, 40)}
    for days, file in old_files.items():
        file.touch()
        os.utime(file, (0, time.time() - days * 86400))
    for arguments in (["--retain-hours", 720], []):
        assert sample_copy.run("compact", *arguments) == 0
        assert (old_files[10].exists(), old_files[40].exists()) == (True, False)
    assert sample_copy.run("compact", "--retain-hours", 0) == 0
    assert len(list(table_directory.glob("*.parquet"))) == len(DeltaTable(table_directory).file_uris()) == 1
    assert sample_copy.read_comments() == before


def test_a_failure_is_one_line_without_a_cell(spark, sample_copy, monkeypatch, capsys):
    monkeypatch.delenv("NEWSIM_TRACEBACK")
    failures = {
        "no space is left": lambda *_: spark._jvm.java.io.FileOutputStream("/dev/full").write(1),
        "unexpected ": lambda *_: spark.sql("SELECT assert_true(false, '秘密')").collect(),
    }
    for expected, fail in failures.items():
        monkeypatch.setattr(score, "ingest_source", fail)
        summary = sample_copy.score(None, [make_comment("new")], status=1)
        assert summary["error"].startswith(expected)
        timestamp, message = capsys.readouterr().err.split(" ", 1)
        assert datetime.strptime(timestamp, "%Y-%m-%dT%H:%M:%S%z").tzinfo
        assert message == f"newsim: error: {summary['error']}\n"
        assert "秘密" not in json.dumps(summary, ensure_ascii=False)
    assert describe_failure(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))).startswith("no space is left")


def test_lineage_holds_no_credentials():
    locations = ["jdbc:mysql://localhost/site?password=secret", "s3a://key:secret@bucket/comments"]
    settings = json.loads(describe_lineage(load_settings(None, flags={"comments": locations}))["settings"])
    assert settings == {"comments": ["jdbc:mysql://localhost/site", "s3a://bucket/comments"]}
