"""The frozen format 1 output, edited with deltalake to hold what only a longer history under format 1 would."""

import hashlib
import shutil
from datetime import datetime, timezone

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.schema import Field, PrimitiveType

from tests.feed_consumer import FeedConsumer
from tests.harness import make_comment, read_all_content
from tests.tiny_models import ROOT

DELETED_AT = datetime(2026, 12, 5, tzinfo=timezone.utc)


def append_rows(output, name, rows):
    table = DeltaTable(output / name)
    write_deltalake(table, pa.Table.from_pylist(rows, table.to_pyarrow_dataset().schema), mode="append")


def write_format_1_history(harness):
    output = shutil.copytree(ROOT / "tests/stored/format-1", harness.output)
    relevance = DeltaTable(output / "comment_relevance")
    relevance.alter.add_columns([Field("parent_id", PrimitiveType("long")), Field("user_id", PrimitiveType("string"))])
    for comment_id, values in {
        "c6": {"override": False, "verdict": "off_topic", "is_relevant": False, "safe_to_hide": True, "parent_id": 7},
        "c7": {"text": "@小王你说的这条线路我也天天坐确实很方便啊"},
        "c8": {"text": "好看[赞]"},
        "c9": {"comment_id": "zz-secret-id", "text": "秘密", "user_id": "98765.0"},
    }.items():
        relevance.update(predicate=f"comment_id = '{comment_id}'", new_values=values)
    DeltaTable(output / "scoring_runs").update(
        new_values={"threshold": 0.9, "error": "no column (found: 秘密); map it"}
    )
    saved_scores = [row | {"model_id": "0" * 16} for row in harness.read_rows() if row["comment_id"] == "c5"]
    append_rows(output, "model_scores", saved_scores)
    deletions = pa.Table.from_pylist(
        [
            {"kind": "comment_id", "id": "deleted", "updated_at": DELETED_AT, "erased": False, "run_id": "r"},
            # An erasure that missed the comment, because `keep` had left its author_id null.
            {"kind": "author_id", "id": hashlib.sha256(b"98765.0").hexdigest(), "erased": True, "run_id": "r"},
        ]
    )
    DeltaTable.create(
        output / "deletions",
        deletions.schema,
        configuration={"newsim.format_version": "1"},
        raise_if_key_not_exists=False,
    )
    append_rows(output, "deletions", deletions.to_pylist())
    shutil.copytree(next((output / "models").iterdir()), output / "models" / ("0" * 16))


@pytest.mark.slow
def test_an_interrupted_migration_loses_nothing_and_rescores_only_changed_text(harness, capsys):
    write_format_1_history(harness)
    before, versions = harness.read_comments(), harness.read_versions()
    old_version = harness.write_input([make_comment("deleted", updated_at="2026-12-01")])
    assert harness.run("score", "--dry-run", "--comments", old_version) == 0
    assert "due: 1 comments" in capsys.readouterr().out
    assert harness.read_versions() == versions

    with harness.interrupt_before_commit(19):
        harness.score(None, old_version, status=4)
    assert "ingestion_sequence" in harness.read_rows("deletions")[0]
    assert "ingestion_sequence" not in harness.read_rows()[0]
    summary = harness.score(None, old_version)
    assert (summary["outdated"], summary["due"], summary["removed"], summary["threshold"]) == (1, 1, 1, 0.9)

    rows = harness.read_comments()
    assert rows.keys() == before.keys() - {"zz-secret-id"}
    assert [key for key, row in rows.items() if row["score"] != before[key]["score"]] == ["c7"]
    assert (rows["c6"]["override"], rows["c6"]["parent_id"]) == (False, "7")
    assert [row["comment_id"] for row in harness.read_rows("overrides")] == ["c6"]
    assert [row["pair_hash"] for row in harness.read_rows("model_scores")] == [rows["c5"]["pair_hash"]]
    FeedConsumer(harness).assert_feed_is_recorded()
    content = read_all_content(harness.output)
    assert [word for word in ("秘密", "zz-secret-id", "98765.0") if word in content] == []
