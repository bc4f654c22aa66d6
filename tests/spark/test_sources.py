import gzip
import json
from datetime import datetime, timezone
from itertools import cycle

import pandas as pd
import pytest
from openpyxl import Workbook

from newsim.config.loading import load_settings
from newsim.errors import InputError
from newsim.schema.columns import ARTICLES, LABELS, MAX_CHARACTERS
from newsim.spark.commands.inputs import open_input, read_current
from newsim.text.cleaning import clean_article
from tests.harness import ingest_file, make_comment
from tests.spark.readers import write_csv
from tests.tiny_models import INPUTS, read_jsonl, write_jsonl

CLEAN = read_jsonl(INPUTS / "comments.jsonl")
HEADER = "comment_id,article_id,text,created_at\n"


def assert_equals_clean_file(validated_input):
    rows = validated_input.valid_rows.selectExpr(
        "comment_id", "article_id", "text", "CAST(created_at AS string) AS created_at"
    ).collect()
    assert sorted(map(tuple, rows)) == sorted(tuple(row.values()) for row in CLEAN)
    assert validated_input.rejected_count == 0


def convert_to_rows(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("comments.jsonl", ()),
        ("comments.csv", ()),
        ("comments-excel-utf8.csv", ()),
        ("comments-gb18030.csv", ("input.encoding=gb18030",)),
        ("comments-double-cr.csv", ()),
        ("comments-no-header.csv", ('input.comments.header=["comment_id", "article_id", "text", "created_at"]',)),
        ("comments-array.json", ()),
        ("comments-numeric-ids.jsonl", ()),
        ("comments-title-row.xlsx", ()),
        ("flat.csv", ()),
    ],
)
def test_comments_read_as_the_clean_file(spark, name, setting):
    assert_equals_clean_file(ingest_file(spark, INPUTS / name, *setting))


