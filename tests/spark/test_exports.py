"""Exports of crawlers, databases and APIs, each read exactly or refused with its cause."""

import gzip
import json
import shutil
from collections import Counter
from datetime import datetime

import pandas as pd
import pytest

from newsim.errors import InputError
from newsim.schema.columns import ARTICLES
from newsim.spark.sources import json_files, listing
from tests.spark.readers import collect_values, read_input, write_csv
from tests.tiny_models import INPUTS, write_jsonl

CASES = sorted(path.parent for path in (INPUTS / "reported").glob("*/expected.json"))
# The cases that are refused, with the setting that then reads them, if there is one.
REFUSED_CASES = {
    "b-cut-off-file": None,
    "f-backslash-tsv": "escape=backslash",
    "h-second-header": None,
    "i-raw-newline": "line_breaks=unquoted",
}
HEADER = "comment_id,article_id,text,created_at\n"
ID_AND_TEXT = ("comment_id", "article_id", "text")


@pytest.fixture(scope="module")
def articles(spark):
    return read_input(spark, INPUTS / "articles.jsonl", record=ARTICLES).valid_rows


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_reported_case(spark, articles, case):
    expected = json.loads((case / "expected.json").read_text("utf-8"))
    overrides = expected.get("set", [])
    if case.name in REFUSED_CASES:
        with pytest.raises(InputError, match=expected["or_refusal"]) as refusal:
            read_input(spark, case / expected["comments"], *overrides)
        if not (remedy := REFUSED_CASES[case.name]):
            return
        assert remedy in str(refusal.value)
        overrides = [remedy]
    titles = dict(articles.select("article_id", "title").collect())
    if expected["articles"] != "articles.jsonl":
        own_articles = read_input(spark, case / expected["articles"], record=ARTICLES).valid_rows
        assert sorted(own_articles.collect()) == sorted(articles.collect())
    rows = read_input(spark, case / expected["comments"], *overrides, articles=articles).valid_rows
    if "texts_by_title" in expected:
        assert sorted((titles[row.article_id], row.text) for row in rows.collect()) == sorted(
            (title, text) for title, texts in expected["texts_by_title"].items() for text in texts
        )
        return
    expected_rows = [
        row | {"created_at": row["created_at"] and int(datetime.fromisoformat(row["created_at"]).timestamp())}
        for row in expected["rows"]
    ]
    actual_rows = rows.withColumn("created_at", rows.created_at.cast("bigint")).select(*expected_rows[0]).collect()
    assert sorted(map(tuple, actual_rows)) == sorted(tuple(row.values()) for row in expected_rows)


def test_derived_ids_are_stable_and_distinct_and_link_replies(spark, tmp_path):
    articles = spark.createDataFrame(
        [("a", "地铁", "https://news.example/a"), ("b", "寒潮", None), ("c", "寒潮", None)],
        "article_id string, title string, url string",
    )
    records = [
        {"url": "http://news.example/a/", "comment_text": "好", "replies": [{"comment_text": "同意"}]},
        {"url": "http://news.example/a/", "comment_text": "好"},
        {"title": " 地铁 ", "comment_text": "对"},
        {"title": "寒潮", "comment_text": "冷"},
        {"title": "女排", "comment_text": "棒"},
    ]
    first = read_input(spark, write_jsonl(tmp_path / "1.jsonl", records), articles=articles)
    rows = collect_values(first, "comment_id", "parent_id", "article_id", "text")
    assert [row[2:] for row in rows] == [("a", "好"), ("a", "同意"), ("a", "好"), ("a", "对"), ("女排", "棒")]
    assert len({row[0] for row in rows}) == 5
    assert [row[1] for row in rows] == [None, rows[0][0], None, None, None]
    assert [row.reason for row in first.select_rejects().collect()] == ["ambiguous_article"]
    assert first.completed_files == ()  # the article 女排 may arrive later

    longer_export = write_jsonl(tmp_path / "2.jsonl", [{"title": "地铁", "comment_text": "新"}, *records])
    assert {row[0] for row in rows} < {row[0] for row in collect_values(read_input(spark, longer_export), "comment_id")}


