import json
from datetime import datetime, timezone

import pytest

from newsim.errors import InputError
from newsim.spark.runtime.jars import fetch_jar
from tests.harness import ARTICLES
from tests.slow.mysql_server import DRIVER_COORDINATE, PASSWORD, USER, requires_mysql, start_mysql_server
from tests.slow.processes import build_submit_command, run_to_completion
from tests.spark.readers import collect_values, read_input
from tests.tiny_models import ROOT

pytestmark = [pytest.mark.slow, requires_mysql]

LARGE_ROW_COUNT = 2_000_000
# The scoring job's step that reads an input.
INGEST_SCRIPT = """
import sys
from newsim.config.loading import load_settings
from newsim.schema.columns import COMMENTS
from newsim.spark.commands.inputs import open_input
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.runtime.session import start_spark
from newsim.spark.sources.ingestion import ingest_source
from newsim.spark.storage.staging import Staging

spark, settings = start_spark("UTC"), load_settings(None, sys.argv[1:])
comments = ingest_source(open_input(spark, settings, COMMENTS), Staging(HadoopPath(spark, "staging")), settings.input)
print("valid rows:", comments.row_count - comments.rejected_count)
"""


@pytest.fixture(scope="module")
def server():
    with start_mysql_server() as mysql_server:
        yield mysql_server


@pytest.fixture(scope="module")
def url(server, spark):
    """The address of `server`, with the driver outside the JVM's class path, as --jars leaves it."""
    spark.sql(f"ADD JAR '{fetch_jar(DRIVER_COORDINATE)}'")
    return f"{server.url}?user={USER}&password={PASSWORD}"


def get_epoch_seconds(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=timezone.utc).timestamp())


@pytest.mark.parametrize("partition_column", ["created_at", "updated_at", "id"])
def test_types_and_zero_dates_are_read_exactly(spark, server, url, partition_column):
    server.execute_sql(
        "DROP TABLE IF EXISTS typed",
        "CREATE TABLE typed (id bigint unsigned, article_id tinyint(1), text text, created_at datetime, "
        "updated_at timestamp(3) NULL, deleted bit(1), stars tinyint(1), day date, level tinyint unsigned)",
        # The first time does not exist in the JVM's zone, America/Denver.
        "INSERT INTO typed VALUES "
        "(9007199254740993, 2, '好😀', '2026-03-08 02:30:00', '2026-03-05 08:00:00.5', 0, 5, '2026-03-05', 200),"
        "(2, 1, '好', '0000-00-00 00:00:00', '0000-00-00 00:00:00', 0, 0, '0000-00-00', 0),"
        "(3, 1, '好', '2026-04-01 08:00:00', '2026-04-01 08:00:00', 1, NULL, '2026-00-00', NULL)",
    )
    settings = ["table=typed", f"partition_column={partition_column}"]
    settings += ["keep.stars=bigint", "keep.day=string", "keep.level=bigint"]
    comments = read_input(spark, url, *settings)
    times = ["unix_seconds(created_at)", "unix_millis(updated_at) / 1000"]
    april = get_epoch_seconds("2026-04-01")
    assert sorted(collect_values(comments, "comment_id", "article_id", "text", *times, "deleted")) == [
        ("2", "1", "好", None, None, False),
        ("3", "1", "好", april, april, True),
        (
            "9007199254740993",
            "2",
            "好😀",
            get_epoch_seconds("2026-03-07 18:30"),
            get_epoch_seconds("2026-03-05") + 0.5,
            False,
        ),
    ]
    assert set(collect_values(comments, "stars", "day", "level")) == {
        (5, "2026-03-05", 200),
        (0, "0000-00-00", 0),
        (None, "2026-00-00", None),
    }
    assert comments.source.jdbc_reads[comments.source.source_name].frame.rows.rdd.getNumPartitions() == 2


