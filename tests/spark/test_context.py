"""A comment is rescored when its parent or its thread's opening changes, and not otherwise."""

import pytest

from newsim.spark.incremental.pending import _MAX_FILTER_IDS, _build_thread_filter
from tests.harness import ARTICLES, make_comment
from tests.tiny_models import EXAMPLES, read_jsonl

TEXTS = [row["text"] for row in read_jsonl(EXAMPLES / "comments.jsonl") if row["text"].isalpha() or "，" in row["text"]]


def test_changed_context_rescores_its_dependents_only(harness, artifact):
    assert artifact.manifest.uses_context
    # Without times, the opening of `metro` is the ids 1 to 20 in numeric order.
    parent_ids = {"30": "21", "31": "22", "32": "late", "33": "f1", "34": "34", "35": "36", "36": "35", "37": "30"}
    comments = [make_comment(str(n), TEXTS[n], parent_id=parent_ids.get(str(n))) for n in range(1, 39)]
    comments += [make_comment(f"f{n}", TEXTS[40 + n], "frost", created_at=f"2026-03-0{n}") for n in range(1, 5)]
    harness.score(ARTICLES, comments[::-1])
    harness.assert_scores_are_current()

    summary = harness.score(
        None,
        [
            make_comment("21", TEXTS[50]),
            {"comment_id": "22", "deleted": True},
            make_comment("late", TEXTS[51]),
            make_comment("100", TEXTS[52], parent_id="38"),
            make_comment("f1", TEXTS[53], "frost"),
        ],
    )
    harness.assert_scores_are_current()
    rescored_ids = {"30", "31", "32", "f2", "f3", "f4"}
    written_ids = {row["comment_id"] for row in harness.read_rows() if row["run_id"] == summary["run_id"]}
    assert written_ids == {"21", "late", "100", "f1"} | rescored_ids
    assert (summary["rescored"], summary["due"]) == (6, 10)


@pytest.mark.parametrize(("id_count", "expected_count"), [(3, 3), (_MAX_FILTER_IDS + 2, 2 * _MAX_FILTER_IDS)])
def test_the_thread_filter_keeps_every_row_when_there_are_too_many_ids(spark, id_count, expected_count):
    article_ids, stored = (
        spark.range(count).selectExpr("string(id) AS article_id") for count in (id_count, 2 * _MAX_FILTER_IDS)
    )
    assert stored.where(_build_thread_filter(article_ids)).count() == expected_count