@pytest.mark.parametrize("name", ["articles.jsonl", "articles-html.jsonl", "articles-paragraph-list.json", "flat.csv"])
def test_articles_read_as_the_clean_file(spark, name):
    settings = load_settings(None, flags={"articles": str(INPUTS / name)})
    rows = read_current(open_input(spark, settings, ARTICLES), settings).collect()
    expected = [
        (row["article_id"], row["title"], clean_article(row["body"])) for row in read_jsonl(INPUTS / "articles.jsonl")
    ]
    assert sorted((row.article_id, row.title, clean_article(row.body)) for row in rows) == sorted(expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("comments-gb18030.csv", r"comments-gb18030\.csv is not valid utf-8.*input\.comments\.encoding"),
        ("comments-no-header.csv", r"no header.*input\.comments\.header"),
        ("articles.jsonl", r"no column text \(found: article_id, title, body\)"),
        ("absent.csv", "do not exist"),
        ("README.md", "cannot tell the format"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(spark, name, message):
    with pytest.raises(InputError, match=message) as refusal:
        ingest_file(spark, INPUTS / name)
    assert "三号线" not in str(refusal.value)


def test_one_directory_may_mix_formats_layouts_and_compression(spark, tmp_path):
    directory = tmp_path / "评论 100%"
    spaced = [
        ["评论导出"],
        [],
        [" Comment ID", "ARTICLE_ID ", "Text", "created at"],
        *convert_to_rows(CLEAN[:2])[1:],
        ["", "", "", ""],
    ]
    write_csv(directory / "a[1].csv", spaced, delimiter=";")
    write_csv(directory / "deeper/b.tsv", [row[::-1] for row in convert_to_rows(CLEAN[2:4])], delimiter="\t")
    (directory / "c[1].jsonl.gz").write_bytes(
        gzip.compress(b"\xef\xbb\xbf" + json.dumps(CLEAN[4]).encode() + b"\r\n\r\n")
    )
    (directory / "d.json").write_text(json.dumps({"RECORDS": CLEAN[5:7]}, indent=2))
    typed = pd.DataFrame(CLEAN).astype({"created_at": "datetime64[ns]"})
    typed[7:8].to_parquet(directory / "e.parquet")
    typed[8:].reset_index(drop=True).to_orc(directory / "f.orc")
    (directory / "_SUCCESS").touch()
    assert_equals_clean_file(ingest_file(spark, directory))


@pytest.mark.parametrize(("delimiter", "endings"), [(",", ["\r\n", "\n", "\r\r\n"]), (",", ["\r"]), (", ", ["\n"])])
def test_line_endings_and_spaces_after_delimiters(spark, tmp_path, delimiter, endings):
    rows = [[*row[:2], row[3], '"' + row[2].replace('"', '""') + '"'] for row in convert_to_rows(CLEAN)]
    (tmp_path / "c.csv").write_bytes(
        "".join(delimiter.join(row) + end for row, end in zip(rows, cycle(endings))).replace('"text"', "text").encode()
    )
    assert_equals_clean_file(ingest_file(spark, tmp_path / "c.csv"))


def test_partition_directories_give_exact_ids(spark, tmp_path):
    for article_id, rows in pd.DataFrame(CLEAN).groupby("article_id"):
        write_csv(
            tmp_path / f"day=1/article_id={article_id}/part.csv",
            convert_to_rows(rows.drop(columns="article_id").to_dict("records")),
        )
    assert_equals_clean_file(ingest_file(spark, tmp_path / "day=*"))


def test_utf16_is_read_only_with_its_encoding_setting(spark, tmp_path):
    file = write_csv(tmp_path / "comments.txt", convert_to_rows(CLEAN), "utf-16", delimiter="\t")
    assert_equals_clean_file(ingest_file(spark, file, "input.comments.encoding=utf-16"))
    with pytest.raises(InputError, match="encoding"):
        ingest_file(spark, file)


def test_json_in_another_encoding_reads_only_when_named(spark, tmp_path):
    file = tmp_path / "comments.jsonl"
    file.write_bytes((INPUTS / "comments.jsonl").read_text("utf-8").encode("gb18030"))
    assert_equals_clean_file(ingest_file(spark, file, "input.encoding=gbk"))
    with pytest.raises(InputError, match="encoding"):
        ingest_file(spark, file)


def test_catalog_tables_with_typed_columns(spark):
    rows = spark.createDataFrame(
        [(9007199254740993, 7.0, "好", datetime(2026, 3, 5, tzinfo=timezone.utc))],
        "id long, news_id double, content string, time timestamp",
    )
    for kind in ("parquet", "delta"):
        rows.write.format(kind).saveAsTable(f"typed_{kind}")
        actual = ingest_file(spark, f"table:typed_{kind}").valid_rows.selectExpr(
            "comment_id", "article_id", "CAST(created_at AS string)"
        )
        assert tuple(actual.head()) == ("9007199254740993", "7", "2026-03-05 08:00:00")


def test_nested_fields_are_mapped_and_kept(spark, tmp_path):
    file = write_jsonl(
        tmp_path / "c.jsonl", [{"cid": 1, "on": {"id": "007"}, "says": "好", "user": {"Name": "甲"}, "up": 12}]
    )
    columns = (
        'input.comments.columns={comment_id="cid", article_id="on.id", text="says", author_id="user.name", likes="up"}'
    )
    row = ingest_file(spark, file, columns, "input.comments.keep.likes=bigint").valid_rows.head()
    assert (row.comment_id, row.article_id, row.text, row.author_id, row.likes) == ("1", "007", "好", "甲", 12)


def test_bad_rows_are_rejected_with_their_position_and_without_their_text(spark, tmp_path):
    valid_lines = [f"g{number},a,好,\n".encode() for number in range(10)]
    invalid_lines = [
        ",a,秘密,\n",
        "b2,a,秘,密,\n",
        "1.23457E+15,a,秘密,\n",
        f"b4,a,{'x' * (MAX_CHARACTERS['text'] + 1)},\n",
        "秘密\n",
    ]
    file = tmp_path / "c.csv"
    file.write_bytes(
        b"".join(
            [
                HEADER.encode(),
                *map(str.encode, invalid_lines),
                b"b6,a,\xff\xfe,\n",
                b"t,a,ok,01/02/2026\n",
                *valid_lines,
            ]
        )
    )
    validated_input = ingest_file(spark, file)
    rejects = validated_input.select_rejects().orderBy("position").collect()
    assert [row.reason for row in rejects] == [
        "missing_id",
        "malformed_row",
        "inexact_id",
        "too_long",
        "malformed_row",
        "bad_encoding",
    ]
    assert (rejects[1].source, rejects[1].position, rejects[1].comment_id) == (str(file), "record 2", "b2")
    assert "秘" not in str(rejects)
    assert (validated_input.row_count, validated_input.valid_rows.count(), validated_input.unreadable_time_count) == (
        17,
        11,
        1,
    )
    with pytest.raises(InputError, match="6 of 17 comments cannot be used"):
        ingest_file(spark, file, "input.tolerated_rejects=0")


def test_bad_json_lines_are_rejected(spark, tmp_path):
    file = write_jsonl(
        tmp_path / "c.jsonl",
        [*CLEAN, make_comment("x", None), make_comment("y", deleted="perhaps"), {"comment_id": "z", "deleted": True}],
    )
    file.write_bytes(
        b'{"comment_id": "cut\n' + file.read_bytes() + b'{"comment_id": "w", "article_id": "7", "text": "\xff"}\n'
    )
    validated_input = ingest_file(spark, file)
    reasons = {row.position: row.reason for row in validated_input.select_rejects().collect()}
    assert reasons == {
        "record 1": "malformed_row",
        "record 11": "missing_text",
        "record 12": "bad_deleted_marker",
        "record 14": "bad_encoding",
    }
    assert validated_input.valid_rows.count() == 10


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", f'{HEADER}1,a,"好,\n2,a,对,\n3,a,行,\n'.encode(), "quote that never closes"),
        ("c.csv", b"comment_id,article_id,text,text\n1,a,x,y\n", "2 columns called text"),
        ("c.json", json.dumps(CLEAN, indent=1).encode()[:-40], "not valid JSON"),
        ("c.jsonl.gz", gzip.compress((INPUTS / "comments.jsonl").read_bytes())[:-60], "cannot read"),
        ("c.csv", "序号,稿件,说的话\n1,a,好\n".encode(), "found: 序号, 稿件, 说的话"),
        ("c.parquet", b"not parquet at all", "cannot read"),
        ("c.xlsx", b"not a workbook", "not an Excel workbook"),
    ],
    ids=range(7),
)
def test_a_file_that_would_lose_rows_is_refused(spark, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        ingest_file(spark, tmp_path / name)


@pytest.mark.parametrize("next_row", ['2,a1,"对啊",', '2,a1,",对",', '"2","a1","对啊",""'])
def test_a_quote_that_the_next_row_closes_is_refused(spark, tmp_path, next_row):
    (tmp_path / "c.csv").write_text(f'{HEADER}1,a1,"好,\n{next_row}\n3,a1,行,\n4,a1,"好,的",\n', "utf-8")
    with pytest.raises(InputError, match="quote that never closes"):
        ingest_file(spark, tmp_path / "c.csv")


def test_a_workbook_continues_on_its_next_sheet_and_rounded_ids_are_rejected(spark, tmp_path):
    workbook = Workbook()
    workbook.active.append(["说明"])
    for row in ([12, "007", 520, datetime(2026, 3, 5, 8, 1)], [9007199254740993, "007", "好", None]):
        sheet = workbook.create_sheet()
        sheet.append(["评论ID", "新闻ID", "评论内容", "评论时间"])
        sheet.append(row)
    workbook.save(tmp_path / "c.xlsx")
    validated_input = ingest_file(spark, tmp_path / "c.xlsx")
    assert tuple(validated_input.valid_rows.selectExpr("comment_id", "text", "CAST(created_at AS string)").head()) == (
        "12",
        "520",
        "2026-03-05 08:01:00",
    )
    assert [(row.position, row.reason) for row in validated_input.select_rejects().collect()] == [
        ("row 2", "inexact_id")
    ]


def test_a_deleted_comment_in_a_flat_table_leaves_its_article(spark, tmp_path):
    file = write_jsonl(tmp_path / "flat.jsonl", [make_comment("1", title="地铁", deleted=True), make_comment("2")])
    assert [
        (row.title, row.body, row.deleted) for row in ingest_file(spark, file, record=ARTICLES).valid_rows.collect()
    ] == [("地铁", None, False)]


def test_label_values_and_kinds(spark, tmp_path):
    rows = [["新闻ID", "评论", "标签"], ["a", "一", "是"], ["a", "二", "0"], ["a", "三", "General"], ["a", "四", ""]]
    actual = ingest_file(spark, write_csv(tmp_path / "l.csv", rows), record=LABELS).valid_rows.collect()
    assert [(row.label, row.kind) for row in actual] == [(True, None), (False, None), (True, "general")]
