import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.harness import make_comment, read_table_rows

CHANGE_FEED = {"delta.enableChangeDataFeed": "true"}


def write_source(source, comment_ids, **options):
    rows = [make_comment(f"d{key}", updated_at="2026-03-01 08:00") for key in comment_ids]
    write_deltalake(source, pa.Table.from_pylist(rows), **options)


def assert_mirrors_source(harness):
    """The sample's 250 comments came from a file, so no reconciliation may delete them."""
    texts = {key: row["text"] for key, row in harness.read_comments().items()}
    expected_texts = {row["comment_id"]: row["text"] for row in read_table_rows(harness.directory, "source")}
    assert {key: text for key, text in texts.items() if key.startswith("d")} == expected_texts
    assert len(texts) == 250 + len(expected_texts)


def test_a_source_is_read_by_its_change_feed(sample_copy):
    harness, source = sample_copy, sample_copy.directory / "source"
    write_source(source, range(6), configuration=CHANGE_FEED)
    assert harness.score(None, source)["source_versions"] == {"comments": 0}
    write_source(source, ["new", "transient"], mode="append")
    # The feed overrules the stored time, as after a RESTORE.
    DeltaTable(source).update(
        predicate="comment_id = 'd1'", new_values={"text": "票价太贵", "updated_at": "2026-02-01"}
    )
    DeltaTable(source).delete("comment_id IN ('d2', 'dtransient')")
    summary = harness.score(None, source)
    assert (summary["comments_read"], summary["removed"]) == (2, 1)
    assert_mirrors_source(harness)
    assert harness.score(None, source)["comments_read"] == 0


@pytest.mark.slow
def test_a_source_whose_offset_cannot_be_trusted_is_reconciled(sample_copy):
    harness, source = sample_copy, sample_copy.directory / "source"
    write_source(source, range(8), configuration=CHANGE_FEED)
    backup = shutil.copytree(source, harness.directory / "backup")
    harness.score(None, source)

    def assert_catches_up():
        harness.score(None, source, "--set", "input.timezone=UTC")
        assert_mirrors_source(harness)

    DeltaTable(source).delete("comment_id = 'd0'")
    assert_catches_up()  # with other settings

    shutil.rmtree(source)
    shutil.copytree(backup, source)
    DeltaTable(source).delete("comment_id = 'd1'")
    assert_catches_up()  # restored from a backup, and again at the version that was read

    DeltaTable(source).delete("comment_id = 'd2'")
    shutil.rmtree(source / "_change_data")
    assert_catches_up()  # with a feed that cannot be read

    shutil.rmtree(source)
    write_source(source, range(4, 9), configuration=CHANGE_FEED)
    assert_catches_up()  # recreated


@pytest.mark.slow
def test_a_source_without_a_feed_is_read_by_its_new_files(sample_copy):
    harness, source = sample_copy, sample_copy.directory / "source"
    write_source(source, [1, 2])
    harness.score(None, source)
    stored_files = set(DeltaTable(harness.output / "comment_relevance").file_uris())
    write_source(source, [3], mode="append")
    assert harness.score(None, source)["comments_read"] == 1
    assert stored_files < set(DeltaTable(harness.output / "comment_relevance").file_uris())
