"""Thresholds, models and overrides stay as the user last set them."""

import shutil
from itertools import cycle
from operator import itemgetter

import pytest

from newsim import load_model
from newsim.analysis import local_lease
from newsim.analysis.local_lease import hold_local_lease
from newsim.analysis.overrides import DecisionStore
from newsim.analysis.warehouse import Warehouse
from newsim.cli import main
from newsim.config.scoring import ScoringSettings
from newsim.errors import InputError
from newsim.features.documents import extract_own_words
from newsim.schema.overrides import Decision
from newsim.schema.state import OutputState
from newsim.scoring.stored_settings import merge_threshold_settings
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.storage.lease import EXPIRY_SECONDS, Lease
from tests.harness import CliHarness, make_comment, read_all_content
from tests.tiny_models import EXAMPLES, ROOT, read_jsonl


def assert_flags_follow(harness, threshold):
    rows = [
        row for row in harness.read_rows() if row["verdict"] in ("relevant", "off_topic") and row["override"] is None
    ]
    assert [row["is_relevant"] for row in rows] == [row["score"] >= threshold for row in rows]


def test_a_threshold_setting_stays_until_another_is_given():
    state = OutputState(threshold_settings={"threshold": 0.7, "hide_precision": 0.99})
    assert merge_threshold_settings(state, ScoringSettings()) == state.threshold_settings
    assert merge_threshold_settings(state, ScoringSettings(false_positive_rate=0.01)) == {
        "false_positive_rate": 0.01,
        "hide_precision": 0.99,
    }


def test_a_local_override_and_a_spark_run_agree_and_exclude_each_other(spark, sample_copy, monkeypatch):
    harness, other = sample_copy, CliHarness(sample_copy.directory / "other", None)
    shutil.copytree(harness.output, other.output)
    ids = [*sorted(harness.read_comments())[:12], "waits"]
    for verdicts in (["relevant", "off_topic"], ["model", "model", "relevant"]):
        file = harness.write_input([{"comment_id": key, "verdict": v} for key, v in zip(ids, cycle(verdicts))])
        assert harness.run("override", "--file", file) == 0
        with monkeypatch.context() as patch:
            patch.setenv("PYSPARK_GATEWAY_PORT", "0")  # as under spark-submit
            assert other.run("override", "--file", file) == 0
        harness.assert_equals(other)
    assert (len(harness.read_rows("overrides")), len(other.read_rows("overrides"))) == (26, 26)
    assert [row["command"] for row in harness.read_rows("scoring_runs")] == ["score"]

    # Spark reads the files and the statistics that deltalake committed.
    stored = spark.read.format("delta").load(str(harness.output / "comment_relevance"))
    assert stored.where("override AND created_at > '2026-01-01' AND score >= 0").count() == 4
    with hold_local_lease(str(harness.output), "local-run"):
        assert harness.run("compact", "--set=scoring.lock_wait_seconds=0") == 4
    assert local_lease.EXPIRY_SECONDS == EXPIRY_SECONDS


def test_labels_reset_the_thresholds_without_inference(sample_copy):
    harness = sample_copy
    before, state = harness.read_comments(), Warehouse(str(harness.output)).state
    assert harness.run("calibrate") == 2
    judged = sorted(
        (row for row in before.values() if row["verdict"] in ("relevant", "off_topic")), key=itemgetter("score")
    )
    # The 20 lowest scores are off topic.
    DecisionStore(Warehouse(str(harness.output))).enqueue(
        {row["comment_id"]: Decision(index >= 20, None, 1.0) for index, row in enumerate(judged) if index % 8}
    )
    assert harness.run("calibrate") == 0
    summary = harness.read_summary()
    assert summary["inferred"] == 0 and summary["threshold"] in (judged[20]["score"], judged[21]["score"])
    assert summary["threshold"] != state.thresholds["relevant_from"]
    assert_flags_follow(harness, summary["threshold"])
    assert load_model(harness.output).threshold == summary["threshold"]
    assert [
        row["score"] for row in harness.read_comments().values() if row["score"] != before[row["comment_id"]]["score"]
    ] == []


@pytest.mark.slow
def test_thresholds_from_a_label_file_outlast_their_run_until_they_are_reset(sample_copy):
    harness, threshold = sample_copy, sample_copy.read_summary()["threshold"]
    assert harness.run("calibrate", "--labels", EXAMPLES / "labels.jsonl") == 0
    calibrated_threshold = harness.read_summary()["threshold"]
    assert harness.score(None, [make_comment("new")])["threshold"] == calibrated_threshold != threshold
    assert harness.run("calibrate", "--reset") == 0
    assert_flags_follow(harness, threshold)


