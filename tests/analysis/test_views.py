import shutil
from collections import Counter, defaultdict
from zoneinfo import ZoneInfo

import pytest

from newsim.analysis.views import load_view_queries
from newsim.analysis.warehouse import Warehouse
from tests.harness import CliHarness


@pytest.fixture(scope="module")
def compared_harness(sample_harness, paper_artifact, tmp_path_factory):
    harness = CliHarness(tmp_path_factory.mktemp("compared"), None)
    shutil.copytree(sample_harness.output, harness.output)
    assert harness.run("candidate", "--model", paper_artifact.directory) == 0
    assert harness.run("register", "--database", "views") == 0
    return harness


@pytest.fixture(params=["duckdb", "spark"])
def view_reader(request, spark, compared_harness):
    """A function that returns the given columns of a view as a sorted list of tuples."""
    warehouse = Warehouse(str(compared_harness.output))

    def read_view(view, columns):
        if request.param == "spark":
            rows = spark.sql(f"SELECT {columns} FROM views.{view}").collect()
        else:
            rows = warehouse.execute_query(f"SELECT {columns} FROM {view}").rows
        return sorted(map(tuple, rows), key=repr)

    return read_view


def group_rows(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def count_off_topic(rows):
    return sum(row["verdict"] == "off_topic" for row in rows)


def compute_rates(rows, key):
    return [
        (name, len(group), count_off_topic(group), count_off_topic(group) / len(group))
        for name, group in group_rows(rows, key).items()
    ]


def recompute_views(harness):
    """Compute each view's columns and rows in plain Python."""
    all_rows = harness.read_rows()
    judged = [row for row in all_rows if row["verdict"] in ("relevant", "off_topic")]
    articles = {row["article_id"]: row for row in harness.read_rows("article_features")}
    other_verdicts = {row["comment_id"]: row["verdict"] for row in harness.read_rows("model_scores")}
    verdict_pairs = [
        (row["comment_id"], row["verdict"], other_verdicts[row["comment_id"]])
        for row in all_rows
        if row["score"] is not None
    ]
    by_article = compute_rates(judged, lambda row: row["article_id"])
    relevant_rows = sorted(
        (row for row in judged if row["is_relevant"]), key=lambda row: (-row["score"], row["comment_id"])
    )
    flagged_counts = {step / 20: sum(row["score"] < step / 20 for row in judged) for step in range(1, 20)}
    shanghai = ZoneInfo("Asia/Shanghai")
    rate = "judged, off_topic, off_topic_rate"
    return {
        "judged_comments": (
            "comment_id, one_if_off_topic",
            [(row["comment_id"], count_off_topic([row])) for row in judged],
        ),
        "flagged_comments": (
            "comment_id, title, parent_text",
            [
                (row["comment_id"], articles[row["article_id"]]["title"], None)
                for row in judged
                if not row["is_relevant"]
            ],
        ),
        "off_topic_by_day": (
            f"day, {rate}",
            compute_rates(judged, lambda row: row["created_at"] and row["created_at"].astimezone(shanghai).date()),
        ),
        "off_topic_by_channel": (
            f"channel, {rate}",
            compute_rates(judged, lambda row: articles[row["article_id"]]["channel"]),
        ),
        "off_topic_by_article": (f"article_id, {rate}", by_article),
        "derailed_articles": (f"article_id, {rate}", [row for row in by_article if row[1] >= 20 and row[2]]),
        "top_comments": (
            "comment_id, place",
            [
                (row["comment_id"], place)
                for group in group_rows(relevant_rows, lambda row: row["article_id"]).values()
                for place, row in enumerate(group[:10], 1)
            ],
        ),
        "repeat_off_topic_authors": (
            f"author_id, {rate}",
            [row for row in compute_rates(judged, lambda row: row["author_id"]) if row[0] and row[2] >= 3],
        ),
        "copied_comments": (
            "text, articles",
            [
                (text, count)
                for text, count in Counter(
                    text for text, _ in {(row["text"], row["article_id"]) for row in judged}
                ).items()
                if count >= 3
            ],
        ),
        "threshold_effects": (
            "threshold, off_topic, change_from_now",
            [(threshold, count, count - count_off_topic(judged)) for threshold, count in flagged_counts.items()],
        ),
        "model_comparison": ("comment_id, verdict, other_verdict", verdict_pairs),
        "model_disagreements": (
            "comment_id, verdict, other_verdict",
            [row for row in verdict_pairs if row[1] != row[2]],
        ),
        "model_agreement": (
            "compared, agreement",
            [(len(verdict_pairs), sum(row[1] == row[2] for row in verdict_pairs) / len(verdict_pairs))],
        ),
        "freshness": ("comments, waiting, models, last_success_at >= last_scored_at", [(len(all_rows), 1, 1, True)]),
    }


def test_the_catalog_has_column_comments_and_the_tables_without_rows(spark, compared_harness):
    comments = {row.col_name: row.comment for row in spark.sql("DESCRIBE views.comment_relevance").collect()}
    assert comments["score"].startswith("Probability")
    assert [name for name, comment in comments.items() if not comment] == []
    assert spark.sql("SELECT * FROM views.deletions").collect() == []


def test_every_view_equals_a_plain_recomputation(view_reader, compared_harness):
    expected = recompute_views(compared_harness)
    assert expected.keys() == load_view_queries().keys()
    for view, (columns, rows) in expected.items():
        assert rows, view
        assert view_reader(view, columns) == sorted(rows, key=repr), view
