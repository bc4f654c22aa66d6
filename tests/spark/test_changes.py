"""Versions, deletions and the ingestion log, for inputs that are files."""

import json
import os

import pytest
from deltalake import DeltaTable

from newsim.spark.commands import score
from tests.harness import ARTICLES, make_comment
from tests.tiny_models import write_jsonl

EARLY, LATE, LATER = "2026-03-01 08:00", "2026-03-02 08:00", "2026-03-03 08:00"
KEEP_LIKES = "--set=input.comments.keep.likes=bigint"


def get_texts(harness, *comment_ids):
    rows = harness.read_comments()
    return [rows[key]["text"] if key in rows else None for key in comment_ids]


def test_edits_deletions_and_replays(harness):
    first = [
        make_comment("edited", updated_at=EARLY),
        make_comment("undated"),
        make_comment("deleted", updated_at=EARLY),
        make_comment("liked", likes=1),
        make_comment("early", article_id="frost"),
        make_comment("twice", "新的", updated_at=LATE),
        make_comment("twice", "旧的", updated_at=EARLY),
    ]
    summary = harness.score(ARTICLES[:1], first, KEEP_LIKES)
    assert (summary["duplicate"], summary["waiting"], summary["due"]) == (1, 1, 5)

    second = [
        make_comment("edited", "票价太贵", updated_at=LATE),
        make_comment("undated", "改了"),
        {"comment_id": "deleted", "deleted": True},
        make_comment("liked", likes=5),
    ]
    assert harness.score(ARTICLES[1:], second, KEEP_LIKES)["removed"] == 1
    assert get_texts(harness, "undated", "twice") == ["改了", "新的"]
    assert harness.read_comments()["liked"]["likes"] == 5
    harness.assert_scores_are_current()

    # In a new file, an old version takes effect only if it has no time that shows it to be old.
    summary = harness.score([{"article_id": "frost", "deleted": True}], first, KEEP_LIKES)
    assert (summary["outdated"], summary["articles_removed"]) == (2, 1)
    assert get_texts(harness, "deleted", "edited", "undated") == [None, "票价太贵", "三号线终于要开了"]
    assert harness.read_comments()["early"]["verdict"] == "no_article"


@pytest.mark.slow
def test_a_comment_without_a_channel_follows_its_articles(harness):
    def get_channels():
        return {key: row["channel"] for key, row in harness.read_comments().items()}

    comments = [make_comment("own", channel="本地"), make_comment("plain"), make_comment("early", article_id="frost")]
    harness.score([ARTICLES[0] | {"channel": "本地"}], comments)
    assert get_channels() == {"own": "本地", "plain": "本地", "early": None}

    articles = [ARTICLES[0] | {"channel": "交通"}, ARTICLES[1] | {"channel": "农业"}]
    summary = harness.score(articles, [make_comment("own"), make_comment("plain")])
    assert get_channels() == {"own": "本地", "plain": "交通", "early": "农业"}
    assert (summary["unchanged"], summary["rescored"], summary["inferred"]) == (2, 1, 1)


@pytest.mark.slow
def test_dated_files_are_read_once_and_the_later_one_wins(sample_copy):
    harness, directory = sample_copy, sample_copy.directory / "days"
    ids = [f"n{number}" for number in range(20)]
    first_day = write_jsonl(
        directory / "day-9.jsonl", [make_comment(key, f"初稿{key}", author_id="u1", likes=3) for key in [*ids, "gone"]]
    )
    edits = [make_comment(key, f"{word}{key}") for word in ("二稿", "定稿") for key in ids]
    write_jsonl(directory / "day-10.jsonl", [*edits, {"comment_id": "gone", "deleted": True}])
    other_path = harness.write_input([make_comment("other path")])
    summary = harness.score(None, directory, "--comments", other_path, KEEP_LIKES)
    expected_texts = [*(f"定稿{key}" for key in ids), None]
    assert get_texts(harness, *ids, "gone") == expected_texts
    assert "other path" in harness.read_comments()
    assert summary["input_paths"] == {"comments": [str(directory), str(other_path)]}
    assert json.loads(summary["settings"])["input"] == {"comments": {"keep": {"likes": "bigint"}}}
    assert next(iter(DeltaTable(harness.output / "comment_relevance").history(1)))["userMetadata"] == summary["run_id"]

    write_jsonl(directory / "day-11.jsonl", [make_comment("new")])
    summary = harness.score(None, directory, KEEP_LIKES)
    assert (summary["files_read"], summary["files_skipped"], summary["comments_read"]) == (1, 2, 1)

    # `keep` is left out from here on.
    assert harness.score(None, first_day)["outdated"] == 21
    os.utime(first_day, (0, 1_800_000_000))
    write_jsonl(directory / "day-12.jsonl", [make_comment("n0", "终稿")])
    assert harness.score(None, directory)["files_read"] == 4
    assert get_texts(harness, *ids, "gone") == ["终稿", *expected_texts[1:]]
    assert {(row["author_id"], row["likes"]) for key, row in harness.read_comments().items() if key in ids} == {
        ("u1", 3)
    }


