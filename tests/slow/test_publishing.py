"""Write-back to real MySQL and PostgreSQL servers. deltalake edits a frozen output, which is faster than scoring."""

import shutil
import socket
from dataclasses import dataclass

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from newsim.config.loading import load_settings
from newsim.spark.commands.update import open_run
from newsim.spark.storage.change_feed import expire_changes
from tests.harness import CliHarness, read_all_content
from tests.slow.mysql_server import DATABASE, PASSWORD, USER, requires_mysql, start_mysql_server
from tests.slow.postgresql_server import requires_postgresql, start_postgresql_server
from tests.tiny_models import ROOT

pytestmark = pytest.mark.slow

SERVER_FACTORIES = {"mysql": start_mysql_server, "postgresql": start_postgresql_server}


@dataclass(frozen=True)
class PublishTarget:
    scheme: str
    server: object

    def build_settings(self, port=None):
        url = f"{self.scheme}://{USER}@127.0.0.1:{port or self.server.port}/{DATABASE}"
        return [f"publish.url={url}", "publish.password_env=PUBLISH_PASSWORD"]

    def read_flags(self):
        rows = self.server.execute_sql("SELECT comment_id, verdict, safe_to_hide FROM newsim_flags")
        return sorted((comment_id, verdict, bool(safe_to_hide)) for comment_id, verdict, safe_to_hide in rows)

    def assert_flags_match(self, harness):
        rows = harness.read_rows()
        assert self.read_flags() == sorted((row["comment_id"], row["verdict"], row["safe_to_hide"]) for row in rows)


@pytest.fixture(
    scope="module",
    params=[pytest.param("mysql", marks=requires_mysql), pytest.param("postgresql", marks=requires_postgresql)],
)
def running_target(request):
    with SERVER_FACTORIES[request.param]() as server:
        yield PublishTarget(request.param, server)


@pytest.fixture
def target(running_target, monkeypatch):
    monkeypatch.setenv("PUBLISH_PASSWORD", PASSWORD)
    running_target.server.execute_sql("DROP TABLE IF EXISTS newsim_flags, newsim_flags_state, comments")
    return running_target


@pytest.fixture
def harness(spark, tmp_path):
    stored_harness = CliHarness(tmp_path, None)
    shutil.copytree(ROOT / "tests/stored/tables-format-2", stored_harness.output)
    return stored_harness


def finish_run(spark, harness, pairs, retention_days=None):
    """Run only the steps with which every command ends, and return its alarms."""
    with open_run(spark, load_settings(None, pairs, {"output": str(harness.output)}), "compact") as run:
        if retention_days is not None:
            expire_changes(run.output, retention_days)
    return run.summary.alarms


def open_relevance(harness):
    return DeltaTable(harness.output / "comment_relevance")


def test_the_database_follows_the_table_and_catches_up_after_an_outage(spark, harness, target, caplog):
    pairs = target.build_settings()
    # Ids that a case-insensitive key would merge, that need quoting, or that exceed an index's key.
    ids = ["Ab", "ab", "表情😀", "x'); DROP TABLE comments; --%s", "".join(map(chr, range(0x4E00, 0x5200)))]
    table = open_relevance(harness)
    rows = [harness.read_rows()[0] | {"comment_id": comment_id} for comment_id in ids]
    write_deltalake(table, pa.Table.from_pylist(rows, table.to_pyarrow_dataset().schema), mode="append")
    assert finish_run(spark, harness, pairs) == []
    target.assert_flags_match(harness)

    published = target.read_flags()
    open_relevance(harness).delete("comment_id = 'ab'")
    open_relevance(harness).update(predicate="comment_id = 'Ab'", new_values={"verdict": "no_article"})
    with socket.socket() as unavailable_server:  # bound and not listening, so it refuses connections
        unavailable_server.bind(("127.0.0.1", 0))
        (alarm,) = finish_run(spark, harness, target.build_settings(unavailable_server.getsockname()[1]))
    assert alarm.startswith("publish_failed: newsim_flags in")
    assert target.read_flags() == published
    for expected_count in (2, 0):
        assert finish_run(spark, harness, pairs) == []
        assert caplog.messages[-1].startswith(f"published the changes of {expected_count} comments")
        target.assert_flags_match(harness)

    # These removals expire before they are published.
    open_relevance(harness).delete("comment_id IN ('Ab', '表情😀')")
    finish_run(spark, harness, [])
    assert finish_run(spark, harness, pairs, retention_days=0) == []
    target.assert_flags_match(harness)
    assert PASSWORD not in read_all_content(harness.output) + caplog.text


def test_only_this_outputs_own_table_is_written(spark, harness, target, tmp_path, monkeypatch):
    pairs, execute_sql = target.build_settings(), target.server.execute_sql
    execute_sql("CREATE TABLE comments (id varchar(20))", "INSERT INTO comments VALUES ('c5'), ('unscored')")
    assert "did not create the table comments" in finish_run(spark, harness, [*pairs, "publish.table=comments"])[0]
    with monkeypatch.context() as patch:
        patch.setenv("PUBLISH_PASSWORD", "wrong-password")
        (alarm,) = finish_run(spark, harness, pairs)
    assert "wrong-password" not in alarm
    assert finish_run(spark, harness, pairs) == []
    documented_join = "LEFT JOIN newsim_flags f ON f.comment_id = concat(c.id, '') WHERE f.safe_to_hide IS NOT TRUE"
    assert execute_sql(f"SELECT c.id FROM comments c {documented_join}") == [("unscored",)]

    other = CliHarness(tmp_path / "other", None)
    shutil.copytree(harness.output, other.output)
    open_relevance(other).delete("comment_id = 'c5'")
    assert "holds the flags of the output" in finish_run(spark, other, pairs)[0]
    target.assert_flags_match(harness)
    execute_sql("DROP TABLE newsim_flags")
    assert finish_run(spark, other, pairs) == []
    target.assert_flags_match(other)
