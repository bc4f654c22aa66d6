import json
import shutil
import threading

import pytest
from deltalake import DeltaTable

from newsim import load_model
from newsim.cli import main
from newsim.spark.commands import merge
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.storage.lease import Lease
from tests.harness import ARTICLES, CliHarness, make_comment
from tests.tiny_models import EXAMPLES, INPUTS, read_jsonl, write_jsonl

SAMPLE_ARTICLES, SAMPLE_COMMENTS = EXAMPLES / "articles.jsonl", EXAMPLES / "comments.jsonl"


def read_error_line(capsys):
    lines = [line for line in capsys.readouterr().err.splitlines() if "error" in line]
    assert len(lines) == 1
    return lines[0]


def test_the_tables_keep_the_contract(sample_harness, artifact):
    rows, threshold = sample_harness.read_comments(), sample_harness.read_summary()["threshold"]
    sample_harness.assert_scores_are_current()
    assert threshold == load_model(artifact.directory).threshold
    for row in read_jsonl(SAMPLE_COMMENTS):
        stored = rows[row["comment_id"]]
        assert (stored["text"], stored["model_id"]) == (row["text"], artifact.model_id)
        assert stored["is_relevant"] == (stored["verdict"] == "relevant")
        assert stored["verdict"] == "empty" or stored["is_relevant"] == (stored["score"] >= threshold)
    assert rows["waits"]["verdict"] == "no_article"
    assert (rows["waits"]["score"], rows["waits"]["is_relevant"], rows["waits"]["safe_to_hide"]) == (None, None, False)
    assert {row["verdict"] for row in rows.values()} == {"relevant", "off_topic", "empty", "no_article"}
    assert all(
        0 < len(row["keywords"]) <= 20 and len(row["topics"]) == 8
        for row in sample_harness.read_rows("article_features")
    )
    assert [(row["reason"], row["position"]) for row in sample_harness.read_rows("rejects")] == [
        ("missing_id", "record 251")
    ]
    for name in ("comment_relevance", "article_features", "rejects", "scoring_runs"):
        assert DeltaTable(sample_harness.output / name).protocol().min_reader_version == 1
    assert not (sample_harness.output / "_staging").exists()


def test_a_failure_loses_one_chunk_and_scores_do_not_depend_on_the_execution(harness, sample_harness, monkeypatch):
    """Vary the row order, the partitions, the chunks and the text stage, and rerun after a failure."""
    comments = read_jsonl(sample_harness.directory / "input-0.jsonl")[::-1]
    options = ["--set", "scoring.chunk_size=90", "--set", "scoring.separate_text_stage=true"]
    merge_comments, calls = merge.merge_comments, iter(range(100))
    monkeypatch.setattr(merge, "merge_comments", lambda *args: 1 / 0 if next(calls) == 1 else merge_comments(*args))
    assert harness.score(SAMPLE_ARTICLES, comments, *options, status=1)["error"].startswith(
        "unexpected ZeroDivisionError"
    )
    committed_count = len(harness.read_rows())
    assert 50 < committed_count < 120
    assert harness.score(SAMPLE_ARTICLES, comments, *options)["unchanged"] == committed_count
    harness.assert_equals(sample_harness)
    assert sorted(row["status"] for row in harness.read_rows("scoring_runs")) == ["failed", "succeeded"]


def test_an_unchanged_rerun_and_a_dry_run_write_no_comment(sample_copy, capsys):
    before = sample_copy.read_versions()
    assert (
        sample_copy.run(
            "score", "--dry-run", "--comments", sample_copy.write_input([make_comment("new", article_id="a01")])
        )
        == 0
    )
    # The new comment enters a short thread's opening, so the thread's 14 comments are due with it.
    assert "due: 15 comments" in capsys.readouterr().out
    assert sample_copy.read_versions() == before
    summary = sample_copy.score(SAMPLE_ARTICLES, SAMPLE_COMMENTS)
    assert (summary["inferred"], summary["unchanged"], summary["articles_processed"], summary["alarms"]) == (
        0,
        248,
        0,
        [],
    )
    assert sample_copy.read_versions() == before | {"scoring_runs": before["scoring_runs"] + 1}


def test_wrong_input_exits_2_and_leaves_the_tables(sample_copy, artifact, tmp_path, capsys):
    damaged = shutil.copytree(artifact.directory, tmp_path / "damaged")
    (damaged / "network.safetensors").write_bytes(b"")
    before = sample_copy.read_versions()
    for arguments, message in [
        (["--comments", tmp_path / "absent.csv"], "do not exist"),
        (["--comments", SAMPLE_ARTICLES], "no column text"),
        (["--comments", SAMPLE_COMMENTS, "--set", "scoring.devise=cpu"], "unknown setting"),
        (["--comments", SAMPLE_COMMENTS, "--model", damaged], "damaged"),
        (["--comments", SAMPLE_COMMENTS, "--since", "yesterday"], "not a time"),
        (["--coments", SAMPLE_COMMENTS], "unrecognized"),
    ]:
        assert sample_copy.run("score", *arguments) == 2
        assert message in read_error_line(capsys)
    assert sample_copy.read_versions() == before

    # Once a run has begun, its failure is recorded at once, with those before it.
    sample_copy.score(None, [make_comment(None), make_comment(None), make_comment("fine")], status=2)
    assert "2 of 3 comments cannot be used" in read_error_line(capsys)
    assert [row["status"] for row in sample_copy.read_rows("scoring_runs")].count("failed") == 4
    assert sample_copy.read_versions() | {"scoring_runs": 0} == before | {"scoring_runs": 0}