def test_flat_table_without_ids_is_both_inputs(spark, tmp_path):
    rows = [["新闻链接", "标题", "正文", "评论内容"], ["u/1", "地铁", "开通", "好"], ["u/1", "", "", "对"]]
    file = write_csv(tmp_path / "flat.csv", rows)
    articles = read_input(spark, file, record=ARTICLES)
    assert collect_values(articles, "article_id", "title", "body") == [("u/1", "地铁", "开通")]
    comments = read_input(spark, file, articles=articles.valid_rows)
    assert collect_values(comments, "article_id", "text") == [("u/1", "好"), ("u/1", "对")]


def test_comments_in_a_parquet_list_column(spark, tmp_path):
    comments = [{"id": 2**60 + 1, "content": "好"}, {"id": 2, "content": "对"}]
    rows = [
        {"id": 7, "title": "地铁", "content": "开通", "comments": comments},
        {"id": 8, "title": "寒潮", "content": "降温"},
    ]
    pd.DataFrame(rows).to_parquet(tmp_path / "news.parquet")
    actual = collect_values(read_input(spark, tmp_path / "news.parquet"), *ID_AND_TEXT)
    assert actual == [(str(2**60 + 1), "7", "好"), ("2", "7", "对")]


def test_quoting_is_decided_per_file_from_all_its_lines(spark, tmp_path):
    header = HEADER.replace(",", "\t")
    padding = "".join(f"p{index}\ta\t{'好' * 100}\t\n" for index in range(300))
    texts = ['"年底开通', '"说好的"呢', '"全引"', '他说"好"', '尾"']
    (tmp_path / "1.tsv").write_text(header + padding + "".join(f"1\ta\t{text}\t\n" for text in texts), "utf-8")
    quoted_texts = ['两\n"行"', "制\t表", '"引"']
    write_csv(tmp_path / "2.tsv", [header.split(), *(["2", "a", text, ""] for text in quoted_texts)], delimiter="\t")
    assert collect_values(read_input(spark, tmp_path), "text")[300:] == [(text,) for text in texts + quoted_texts]


@pytest.mark.parametrize(
    ("content", "override", "expected_texts"),
    [
        ("1\ta\t两\\\n行\\\t表\\\\n\t\\N\n2\ta\t\\N\t\\N\n3\ta\t\t\\N\n", "escape=backslash", ["两\n行\t表\\n", ""]),
        ('1,a,"他说\\"好\\", 对",\n2,a,\\\\,\n', "escape=backslash", ['他说"好", 对', "\\"]),
        ("1\ta\t制\\\t表\t\n2\ta\t好\t\n", "escape=backslash", ["制\t表", "好"]),
        ("1\ta\tC:\\new\t\n", "escape=none", ["C:\\new"]),
        ("1,a,一\n二\n三,\n2,a,好,\n", "line_breaks=unquoted", ["一\n二\n三", "好"]),
    ],
    ids=["mysql", "spark", "tab", "literal", "unquoted"],
)
def test_ambiguous_text_is_refused_until_a_setting_decides(spark, tmp_path, content, override, expected_texts):
    file = tmp_path / "c.txt"
    file.write_text(HEADER.replace(",", content[1]) + content, "utf-8")
    with pytest.raises(InputError, match=override):
        read_input(spark, file)
    assert [text for (text,) in collect_values(read_input(spark, file, override), "text")] == expected_texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "评论ID,新闻ID,评论,秘密\n" + "1,a,12,x\n2,a,1.2万,x\n" * 2, "4 of 4 texts .* are numbers"),
        ("c.csv", HEADER + "1,a,秘密,03月05日 08:01\n" * 3, "shape '99月99日 99:99'.*time_format"),
        ("c.csv", f"{HEADER}1,a,秘密,\n评论内容,新闻ID,评论ID,点赞,时间\n秘密,a,2,0,\n", "second header .* record 2"),
        ("c.csv", f"1,a,秘密,2026-03-05\n{HEADER}2,a,秘密,\n", "records above its header"),
        ("c.csv", "1,a,秘密,user\n2,a,秘密,x\n", "has no column article_id and no text; "),
        ("c.csv", "text,comment_id,article_id\n秘密\n秘密,1,a\n秘密,2,a\n", "line break"),
        ("c.csv", "cid,article_id,text\n1,a,秘密\n", r"columns\.comment_id=cid"),
        ("c.csv", "article_id,title,content\n1,秘密,秘密\n", "looks like a table of articles"),
        (
            "c.jsonl",
            '{"id":"1","news_id":"a","text":"秘密"}\n{"id":"2{"id":"3","news_id":"a","text":"秘密"}\n',
            "several records",
        ),
    ],
    ids=["counts", "times", "header", "late header", "no header", "line break", "unknown id", "articles", "appended"],
)
def test_refusal_names_the_cause_and_no_cell(spark, tmp_path, name, content, message):
    (tmp_path / name).write_text(content, "utf-8")
    with pytest.raises(InputError, match=message) as refusal:
        read_input(spark, tmp_path / name)
    assert "秘密" not in str(refusal.value)


