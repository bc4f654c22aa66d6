"""What a release stored opens, whole, in every later one. Never regenerate the directories under stored/."""

import shutil

import pytest

from newsim import load_model
from tests.feed_consumer import FeedConsumer
from tests.tiny_models import INPUTS, ROOT, read_article_texts, read_jsonl

STORED = ROOT / "tests/stored/format-1"


def test_a_format_1_model_still_gives_its_scores(harness):
    shutil.copytree(STORED, harness.output)
    model, rows = load_model(next((STORED / "models").iterdir())), harness.read_comments()
    articles = read_article_texts(INPUTS)
    judgements = model.score_pairs((*articles[row["article_id"]], row["text"]) for row in rows.values())
    # Processors differ in their int8 arithmetic.
    assert [judgement.score for judgement in judgements] == pytest.approx(
        [row["score"] for row in rows.values()], abs=0.03
    )


def test_format_1_tables_are_migrated_by_the_next_run(harness):
    shutil.copytree(STORED, harness.output)
    before = harness.read_comments()
    summary = harness.score(INPUTS / "articles.jsonl", INPUTS / "comments.jsonl")
    assert (summary["unchanged"], summary["inferred"], len(before)) == (9, 0, 9)
    for key, row in harness.read_comments().items():
        assert {name: row[name] for name in before[key]} == before[key] | {
            "pair_hash": row["pair_hash"],
            "text_version": 2,
        }
    assert harness.run("sql", "SELECT * FROM freshness") == 0


def test_format_2_tables_keep_their_scores_and_decisions(harness):
    shutil.copytree(STORED.with_name("tables-format-2"), harness.output)
    before = harness.read_comments()
    summary = harness.score(INPUTS / "articles.jsonl", INPUTS / "comments.jsonl")
    assert (summary["unchanged"], summary["outdated"], summary["due"], summary["threshold"]) == (8, 1, 0, 0.4)
    assert (before["c5"]["override"], before["reply"]["parent_id"]) == (False, "c5")
    assert harness.read_comments() == {key: row | {"is_channel_inherited": None} for key, row in before.items()}
    FeedConsumer(harness).assert_feed_is_recorded()


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_student_still_gives_its_scores(version):
    directory = STORED.with_name(f"format-{version}")
    rows = read_jsonl(directory / "scores.jsonl")
    judgements = load_model(directory / "model", engine="reference").score_pairs(
        (r["title"], r["body"], r["text"]) for r in rows
    )
    assert [judgement.score for judgement in judgements] == pytest.approx([row["score"] for row in rows], abs=1e-3)


@pytest.mark.parametrize("version", [4, 5])
def test_a_stored_context_model_still_gives_its_scores(version):
    directory = STORED.with_name(f"format-{version}")
    model = load_model(directory / "model", engine="reference")
    for row in read_jsonl(directory / "scores.jsonl"):
        scores = [judgement.score for judgement in model.score(**row["arguments"])]
        assert scores == pytest.approx(row["scores"], abs=1e-3)
