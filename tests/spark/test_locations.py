"""What an incremental run needs from the readers: files, their order, absent columns and normalized ids."""

import json

import pandas as pd

from newsim.schema.columns import LABELS
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.sources.listing import SourceFile
from tests.spark.readers import collect_values, read_input, write_csv
from tests.tiny_models import write_jsonl


def build_comment(comment_id, **columns):
    return {"comment_id": comment_id, "article_id": "a", "text": "好", **columns}


def test_rows_are_ordered_by_location_then_file_name_then_row(spark, tmp_path):
    for name, ids in {"b/3-10.csv": "45", "b/3-9.csv": "23", "a.csv": "6"}.items():
        write_csv(tmp_path / name, [build_comment(""), *(build_comment(id_).values() for id_ in ids)])
    (tmp_path / "b/3-8.json").write_text("never opened")
    validated_input = read_input(
        spark,
        [tmp_path / "b", tmp_path / "a.csv"],
        select_files=lambda files: [file for file in files if file.path.name != "3-8.json"],
    )
    assert collect_values(validated_input, "comment_id") == [(id_,) for id_ in "23456"]
    paths = [tmp_path / name for name in ("b/3-9.csv", "b/3-10.csv", "a.csv")]
    assert validated_input.file_names == list(map(str, paths))
    assert [(str(file.path), file.size, file.is_explicit) for file in validated_input.completed_files] == [
        (str(path), path.stat().st_size, path.name == "a.csv") for path in paths
    ]
    assert validated_input.source.is_partial and validated_input.is_complete


def test_file_that_changes_during_the_read_is_not_complete(spark, tmp_path):
    file = write_jsonl(tmp_path / "c.jsonl", [build_comment("1"), build_comment("2")])

    def list_older_version(files):
        return [SourceFile(file.path, file.size, file.modified_at - 1, True) for file in files]

    validated_input = read_input(spark, file, select_files=list_older_version)
    assert (validated_input.is_complete, validated_input.completed_files) == (False, ())


def test_absent_column_differs_from_null_in_every_format(spark, tmp_path):
    write_jsonl(tmp_path / "1.jsonl", [build_comment("1", likes=None, user_id="u"), build_comment("2", user_id=None)])
    write_csv(tmp_path / "2.csv", [build_comment(""), build_comment("3").values()])
    pd.DataFrame([build_comment("4")]).to_parquet(tmp_path / "3.parquet")
    pd.DataFrame([build_comment("5", likes=7)]).to_parquet(tmp_path / "4.parquet")
    rows = collect_values(
        read_input(spark, tmp_path, "keep.likes=bigint"),
        "likes",
        "array_intersect(_absent, array('author_id', 'likes'))",
    )
    both = ["author_id", "likes"]
    assert rows == [(None, []), (None, ["likes"]), (None, both), (None, both), (7, ["author_id"])]


def test_ids_are_normalized_and_scoped_and_kept_columns_stay_mapped(spark, tmp_path):
    header = ["id", "news_id", "text", "reply_to", "user_id", "is_deleted", "updated_at", "label"]
    rows = [["1", "a", "好", parent_id, "5.0", "0", "", "1"] for parent_id in ("0", "-1", "", "0.0", "NULL", "7.0")]
    rows += [["1", "b", "好", "b:7", "u", "1", "2026-03-05", "1"], ["2", "b", "好", "", "", "", "2162-03-05", ""]]
    file = write_csv(tmp_path / "c.csv", [header, *rows])
    comments = read_input(spark, file, "id_scope=article", "keep.user_id=string", "keep.is_deleted=boolean")
    assert collect_values(comments, "comment_id", "parent_id", "author_id", "deleted", "is_deleted") == [
        *[("a:1", None, "5", False, False)] * 5,
        ("a:1", "a:7", "5", False, False),
        ("b:1", "b:7", "u", True, True),
    ]
    assert [(row.comment_id, row.reason) for row in comments.select_rejects().collect()] == [("b:2", "future_time")]
    labels = read_input(spark, file, "id_scope=article", record=LABELS)
    assert collect_values(labels, "parent_id")[4:] == [(None,), ("a:7",), ("b:7",)]


def test_checksum_files_are_skipped_and_names_may_hold_colons(spark, tmp_path):
    name = "comments-2026-03-05T02:30:00"
    write_jsonl(tmp_path / f"{name}.jsonl", [build_comment("1")])
    (tmp_path / f"{name}.json").write_text(json.dumps([build_comment("2")]))
    write_csv(tmp_path / f"{name}.tsv", [build_comment(""), build_comment("3").values()], delimiter="\t")
    pd.DataFrame([build_comment("4")]).to_parquet(tmp_path / f"{name}.parquet")
    pd.DataFrame([build_comment("5")]).to_orc(tmp_path / f"{name}.orc")
    for checksum_name in (f"{name}.jsonl.md5", "SHA256SUMS", "md5sum.txt"):
        (tmp_path / checksum_name).write_text("d41d8cd98f00b204e9800998ecf8427e")
    assert sorted(collect_values(read_input(spark, tmp_path), "comment_id")) == [(id_,) for id_ in "12345"]
    matches = HadoopPath(spark, f"{tmp_path}/comments-*.{{tsv,jso[n]}}").expand_glob()
    assert sorted(entry.path.name for entry in matches) == [f"{name}.json", f"{name}.tsv"]


def test_listing_through_hadoop_equals_the_local_listing(spark, tmp_path):
    write_csv(tmp_path / "day=1/评论 a; b.csv", [["text"]])
    spark.conf.set("fs.viewfs.mounttable.listing.link./data", tmp_path.as_uri())

    def list_entries(root):
        entries = HadoopPath(spark, root).list_children() + HadoopPath(spark, f"{root}/day=*/*.csv").expand_glob()
        return [(entry.path.name, entry.is_directory or entry.size, entry.modified_at) for entry in entries]

    assert [entry[:2] for entry in list_entries(str(tmp_path))] == [("day=1", True), ("评论 a; b.csv", 6)]
    assert list_entries("viewfs://listing/data") == list_entries(str(tmp_path))
