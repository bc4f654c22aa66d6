"""`newsim changes` on a frozen output that has no feed yet. No JVM is started."""

import csv
import shutil

import pytest
from deltalake import DeltaTable, write_deltalake

from newsim.analysis import change_feed
from newsim.config.loading import load_settings
from newsim.errors import InputError
from newsim.schema.change_feed import RelevanceLog
from tests.feed_consumer import FeedConsumer, read_changes, run_changes
from tests.harness import CliHarness
from tests.tiny_models import ROOT

STORED = ROOT / "tests/stored/tables-format-2"


@pytest.mark.parametrize("name", ["format-1", "tables-format-2"])
def test_an_output_without_a_feed_gives_every_comment(tmp_path, name):
    harness = CliHarness(tmp_path, None)
    shutil.copytree(STORED.with_name(name), harness.output)
    consumer = FeedConsumer(harness)
    changes = consumer.apply_new_changes()
    assert {change["change_type"] for change in changes} == {"added"}
    assert read_changes(harness.output, changes[2]["cursor"]) == changes[3:]
    assert consumer.apply_new_changes() == []


def test_a_commit_is_compared_without_reading_the_rest_of_the_archive(tmp_path):
    output = shutil.copytree(STORED, tmp_path / "output")
    table = DeltaTable(output / "comment_relevance")
    log = RelevanceLog(lambda path: (output / path).exists(), lambda path: (output / path).read_bytes())
    offset, archive_files = log.build_offset(table.version(), table.version()), table.file_uris()
    rows = table.to_pyarrow_dataset().head(1)
    write_deltalake(table, rows.set_column(0, "comment_id", [["new"]]), mode="append")
    table.optimize.compact()
    (batch,) = log.list_batches(offset).batches
    assert (batch.removed_files, len(batch.added_files)) == ([], 1)
    assert str(output / batch.added_files[0]) not in archive_files


def test_pages_join_into_one_document(monkeypatch):
    expected = read_changes(STORED)
    monkeypatch.setattr(change_feed, "_PAGE_SIZE", 2)
    assert read_changes(STORED) == expected
    rows = csv.DictReader(run_changes(STORED, "--format", "csv")[1].removeprefix("\ufeff").splitlines())
    assert [row["cursor"] for row in rows] == [change["cursor"] for change in expected]
    table_lines = run_changes(STORED)[1].splitlines()[2:]
    assert [line.split()[0] for line in table_lines] == [change["cursor"] for change in expected]


@pytest.mark.parametrize(
    ("cursor", "expected_message"),
    [
        ("", "is not a cursor"),
        ("1' OR '1", "is not a cursor"),
        ("00000001-abcdef-0123456789abcdef", "without --after"),
        ("99999999-abcdef-0123456789abcdef", "without --after"),
    ],
)
def test_an_unknown_cursor_is_refused(capsys, cursor, expected_message):
    assert run_changes(STORED, "--after", cursor) == (2, "")
    assert expected_message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pair", "expected_message"),
    [
        ("publish.url=mysql://site:s3cret@127.0.0.1/news", "must not hold a password"),
        ("publish.url=mysql://site:s3cret/@x@127.0.0.1/news", "must not hold a password"),
        ("publish.url=postgresql://site@127.0.0.1/news?password=s3cret", "must not hold a password"),
        ("publish.url=jdbc:mysql://127.0.0.1/news", "write it as mysql://"),
        ("publish.table=flags; DROP TABLE comments", "publish.table"),
        ("publish.table=flags", "publish.url is missing"),
    ],
)
def test_invalid_publish_settings_are_refused(pair, expected_message):
    with pytest.raises(InputError, match=expected_message) as error:
        load_settings(None, [pair])
    assert "s3cret" not in str(error.value)
