"""Which objects of a JSON document become records. Both passes run in this process, without Spark."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from newsim.config.inputs import SourceSettings
from newsim.errors import InputError
from newsim.schema.columns import ARTICLES, COMMENTS
from newsim.spark.sources.frames import SourceSpec
from newsim.spark.sources.json_extraction import collect_keys, extract_rows, plan_from_summaries

A, B = ({"id": index, "news_id": "n", "content": text} for index, text in ((1, "好"), (2, "对")))
BOTH = [("1", "n", "好", None), ("2", "n", "对", None)]
THREAD = [("1", "n", "好", None), ("2", "n", "对", "1")]
WITHOUT_IDS = [(None, "n", "好", None), (None, "n", "对", None)]
OWN_A, OWN_B = ({"id": record["id"], "content": record["content"]} for record in (A, B))
ARTICLE = {"id": "n", "title": "地铁", "content": "开通"}


def extract_columns(document, record=COMMENTS, **settings):
    spec = SourceSpec(record, SourceSettings(encoding="utf-8", **settings))
    text = document if isinstance(document, str) else json.dumps(document)
    batches = [pa.RecordBatch.from_pydict({"line": [text.encode()], "file": ["c.json"], "offset": [0]})]
    summaries = [batch["summary"][0].as_py() for batch in collect_keys(batches, spec, True)]
    plan = plan_from_summaries(summaries, spec, "c.json", ())
    matched = spec.match_columns(plan.output_names)
    names = ("comment_id", "article_id", "text", "parent_id") if record is COMMENTS else ("article_id", "title", "body")
    records = (
        [line and json.loads(line) for line, *_ in extract_rows(batches, plan, spec, True)] if plan.renames else []
    )
    return [record and tuple(record.get(matched.get(name, [None])[0]) for name in names) for record in records]


LAYOUTS = {
    "appended objects": (json.dumps(A, indent=1) + json.dumps(B, indent=1), BOTH),
    "array of pages": ([[A], [], [B]], BOTH),
    "deep response": ({"content": "ok", "a": {"b": {"c": [A, B]}, "ads": [{"id": 1, "url": "u"}]}}, BOTH),
    "pages with an error": ([{"data": [A]}, {"data": []}, {"code": 403}, {"data": [B]}], [BOTH[0], None, BOTH[1]]),
    "under a topic": ({"topic": {"rows": [A, B]}}, BOTH),
    "with pictures": ([{"news_id": "n", "comment": OWN_A | {"files": ["http://a/b"]}, "previews": ["a/b"]}], BOTH[:1]),
    "empty page": ({"code": 0, "data": {"list": []}}, []),
    "article id in the response": ({"data": {"news_id": "n", "list": [OWN_A, OWN_B]}}, BOTH),
    "elasticsearch": ({"hits": {"hits": [{"_id": "x", "_source": A}, {"_id": "y", "_source": B}]}}, BOTH),
    "keyed by id": ({"comments": {"c1": A, "c2": B}}, BOTH),
    "dict of lists": (pd.DataFrame([A, B]).to_dict("list"), BOTH),
    **{
        f"pandas {orient}": (pd.DataFrame([A, B]).to_json(orient=orient), BOTH)
        for orient in ("columns", "index", "split", "table")
    },
    "mongodb": ([A | {"_id": {"$oid": "f"}, "id": {"$numberInt": "1"}}, B], BOTH),
    "in articles": ([ARTICLE | {"跟帖": [OWN_A, OWN_B], "tags": ["交通"]}, ARTICLE | {"id": "m"}], BOTH),
    "in articles, any name": ([ARTICLE | {"评论": 2, "x": [OWN_A, OWN_B], "images": [{"id": 1, "text": "图"}]}], BOTH),
    "in articles, one level down": ({"data": ARTICLE | {"comments": {"total": 2, "items": [OWN_A, OWN_B]}}}, BOTH),
    "in posts without a title": ([{"id": "n", "text": "开通", "comments": [OWN_A, OWN_B]}], BOTH),
    "beside the article": ({"article": ARTICLE, "comments": [OWN_A, OWN_B]}, BOTH),
    "beside the articles": ({"articles": [ARTICLE], "comments": [A, B]}, BOTH),
    "articles without comments": ([ARTICLE | {"comments": []}], []),
    "strings": ([ARTICLE | {"comment_list": ["好", "对"]}], WITHOUT_IDS),
    "strings under a text's name": ([ARTICLE | {"评论内容": ["好", "对"]}], WITHOUT_IDS),
    "replies": ([A | {"sub": [OWN_B], "hashtags": [{"text": "话题"}]}], THREAD),
    "replies with their own names": ([A | {"replies": [{"reply_id": 2, "reply_content": "对"}]}], THREAD),
    "replies named comments": ({"news_id": "n", "data": [OWN_A | {"comments": [OWN_B]}]}, THREAD),
    "ids of replies": ([A | {"replies": [2]}, B], BOTH),
    "replies in articles": (
        [ARTICLE | {"comments": [OWN_A | {"replies": [OWN_B | {"replies": [OWN_A | {"id": 3}]}]}]}],
        [*THREAD, ("3", "n", "好", "2")],
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_comments_are_found(name):
    document, expected = LAYOUTS[name]
    assert extract_columns(document) == expected


@pytest.mark.parametrize(
    "document",
    [
        {"articles": [ARTICLE], "comments": [A, B]},
        {"title": "导出", "url": "u", "items": [ARTICLE | {"related": [ARTICLE | {"id": "m"}]}]},
        {"article": ARTICLE, "comments": [A, B]},
        {"data": ARTICLE | {"comments": [A, B]}},
        [ARTICLE | {"content": [{"type": "p", "text": "开通"}]}],
    ],
)
def test_articles_are_found(document):
    assert extract_columns(document, ARTICLES) == [("n", "地铁", "开通")]


@pytest.mark.parametrize(
    ("document", "path", "expected"),
    [
        ({"data": {"hot": [A], "latest": [A, B]}}, "data.latest", BOTH),
        ([ARTICLE | {"hot_comments": [OWN_A], "comments": [OWN_A, OWN_B]}], "comments", BOTH),
        ([A | {"comments": [OWN_B]}], "$", THREAD),
        ([ARTICLE | {"voices": ["好", "对"]}], "voices", WITHOUT_IDS),
        ([A | {"replies": [{"n": 2, "says": "对"}]}], "$", BOTH[:1]),
    ],
)
def test_unclear_list_is_refused_with_the_setting_that_chooses_it(document, path, expected):
    with pytest.raises(InputError) as refusal:
        extract_columns(document)
    assert f"input.comments.records={path}" in str(refusal.value)
    assert extract_columns(document, records=path) == expected


def test_arrays_need_a_header():
    document = pd.DataFrame([A, B]).to_json(orient="values")
    with pytest.raises(InputError, match=r"input\.comments\.header"):
        extract_columns(document)
    assert extract_columns(document, header=list(A)) == BOTH
