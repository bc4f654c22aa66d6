"""The feed's recovery, expiry and upgrade. test_history.py follows it through random commands."""

import shutil

import pytest
from deltalake import DeltaTable

from newsim.schema.change_feed import OFFSET_FILE
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.storage.change_feed import expire_changes, record_changes
from newsim.spark.storage.output_directory import OutputDirectory
from tests.feed_consumer import FeedConsumer, hash_id, read_changes, run_changes
from tests.harness import make_comment, read_all_content
from tests.tiny_models import INPUTS, ROOT


@pytest.fixture
def consumer(sample_copy):
    feed_consumer = FeedConsumer(sample_copy)
    changes = feed_consumer.apply_new_changes()
    assert {change["run_id"] for change in changes} == {sample_copy.read_summary()["run_id"]}
    return feed_consumer


@pytest.fixture
def output(spark, sample_copy):
    return OutputDirectory(HadoopPath(spark, str(sample_copy.output)), lambda: None)


def update_comment(harness, comment_id, **values):
    DeltaTable(harness.output / "comment_relevance").update(predicate=f"comment_id = '{comment_id}'", new_values=values)


def test_the_feed_follows_another_writer_and_survives_a_lost_offset(consumer, sample_copy, output):
    relevance, offset_file = sample_copy.output / "comment_relevance", sample_copy.output / OFFSET_FILE
    first_offset = offset_file.read_bytes()
    update_comment(sample_copy, "waits", verdict="off_topic", safe_to_hide=True)
    update_comment(sample_copy, "c001", text="只改了文字")
    DeltaTable(relevance).delete("comment_id = 'c002'")
    changes = consumer.apply_new_changes()
    assert [(change["comment_id"], change["change_type"]) for change in changes] == [
        ("waits", "changed"),
        ("c002", "removed"),
    ]
    record_changes(output)

    # As if a run had been killed between its append and its offset.
    offset_file.write_bytes(first_offset)
    update_comment(sample_copy, "waits", safe_to_hide=False)
    assert len(consumer.apply_new_changes()) == 1
    record_changes(output)
    assert consumer.apply_new_changes() == []

    # Without the old files, only a comparison with the whole feed finds the change.
    DeltaTable(relevance).delete("comment_id = 'c003'")
    DeltaTable(relevance).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert [change["comment_id"] for change in consumer.apply_new_changes()] == ["c003"]
    record_changes(output)
    assert consumer.apply_new_changes() == []
    consumer.assert_feed_is_recorded()


def test_expiry_refuses_only_the_cursors_that_have_missed_a_change(consumer, sample_copy, output, capsys):
    old_cursor = consumer.cursor
    DeltaTable(sample_copy.output / "comment_relevance").delete("comment_id IN ('c002', 'c003')")
    consumer.apply_new_changes()
    record_changes(output)
    expire_changes(output, retention_days=1)
    assert len(read_changes(sample_copy.output, old_cursor)) == 2
    expire_changes(output, retention_days=0)
    assert run_changes(sample_copy.output, "--after", old_cursor)[0] == 2
    assert "too old" in capsys.readouterr().err
    assert consumer.apply_new_changes() == []
    consumer.assert_feed_is_recorded()


@pytest.mark.slow
def test_a_format_2_output_gains_the_feed_and_its_articles_channels(harness):
    shutil.copytree(ROOT / "tests/stored/tables-format-2", harness.output)
    DeltaTable(harness.output / "article_features").update(new_values={"channel": "本地"})
    before, consumer = harness.read_comments(), FeedConsumer(harness)
    consumer.apply_new_changes()
    assert harness.run("score", "--dry-run", "--comments", INPUTS / "comments.jsonl") == 0
    summary = harness.score(None, INPUTS / "comments.jsonl")
    assert (summary["due"], summary["rescored"]) == (0, 0)
    inherited = {"channel": "本地", "is_channel_inherited": True}
    assert harness.read_comments() == {key: row | inherited for key, row in before.items()}
    assert consumer.apply_new_changes() == []
    consumer.assert_feed_is_recorded()


@pytest.mark.slow
def test_an_erasure_after_scoping_leaves_neither_form_of_the_id(sample_copy):
    sample_copy.score(None, [make_comment("秘密编号", article_id="a01")])
    consumer = FeedConsumer(sample_copy)
    consumer.apply_new_changes()
    sample_copy.score(None, [make_comment("1", article_id="a01")], "--set=input.comments.id_scope=article")
    consumer.apply_new_changes()
    assert sample_copy.run("erase", "--comment", "a01:秘密编号") == 0
    removals = [change for change in consumer.apply_new_changes() if change["change_type"] == "removed"]
    assert [(change["comment_id"], change["comment_id_hash"]) for change in removals] == [
        (None, hash_id("a01:秘密编号"))
    ]
    assert "秘密编号" not in read_all_content(sample_copy.output)
