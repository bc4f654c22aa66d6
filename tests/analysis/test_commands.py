import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from deltalake import DeltaTable
from openpyxl import load_workbook
from wcwidth import wcswidth

from newsim.analysis.context import query_context
from newsim.analysis.formats import format_csv, format_json
from newsim.analysis.warehouse import Warehouse
from newsim.schema.columns import LABELS
from tests.harness import INJECTION_TEXT, CliHarness, ingest_file
from tests.tiny_models import EXAMPLES, ROOT

QUERY = "SELECT comment_id, text, -1.5 AS number, 'end' AS last FROM comment_relevance ORDER BY comment_id LIMIT 5"


def run_and_capture(harness, capsys, *arguments, status=0):
    assert harness.run(*arguments) == status
    captured = capsys.readouterr()
    return captured.err if status else captured.out


def test_sql_needs_no_java(sample_harness):
    command = [sys.executable, "-m", "newsim", "sql", "--output", sample_harness.output, "--format", "json", QUERY]
    process = subprocess.run(command, env={"PATH": "", "LANG": "C"}, capture_output=True, check=True)
    assert json.loads(process.stdout)[0] == {"comment_id": "007", "text": INJECTION_TEXT, "number": -1.5, "last": "end"}


def test_a_table_is_aligned_and_has_no_control_characters(sample_harness, capsys):
    lines = run_and_capture(sample_harness, capsys, "sql", QUERY).splitlines()
    assert len({wcswidth(line) for line in lines[2:]}) == 1
    assert "\x1b" not in lines[2]


def test_csv_holds_no_formula(sample_harness, capsys):
    text = run_and_capture(sample_harness, capsys, "sql", "--format", "csv", QUERY)
    assert text.startswith("\ufeff")
    expected_text = "'" + INJECTION_TEXT.replace("\x1b", " ")
    assert list(csv.reader(io.StringIO(text)))[1] == ["007", expected_text, "-1.5", "end"]
    for start in ("+1", "-1", "@a", "\t=1", " =1", "＝1"):
        assert format_csv(["=name"], [[start]]).split("\r\n")[:2] == ["\ufeff'=name", f"'{start}"]


def test_json_keeps_every_column_and_stays_valid():
    assert json.loads(format_json(["a", "a"], [[float("nan"), 2]])) == [{"a": None, "a_1": 2}]


def test_an_override_without_spark_is_in_the_change_feed_at_once(sample_copy, capsys):
    cursor = json.loads(run_and_capture(sample_copy, capsys, "changes", "--format=json"))[-1]["cursor"]
    run_and_capture(sample_copy, capsys, "override", "waits", "--verdict=relevant")
    changes = json.loads(run_and_capture(sample_copy, capsys, "changes", "--format=json", "--after", cursor))
    assert [(row["comment_id"], row["verdict"]) for row in changes] == [("waits", "relevant")]


def test_a_wrong_query_or_directory_exits_2(sample_harness, harness, capsys):
    assert "no_such_column" in run_and_capture(
        sample_harness, capsys, "sql", "SELECT no_such_column FROM freshness", status=2
    )
    assert "holds no scored comments" in run_and_capture(harness, capsys, "sql", "SELECT 1", status=2)


def test_explain_and_check_agree_with_the_table(sample_harness, capsys):
    stored = sample_harness.read_comments()["c001"]
    article = next(
        row for row in sample_harness.read_rows("article_features") if row["article_id"] == stored["article_id"]
    )
    explained = run_and_capture(sample_harness, capsys, "explain", "c001")
    for expected in (article["title"], " ".join(article["keywords"]), f"{stored['score']:.3f}", stored["model_id"]):
        assert expected in explained
    assert explained == run_and_capture(
        sample_harness,
        capsys,
        "check",
        "--title",
        article["title"],
        "--body",
        article["body"],
        "--comment",
        stored["text"],
        *(f"--opening={text}" for text in query_context(Warehouse(str(sample_harness.output)), stored)["opening"]),
    )
    assert "no_article" in run_and_capture(sample_harness, capsys, "explain", "waits")
    assert "no comment" in run_and_capture(sample_harness, capsys, "explain", "' OR 1=1 --", status=2)


