"""The review page: its routes through Flask's test client, and its keys in Chromium."""

import html
import json
import re
import shutil
from operator import itemgetter
from pathlib import Path

import pytest
from deltalake import DeltaTable
from playwright.sync_api import expect

from newsim.analysis import translations
from newsim.analysis.local_lease import hold_local_lease
from newsim.analysis.overrides import DecisionStore
from newsim.analysis.review.server import create_app, create_server
from newsim.analysis.warehouse import Warehouse
from newsim.schema.overrides import hash_text
from tests.analysis.outputs import STORED, append_rows
from tests.analysis.review_page import decide, list_shown_ids, open_review_page, press_keys, requires_chromium
from tests.harness import INJECTION_TEXT


def create_client(output_directory):
    return create_app(str(output_directory), "Asia/Shanghai").test_client()


def list_ids(client, path="/", **query):
    response = client.get(path, query_string=query)
    assert response.status_code == 200, response.text
    return [json.loads(html.unescape(value)) for value in re.findall(r'data-id="(.*?)"', response.text)]


def post_decision(client, rows, verdict, **fields):
    text_hashes = {row["comment_id"]: hash_text(row["text"]) for row in rows}
    return client.post("/decisions", json={"text_hashes": text_hashes, "verdict": verdict, **fields})


def read_flagged_rows(harness):
    return sorted((row for row in harness.read_rows() if row["verdict"] == "off_topic"), key=itemgetter("score"))


def read_latest_decisions(harness):
    (store := DecisionStore(Warehouse(str(harness.output), only_comments=True))).refresh()
    sql = "SELECT comment_id, override, note FROM latest_decisions WHERE override IS NOT NULL"
    return {row[0]: row[1:] for row in store.warehouse.execute_query(sql).rows}


def test_the_queue_is_worst_first_and_filtered(local_harness):
    client, flagged = create_client(local_harness.output), read_flagged_rows(local_harness)
    for query, is_match in [
        ({}, lambda row: True),
        ({"day": "2026-03-02"}, lambda row: str(row["created_on"]) == "2026-03-02"),
        ({"channel": "体育"}, lambda row: int(row["article_id"][1:]) % 2),
        ({"article": "a3"}, lambda row: row["article_id"] == "a3"),
        ({"article": "第4篇"}, lambda row: row["article_id"] == "a4"),
    ]:
        assert list_ids(client, **query) == [row["comment_id"] for row in flagged if is_match(row)][:50] != []
    assert list_ids(client, article="' OR true --") == []
    reply = next(row for row in flagged if row["parent_id"])
    page = client.get("/", query_string={"article": reply["article_id"]}).text
    assert local_harness.read_comments()[reply["parent_id"]]["text"] in page


@pytest.mark.parametrize("name", ["format-1", "tables-format-2"])
def test_a_stored_output_can_be_reviewed(name, tmp_path):
    client = create_client(shutil.copytree(STORED / name, tmp_path / "output"))
    comment_id = list_ids(client, "/sample")[0]
    (text,) = (
        Warehouse(str(tmp_path / "output"))
        .execute_query("SELECT text FROM comment_relevance WHERE comment_id = ?", [comment_id])
        .rows[0]
    )
    assert post_decision(client, [{"comment_id": comment_id, "text": text}], "relevant", is_sample=True).json[
        "decided_at"
    ]
    assert comment_id not in list_ids(client, "/sample") + list_ids(client)
    assert "labels: 1" in client.get("/estimates").text
    assert client.post("/apply", json={}).json == {"is_applied": name != "format-1"}


def test_a_decision_is_saved_during_a_run_and_undone_after_a_restart(local_harness):
    client, (row, *_) = create_client(local_harness.output), read_flagged_rows(local_harness)
    with hold_local_lease(str(local_harness.output), "nightly-run"):
        post_decision(client, [row], "off_topic", note="广告")
        decided_at = post_decision(client, [row], "relevant").json["decided_at"]
        assert client.post("/apply", json={}).json == {"is_applied": False}
    client = create_client(local_harness.output)
    assert row["comment_id"] not in list_ids(client)
    assert client.post("/apply", json={}).json == {"is_applied": True}
    assert local_harness.read_comments()[row["comment_id"]]["verdict"] == "relevant"
    assert list_ids(client, status="decided") == [row["comment_id"]]
    for _ in range(2):  # the second undo finds a later decision, and changes nothing
        client.post("/undo", json={"decided_at": decided_at})
        assert read_latest_decisions(local_harness) == {row["comment_id"]: (False, "广告")}


def test_a_comment_that_changed_since_the_page_was_loaded_is_skipped(local_harness):
    client, rows = create_client(local_harness.output), read_flagged_rows(local_harness)[:3]
    deleted_id, edited_id, kept_id = list_ids(client)[:3]
    table = DeltaTable(local_harness.output / "comment_relevance")
    table.delete(f"comment_id = '{deleted_id}'")
    table.update(new_values={"text": "改过了"}, predicate=f"comment_id = '{edited_id}'")
    assert post_decision(client, rows, "relevant").json["skipped_ids"] == sorted([deleted_id, edited_id])
    assert read_latest_decisions(local_harness).keys() == {kept_id}