def test_a_wrong_login_or_table_or_a_missing_driver_is_an_input_error(spark, url):
    for location, expected_message in [
        (url, "news.absent' doesn't exist"),
        (f"{url}-wrong", "Access denied"),
        (url.replace("mysql", "unknown"), "no JDBC driver accepts"),
    ]:
        with pytest.raises(InputError, match=expected_message) as raised:
            read_input(spark, location, "table=absent")
        assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize(
    ("column_type", "expression"),
    [("datetime", "{}"), ("int", "UNIX_TIMESTAMP({})"), ("bigint", "1000 * UNIX_TIMESTAMP({})")],
)
def test_a_watermark_skips_only_the_rows_before_the_lookback(spark, server, url, column_type, expression):
    times = [expression.format(f"NOW() - INTERVAL {hours} HOUR") for hours in (25, 23, -5)] + ["NULL", "0"]
    server.execute_sql(
        "DROP TABLE IF EXISTS edits",
        f"CREATE TABLE edits (id int, article_id int, text text, update_time {column_type})",
        "INSERT INTO edits VALUES " + ", ".join(f"({index}, 1, '好', {time})" for index, time in enumerate(times)),
    )
    (first_read,) = read_input(spark, url, "table=edits").source.jdbc_reads.values()
    comments = read_input(spark, url, "table=edits", get_offset=lambda _: first_read.offset)
    assert sorted(collect_values(comments, "comment_id")) == [(id_,) for id_ in "1234"]


def test_a_run_reads_the_changed_rows_and_one_that_was_committed_late(harness, server, url):
    server.execute_sql(
        "CREATE TABLE comments (id int PRIMARY KEY, article_id text, text text, "
        "updated_at timestamp DEFAULT NOW() ON UPDATE NOW())",
        "INSERT INTO comments VALUES " + ", ".join(f"({id_}, 'metro', '地铁好', '2026-01-01')" for id_ in (1, 2, 3)),
    )
    arguments = ["--comments", url, "--set=input.comments.table=comments"]
    with server.connect(autocommit=False) as connection:
        connection.cursor().execute("INSERT INTO comments VALUES (4, 'metro', '迟到', NOW() - INTERVAL 1 HOUR)")
        server.execute_sql("INSERT INTO comments VALUES (5, 'metro', '准时', NOW())")
        assert harness.score(ARTICLES, None, *arguments)["comments_read"] == 4
        connection.commit()
    server.execute_sql("UPDATE comments SET text = '改了' WHERE id = 1")

    summary = harness.score(None, None, *arguments)
    assert (summary["comments_read"], summary["unchanged"]) == (3, 1)
    assert PASSWORD not in json.dumps(summary)
    texts = {comment_id: row["text"] for comment_id, row in harness.read_comments().items()}
    assert texts == {"1": "改了", "2": "地铁好", "3": "地铁好", "4": "迟到", "5": "准时"}
    assert harness.score(None, None, *arguments, "--snapshot")["unchanged"] == 5


def test_a_table_larger_than_the_default_heap_is_streamed(server, tmp_path):
    """The texts alone take 1.2 GB. A view generates them, so that the server stores little."""
    server.execute_sql(
        "CREATE TABLE numbers (n int PRIMARY KEY)",
        "INSERT INTO numbers VALUES " + ", ".join(f"({number})" for number in range(LARGE_ROW_COUNT // 1000)),
        "CREATE VIEW large AS SELECT 1000 * a.n + b.n AS id, a.n AS article_id, REPEAT('地铁开通', 50) AS text "
        "FROM numbers a JOIN numbers b WHERE b.n < 1000",
    )
    (script := tmp_path / "script.py").write_text(INGEST_SCRIPT)
    settings = [f"comments={server.url}?user={USER}&password={PASSWORD}", "input.comments.table=large"]
    options = ["--driver-memory", "1g", "--jars", fetch_jar(DRIVER_COORDINATE)]
    command = build_submit_command(*settings, spark=options, script=script)
    assert f"valid rows: {LARGE_ROW_COUNT}" in run_to_completion(command, tmp_path / "log", PYTHONPATH=str(ROOT))