@pytest.mark.slow
def test_repeated_ids_are_refused_and_a_moved_comment_moves(sample_copy):
    floors = [make_comment("1", "沙发"), make_comment("1", "沙发", "frost")]
    assert "input.comments.id_scope=article" in sample_copy.score(None, floors, status=2)["error"]
    stored = sample_copy.read_comments()["c001"]
    sample_copy.score(None, [make_comment("c001", stored["text"], "a02")])
    assert (stored["article_id"], sample_copy.read_comments()["c001"]["article_id"]) == ("a01", "a02")
    sample_copy.assert_scores_are_current()


@pytest.mark.slow
def test_a_corrected_time_zone_corrects_stored_times(sample_copy):
    path = sample_copy.write_input([make_comment("new", updated_at=LATE)])
    sample_copy.score(None, path, "--set", "input.timezone=UTC")
    sample_copy.score(None, path)
    assert sample_copy.read_comments()["new"]["updated_at"].isoformat() == "2026-03-02T00:00:00+00:00"


@pytest.mark.slow
def test_a_time_range_skips_no_deletion_and_markers_are_limited(sample_copy):
    comments = [
        make_comment("before", created_at=EARLY),
        make_comment("in", created_at=LATE),
        make_comment("after", created_at=LATER),
        make_comment("edited in", created_at=EARLY, updated_at=LATE),
        make_comment("no time"),
        {"comment_id": "c001", "deleted": True, "updated_at": EARLY},
    ]
    stored_ids = sample_copy.read_comments().keys()
    assert sample_copy.score(None, comments, "--since", LATE, "--until", LATER)["out_of_range"] == 2
    assert sample_copy.read_comments().keys() ^ stored_ids == {"in", "edited in", "no time", "c001"}
    markers = [{"comment_id": key, "deleted": True} for key in stored_ids]
    assert "would delete 249 of the 252" in sample_copy.score(None, markers, status=2)["error"]


@pytest.mark.slow
def test_a_snapshot_deletes_only_on_evidence_and_overrules_stored_times(harness, monkeypatch):
    comments = [make_comment(f"n{number}", article_id="late", updated_at=LATER) for number in range(6)]
    harness.score(ARTICLES, comments)
    assert harness.run("override", "n5", "--verdict", "off_topic") == 0
    assert harness.read_comments()["n5"]["verdict"] == "off_topic"  # although its article is missing
    assert "would delete 5 of the 6" in harness.score(None, comments[:1], "--snapshot", status=2)["error"]

    malformed_file = harness.write_input(comments[:5])
    with malformed_file.open("a") as file:
        file.write('{"comment_id": "n5", "te\n')
    assert harness.score(None, malformed_file, "--snapshot", status=3)["alarms"][0].startswith("incomplete_snapshot")
    replaced_file, ingest_source = harness.write_input(comments), score.ingest_source
    with monkeypatch.context() as patch:
        patch.setattr(
            score, "ingest_source", lambda *args: write_jsonl(replaced_file, comments[:5]) and ingest_source(*args)
        )
        assert harness.score(None, replaced_file, "--snapshot", status=3)["removed"] == 0

    corrected = comments[0] | {"text": "更正", "updated_at": EARLY}
    assert harness.score(None, [corrected, *comments[1:5]], "--snapshot")["removed"] == 1
    assert get_texts(harness, "n0", "n5") == ["更正", None]
    harness.score(None, comments[5:])
    assert harness.read_comments()["n5"]["override"] is False