def test_check_and_evaluate_use_the_threshold_that_the_output_keeps(harness, capsys):
    shutil.copytree(ROOT / "tests/stored/tables-format-2", harness.output)
    check = ["check", "--title", "地铁三号线明年开通", "--comment", "去大学城方便多了"]
    assert "threshold     0.400" in run_and_capture(harness, capsys, *check)
    assert "threshold     0.700" in run_and_capture(harness, capsys, *check, "--threshold", 0.7)
    inputs = ["--articles", EXAMPLES / "articles.jsonl", "--labels", EXAMPLES / "labels.jsonl"]
    summary = run_and_capture(harness, capsys, "evaluate", *inputs)
    assert "threshold 0.4," in summary and "marks nothing safe_to_hide" in summary
    assert summary.index("precision of off_topic, on these labels") < summary.index("precision of relevant")


@pytest.fixture(scope="module")
def report(sample_harness, tmp_path_factory):
    harness = CliHarness(tmp_path_factory.mktemp("report"), None)
    shutil.copytree(sample_harness.output, harness.output)
    for table, column in (("comment_relevance", "text"), ("article_features", "title"), ("scoring_runs", "error")):
        DeltaTable(harness.output / table).update(new_values={column: "<script>document.title=`ran`</script>"})
    page = harness.directory / "report.html"
    assert harness.run("report", "--to", page, "--labels", EXAMPLES / "labels.jsonl") == 0
    return page


def test_the_report_is_self_contained_and_escaped(report):
    page = report.read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert not any(markup in page for markup in ("<script", "src=", "href=", "url("))
    assert page.count("<svg") == 3


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_renders_in_chromium_and_runs_nothing(report, tmp_path):
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run "
        "--disable-background-networking --disable-component-update --disable-sync"
    )
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path}",
        *["--no-sandbox"] * (os.geteuid() == 0),
        "--dump-dom",
        report.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<title>Comment relevance</title>" in dom
    assert "<bdi>&lt;script&gt;document.title=`ran`" in dom


def test_exported_pairs_are_read_back_as_labels(spark, sample_harness, tmp_path):
    assert sample_harness.run("label export", "--to", tmp_path / "few", "--count", 40) == 0
    origins = [task["data"]["origin"] for task in json.loads((tmp_path / "few/label_studio_tasks.json").read_bytes())]
    assert [origins.count(origin) for origin in ("random", "uncertain", "varied")] == [10, 20, 10]
    assert sample_harness.run("label export", "--to", tmp_path / "few") == 2

    assert sample_harness.run("label export", "--to", tmp_path) == 0
    workbook = load_workbook(tmp_path / "labels.xlsx")
    assert {cell.data_type for row in workbook.active["A:C"] for cell in row} == {"s"}
    assert any(cell.value.startswith("=1+1") for cell in workbook.active["C"])
    workbook.active["D2"], workbook.active["D3"] = "general", 0
    workbook.save(tmp_path / "labels.xlsx")
    tasks = json.loads((tmp_path / "label_studio_tasks.json").read_bytes())[:3]
    for index, (task, choices) in enumerate(zip(tasks, [["general", "general"], ["off_topic"], []], strict=True)):
        task |= {"id": index, "annotations": [{"result": [{"value": {"choices": [choice]}}]} for choice in choices]}
    (tmp_path / "export.json").write_text(json.dumps(tasks))

    expected = [
        (task["data"]["article_id"], task["data"]["text"], label)
        for task, label in zip(tasks, [True, False], strict=False)
    ]
    for name, repeated_labels in (("labels.xlsx", []), ("export.json", expected[:1])):
        actual = (
            ingest_file(spark, tmp_path / name, record=LABELS)
            .valid_rows.select("article_id", "text", "label")
            .collect()
        )
        assert sorted(map(tuple, actual)) == sorted(expected + repeated_labels)