def test_time_format_reads_an_ambiguous_time(spark, tmp_path):
    (tmp_path / "c.csv").write_text(HEADER + "1,a,好,5/3/2026 8:01\n2,a,好,2026-03-06\n", "utf-8")
    actual = collect_values(read_input(spark, tmp_path / "c.csv", "time_format=d/M/yyyy H:mm"), "string(created_at)")
    assert actual == [("2026-03-05 08:01:00",), ("2026-03-06 00:00:00",)]


@pytest.mark.parametrize(
    ("name", "record_count"), [("c.jsonl.gz", 0), ("c.jsonl.gz", 2), ("c.csv.gz", 2), ("c.jsonl", 2)]
)
def test_huge_line_is_refused(spark, tmp_path, monkeypatch, name, record_count):
    monkeypatch.setattr(json_files, "MAX_DOCUMENT_BYTES", 2**23)
    monkeypatch.setattr(listing, "MAX_LINE_CHARACTERS", 2**23)
    start = HEADER if "csv" in name else '{"id": "1", "news_id": "a", "text": "ok"}\n' * record_count + '{"text": "'
    content = start.encode() + b"secret" * 2**21
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    with pytest.raises(InputError, match=rf"{name} has a .*line.* of over") as refusal:
        read_input(spark, tmp_path / name)
    assert "secret" not in str(refusal.value)


@pytest.mark.slow
def test_job_scores_an_export_without_ids_once(harness, tmp_path):
    case = INPUTS / "reported/n-no-ids"
    harness.score(case / "articles.jsonl", case / "comments.csv")
    comments = harness.read_comments()
    assert Counter(row["article_id"] for row in comments.values()) == {"007": 4, "7": 4, "1234567890123456789": 2}
    # Under another name the file is read again, and its titles are looked up among the stored articles.
    assert harness.score(None, shutil.copy(case / "comments.csv", tmp_path))["unchanged"] == 10
    assert harness.read_comments() == comments


def test_json_lines_that_differ_from_the_first_are_parsed_in_full(spark, tmp_path):
    line = '{"id": 1, "news_id": "a", "text": "好"}'
    later_lines = [line[:-1] + ', "deleted": true}', line.replace("1", '{"$numberLong": "2"}'), line + line]
    for index, later_line in enumerate(later_lines):
        (tmp_path / f"{index}.jsonl").write_text(f"{line}\n{later_line}\n", "utf-8")
    actual = [
        collect_values(read_input(spark, file), "comment_id", "deleted")[1:] for file in sorted(tmp_path.iterdir())
    ]
    assert actual == [[("1", True)], [("2", False)], [("1", False), ("1", False)]]