@pytest.mark.slow
def test_a_missing_gpu_fails_the_run(sample_copy, capsys):
    sample_copy.score(None, [make_comment("new", article_id="a01")], "--set", "scoring.device=cuda:99", status=2)
    assert "GPU" in read_error_line(capsys)


def test_a_second_run_waits_and_then_exits_4(spark, sample_copy, capsys):
    holder = Lease(HadoopPath(spark, str(sample_copy.output / "_lease")), "other-run")
    holder.acquire(0)
    assert sample_copy.run("compact", "--set", "scoring.lock_wait_seconds=0.5") == 4
    assert "other-run holds" in read_error_line(capsys)
    threading.Timer(0.5, holder.release).start()
    assert sample_copy.run("rollback") == 2  # it got past the lease


@pytest.mark.slow
def test_alarms_give_status_3_after_the_work(sample_copy):
    adverts = [make_comment(f"n{number}", "低价出售二手手机" + "!" * (number % 3), "a02") for number in range(20)]
    limits = ["alarms.min_comments=10", "alarms.max_input_age_hours=1", "scoring.threshold=0.999999"]
    summary = sample_copy.score(None, [*adverts, make_comment(None)], *(f"--set={limit}" for limit in limits), status=3)
    assert sorted(alarm.partition(":")[0] for alarm in summary["alarms"]) == ["drift", "reject_rate", "stale_input"]
    assert (summary["status"], summary["scored"]) == ("alarm", 20)
    assert sample_copy.score(None, [], status=3)["alarms"][0].startswith("empty_input")


def test_the_first_run_trains_and_stores_a_model(spark, tmp_path, encoder_directory, capsys):
    harness = CliHarness(tmp_path, None)
    inputs = [INPUTS / "flat.csv", INPUTS / "flat.csv", "--set", f"training.encoder={encoder_directory}"]
    first = harness.score(*inputs)
    log = capsys.readouterr().err
    assert "one is being trained" in log
    assert "the model marks nothing safe_to_hide: it was validated on" in log
    assert (first["scored"], first["empty"]) == (8, 1)
    assert (harness.output / "models" / first["model_id"] / "model.json").is_file()
    assert not any(row["safe_to_hide"] for row in harness.read_rows())


def test_training_then_evaluating(spark, tmp_path, encoder_directory, capsys):
    model, words, predictions = tmp_path / "model", tmp_path / "words.txt", tmp_path / "predictions.jsonl"
    words.write_text("青川轨道集团\n", "utf-8-sig")
    labels = read_jsonl(EXAMPLES / "labels.jsonl")
    labels += [labels[0] | {"label": 1 - labels[0]["label"]}, {"article_id": "absent", "text": "好", "label": 1}]
    inputs = ["--articles", str(SAMPLE_ARTICLES), "--labels", str(write_jsonl(tmp_path / "labels.jsonl", labels))]
    training = [
        "train",
        *inputs,
        "--comments",
        str(SAMPLE_COMMENTS),
        "--recipe",
        "paper",
        f"--set=training.encoder={encoder_directory}",
    ]
    assert main([*training, "--output", str(tmp_path)]) == 2  # a directory that holds other things is not replaced
    assert main([*training, "--output", str(model), "--dictionary", str(words)]) == 0
    assert "1 pairs have conflicting labels" in capsys.readouterr().err
    assert json.loads((model / "words.json").read_bytes())["dictionary"] == ["青川轨道集团"]

    assert main(["evaluate", "--model", str(model), *inputs, "--json", "--predictions", str(predictions)]) == 0
    metrics, rows = json.loads(capsys.readouterr().out), read_jsonl(predictions)
    assert [(row["text"], row["label"]) for row in rows] == [(row["text"], row["label"]) for row in labels]
    assert rows[-1]["score"] is None
    assert metrics["accuracy"] == pytest.approx(
        sum(row["is_relevant"] == row["label"] for row in rows[:-1]) / len(rows[:-1])
    )
    assert {"precision", "recall", "f1", "macro_f1", "auc", "reads"} <= metrics["intervals"].keys()
    assert metrics["by_kind"].keys() == {"specific", "general", "empty", "off_topic"}


@pytest.mark.slow
def test_the_doctor_passes_a_valid_deployment_and_names_a_failed_check(sample_copy, capsys):
    assert sample_copy.run("doctor", "--articles", sample_copy.write_input(ARTICLES), "--comments", "absent.csv") == 2
    findings = [line.split(":")[0].split() for line in capsys.readouterr().out.splitlines()]
    assert findings == [
        *(["ok", name] for name in ("driver", "executors", "output", "model", "articles")),
        ["FAILED", "comments"],
    ]