def test_only_the_blind_sample_counts_toward_the_estimates(local_harness):
    client, comments = create_client(local_harness.output), local_harness.read_comments()
    post_decision(client, read_flagged_rows(local_harness), "off_topic")
    assert client.get("/estimates").text.count("labels: 0") == 3

    sample = [comments[comment_id] for comment_id in list_ids(client, "/sample")]
    flagged = [row for row in sample if not row["is_relevant"]]
    assert (len(sample), len(flagged)) == (20, 10) and flagged not in (sample[:10], sample[10:])
    assert not re.search(r"Score|0\.\d{3}", client.get("/sample").text)
    post_decision(client, sample, "relevant", is_sample=True)
    decided_at = post_decision(client, flagged[:8], "off_topic", is_sample=True).json["decided_at"]
    assert re.search(r"80%</b>\s.*49% to 94% · labels: 10", client.get("/estimates").text)
    assert not set(list_ids(client, "/sample")) & {row["comment_id"] for row in sample}
    client.post("/undo", json={"decided_at": decided_at})
    assert "0% to 28% · labels: 10" in client.get("/estimates").text.partition("safe_to_hide")[0]


def test_other_origins_and_bad_requests_are_refused(local_harness):
    client, rows = create_client(local_harness.output), read_flagged_rows(local_harness)[:1]
    assert client.get("/", headers={"Host": "news.example"}).status_code == 400
    for headers in ({"Origin": "http://localhost:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}):
        assert client.get("/", headers=headers).status_code == 403
        assert client.post("/apply", json={}, headers=headers).status_code == 403
    assert client.post("/apply", data="{}").status_code == 415
    for fields in ({"verdict": "spam"}, {"note": "长" * 1001}, {"note": "\ud800"}):
        assert post_decision(client, rows, **{"verdict": "relevant"} | fields).status_code == 400
    assert read_latest_decisions(local_harness) == {}


def test_the_server_listens_on_the_loopback_address_and_reports_a_used_port(local_harness, capsys):
    server = create_server(create_app(str(local_harness.output), "UTC"), 0)
    assert server.socket.getsockname() == ("127.0.0.1", server.port)
    assert local_harness.run("review", "--port", server.port) == 2
    assert "choose another --port" in capsys.readouterr().err
    server.server_close()


def test_every_text_of_the_templates_has_a_translation():
    templates = "".join(file.read_text("utf-8") for file in Path(translations.__file__).parent.rglob("*.j2"))
    texts = {text for _, text in re.findall(r"""\b_\((["'])((?:(?!\1).)*)\1[,)]""", templates)}
    assert len(texts) > 70 and texts - translations.CHINESE.keys() == set()


@requires_chromium
def test_a_moderator_works_through_the_queue_by_keyboard(local_harness):
    markup = INJECTION_TEXT.replace("\x1b", "") + "<img src=x onerror=\"document.title='ran'\">"
    literal, model_id = "'" + markup.replace("'", "''") + "'", local_harness.read_rows()[0]["model_id"]
    append_rows(local_harness.output, "article_features", f"SELECT {literal} AS article_id, {literal} AS title")
    append_rows(
        local_harness.output,
        "comment_relevance",
        f"""SELECT {literal} AS comment_id, {literal} AS article_id, {literal} AS text, {literal} AS channel,
                   0.0 AS score, false AS looks_empty, '{model_id}' AS model_id""",
    )
    with open_review_page(local_harness.output) as page:
        ids = list_shown_ids(page)
        expect(page.locator(".current .text")).to_have_text(markup)
        press_keys(page, "ArrowDown")
        expect(page.locator(".current [data-shared=article]")).to_contain_text("地铁")
        press_keys(page, "ArrowUp", "n", "k", "c", "Enter", "k", "c")
        assert read_latest_decisions(local_harness) == {markup: (True, "kc"), ids[1]: (False, None)}

        press_keys(page, "x", "ArrowDown", "ArrowDown", "x", "c")
        assert list_shown_ids(page) == [ids[3], *ids[5:]]
        press_keys(page, "u")
        assert (list_shown_ids(page)[:48], len(read_latest_decisions(local_harness))) == (ids[2:], 2)
        press_keys(page, "a", "k")  # the next page follows
        assert len(read_latest_decisions(local_harness)) == 52
        decide(page, list_shown_ids(page)[5], "confirm")
        assert len(read_latest_decisions(local_harness)) == 53

        page.get_by_text("中文").click()
        page.get_by_text("随机抽样").click()
        expect(page.locator("#estimates")).to_contain_text("标注 0 条")
        press_keys(page, "c")
        expect(page.locator("#estimates")).to_contain_text("标注 1 条")
        assert page.title() == "评论审核"
