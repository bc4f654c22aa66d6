"""The whole loop: comments in MySQL, a night, write-back, a decision in the browser, and the next night's flags."""

import pytest

from newsim.spark.runtime.jars import fetch_jar
from tests.analysis.review_page import decide, list_shown_ids, open_review_page, requires_chromium
from tests.feed_consumer import FeedConsumer
from tests.harness import ARTICLES
from tests.slow.mysql_server import DRIVER_COORDINATE, PASSWORD, USER, requires_mysql, start_mysql_server

pytestmark = [pytest.mark.slow, requires_mysql, requires_chromium]


def test_a_moderators_decision_reaches_the_sites_database(spark, harness, monkeypatch):
    monkeypatch.setenv("SITE_PASSWORD", PASSWORD)
    spark.sql(f"ADD JAR '{fetch_jar(DRIVER_COORDINATE)}'")
    with start_mysql_server() as server:
        server.execute_sql(
            "CREATE TABLE comments (id bigint PRIMARY KEY, article_id text, text text, deleted boolean DEFAULT false)",
            "INSERT INTO comments (id, article_id, text) VALUES (1, 'metro', '三号线终于要开了'), "
            "(2, 'metro', '低价出售二手手机'), (3, 'frost', '果农真不容易'), (4, 'frost', '女排昨晚打得太棒了')",
        )
        settings = [
            *(f"input.comments.{pair}" for pair in ("table=comments", f"user={USER}", "password_env=SITE_PASSWORD")),
            f"publish.url={server.url.replace('jdbc:mysql://', f'mysql://{USER}@')}",
            "publish.password_env=SITE_PASSWORD",
            "scoring.threshold=0.999999",  # so that the tiny model flags the comments
        ]
        flags = [f"--set={setting}" for setting in settings]

        def read_flags():
            rows = server.execute_sql("SELECT comment_id, verdict, safe_to_hide FROM newsim_flags")
            return {comment_id: (verdict, bool(safe_to_hide)) for comment_id, verdict, safe_to_hide in rows}

        harness.score(ARTICLES, server.url, *flags)
        first_flags, consumer = read_flags(), FeedConsumer(harness)
        assert first_flags.keys() == {"1", "2", "3", "4"}
        consumer.apply_new_changes()

        with open_review_page(harness.output) as page:
            kept_id, confirmed_id = list_shown_ids(page)[:2]
            decide(page, kept_id, "keep")
            decide(page, confirmed_id, "confirm")
        assert read_flags() == first_flags
        assert first_flags[kept_id] == first_flags[confirmed_id] == ("off_topic", False)

        deleted_id, other_id = sorted(first_flags.keys() - {kept_id, confirmed_id})
        server.execute_sql(f"UPDATE comments SET deleted = true WHERE id = {deleted_id}")
        harness.score(None, server.url, *flags)
        assert read_flags() == {
            kept_id: ("relevant", False),
            confirmed_id: ("off_topic", True),
            other_id: first_flags[other_id],
        }
        assert {change["comment_id"] for change in consumer.apply_new_changes()} == {kept_id, confirmed_id, deleted_id}