def test_current_decisions_are_trained_on_and_never_validated_on(spark, sample_copy, monkeypatch):
    harness, labels = sample_copy, read_jsonl(EXAMPLES / "labels.jsonl")
    decisions = {
        comment["comment_id"]: Decision(bool(label["label"]))
        for comment, label in zip(read_jsonl(EXAMPLES / "comments.jsonl"), labels, strict=True)
        if label["kind"] != "empty"
    }
    assert harness.run("override", "c001", "c002", "--verdict", "off_topic") == 0
    DecisionStore(Warehouse(str(harness.output))).enqueue(decisions | {"c002": Decision(None)})
    corpora = []

    def capture_corpus(corpus, *_):
        corpora.append(corpus)
        raise InputError("stopped before training")

    monkeypatch.setattr("newsim.training.trainer.train", capture_corpus)
    inputs = [f"--{name}={EXAMPLES / name}.jsonl" for name in ("articles", "comments")]
    assert main(["train", *inputs, f"--decisions={harness.output}", f"--output={harness.directory / 'model'}"]) == 2
    (corpus,) = corpora
    relevance = {example.comment.text: example.relevant for example in corpus.decisions["a01"]}
    assert (relevance[extract_own_words(labels[0]["text"])], extract_own_words(labels[1]["text"]) in relevance) == (
        True,
        False,
    )
    training, validation = corpus.split(0.2, 0.2, 0)
    assert (training.labels, validation.labels) == (training.decisions, {}) and len(training.labels) > 10


@pytest.mark.slow
def test_erasure_reaches_applied_and_queued_notes(harness):
    shutil.copytree(ROOT / "tests/stored/tables-format-2", harness.output)  # its overrides lack the column note
    article_id = harness.read_rows()[0]["article_id"]
    authors = {"deleted": "作者0", "秘密1": "作者1", "秘密2": "作者2"}
    harness.score(None, [make_comment(key, article_id=article_id, author_id=name) for key, name in authors.items()])
    DecisionStore(Warehouse(str(harness.output))).enqueue({"deleted": Decision(False, "秘密备注")})
    harness.score(None, [make_comment("deleted", article_id=article_id, deleted=True)])
    assert harness.run("override", "秘密1", "c5", "--verdict", "relevant", "--note", "秘密备注") == 0
    assert harness.run("override", "reply", "--verdict", "relevant", "--note", "留下") == 0
    DecisionStore(Warehouse(str(harness.output))).enqueue({"秘密2": Decision(False, "秘密备注")})
    assert harness.run("erase", "--author", "作者0", "--comment", "秘密1", "秘密2", "c5") == 0
    assert [word for word in ("秘密", "作者", "\\u79d8") if word in read_all_content(harness.output)] == []
    assert [row["note"] for row in harness.read_rows("overrides")] == ["留下"]


def test_a_new_threshold_reflags_without_inference_and_outlasts_its_run(spark, sample_copy):
    harness = sample_copy
    comment_id = next(key for key, row in harness.read_comments().items() if row["verdict"] == "relevant")
    # An override is saved while another run holds the output, and applied by the next one.
    lease = Lease(HadoopPath(spark, str(harness.output / "_lease")), "other-run")
    lease.acquire(0)
    assert harness.run("override", comment_id, "--verdict", "relevant") == 0
    assert harness.read_comments()[comment_id]["override"] is None
    lease.release()
    summary = harness.score(None, [make_comment("new")], "--threshold", "0.9999")
    assert (summary["inferred"], summary["reflagged"] > 50) == (0, True)
    assert harness.read_comments()[comment_id]["verdict"] == "relevant"
    assert_flags_follow(harness, 0.9999)

    assert harness.run("override", comment_id, "--verdict", "model") == 0
    assert harness.read_comments()[comment_id]["verdict"] == "off_topic"
    assert [row["override"] for row in sorted(harness.read_rows("overrides"), key=lambda row: row["decided_at"])] == [
        True,
        None,
    ]
    assert harness.run("override", "unknown", "--verdict", "model") == 2


@pytest.mark.slow
def test_a_candidate_is_compared_promoted_and_rolled_back(sample_copy, artifact, paper_artifact, capsys):
    harness, late_comments = sample_copy, [make_comment("late", article_id="a01")]
    error = harness.score(
        None, late_comments, "--model", paper_artifact.directory, "--set=scoring.rescore_limit=100", status=2
    )["error"]
    assert "all 250 stored comments would be rescored" in error

    before = harness.read_comments()
    assert harness.run("candidate", "--model", paper_artifact.directory) == 0
    assert harness.read_comments() == before
    assert harness.run("compare") == 0
    assert f"{paper_artifact.model_id}       249" in capsys.readouterr().out

    # The comparison follows a threshold that is given after the candidate has scored.
    threshold = sorted(row["score"] for row in harness.read_rows("model_scores"))[200]
    harness.score(None, late_comments, "--threshold", threshold)
    before = harness.read_comments()
    predicted_rows = Warehouse(str(harness.output)).execute_query("SELECT comment_id FROM model_disagreements").rows
    assert harness.run("promote", "--model", paper_artifact.model_id) == 0
    assert harness.read_summary()["inferred"] == 1
    flipped_ids = {key for key, row in harness.read_comments().items() if row["verdict"] != before[key]["verdict"]}
    assert flipped_ids - {"late"} == {key for (key,) in predicted_rows} != set()

    # Settings that still name the old model, and no threshold, undo neither decision.
    summary = harness.score(None, late_comments, "--model", artifact.directory)
    assert (summary["model_id"], summary["threshold"]) == (paper_artifact.model_id, threshold)
    assert {row["model_id"] for row in harness.read_rows() + harness.read_rows("article_features")} == {
        paper_artifact.model_id
    }

    with harness.interrupt_before_commit(4):
        assert harness.run("rollback") == 4
    assert Warehouse(str(harness.output)).state.live_model_id == artifact.model_id
    assert harness.run("rollback") == 0
    assert harness.read_summary()["inferred"] == 0
    assert harness.read_comments() == before
