"""The Python entry points and the output formats, on outputs that need no JVM."""

import json

import pandas as pd
import pytest
from deltalake import DeltaTable
from openpyxl import load_workbook
from wcwidth import wcswidth

import newsim
from newsim.analysis.formats import format_csv, format_json, format_table
from newsim.analysis.views import load_view_queries
from newsim.errors import InputError
from newsim.schema.tables import COLUMNS
from tests.analysis.outputs import STORED, THRESHOLD
from tests.harness import read_table_rows


@pytest.mark.parametrize("name", ["format-1", "tables-format-2"])
def test_connect_opens_every_table_and_view(name):
    connection = newsim.connect(STORED / name)
    row_counts = {
        table: len(connection.sql(f"FROM {table}").df()) for (table,) in connection.sql("SHOW TABLES").fetchall()
    }
    assert row_counts.keys() == {*COLUMNS, *load_view_queries()}
    assert row_counts["comment_relevance"] == len(read_table_rows(STORED / name)) == 9


def test_flagged_comments_have_their_parent_and_the_indicator_averages_to_the_rate(local_harness):
    connection, comments = newsim.connect(local_harness.output), local_harness.read_comments()
    flagged = connection.sql("SELECT parent_id, parent_text FROM flagged_comments").fetchall()
    assert (
        {parent_id: text for parent_id, text in flagged if text}
        == {key: comments[key]["text"] for key, _ in flagged if key}
        != {}
    )
    assert connection.sql("SELECT avg(one_if_off_topic) FROM judged_comments").fetchall() == [(len(flagged) / 400,)]


def test_the_live_model_scores_a_dataframe():
    model = newsim.load_model(STORED / "tables-format-2", engine="reference")
    assert (model.threshold, newsim.load_model(STORED / "tables-format-2", threshold=0.7).threshold) == (THRESHOLD, 0.7)
    title, texts = "地铁三号线明年开通", ["去大学城方便多了", "低价出售二手手机", None]
    frame = pd.DataFrame(
        {"headline": [title, None, title, title], "text": [texts[0], "没有文章", *texts[1:]]}, [7, 7, 3, 1]
    )
    scored = model.score_dataframe(frame, title_column="headline")
    assert scored[list(frame)].equals(frame)
    assert scored.iloc[[0, 2, 3], 2:].to_dict("records") == list(map(vars, model.score(title=title, comments=texts)))
    assert scored.iloc[1, 2:].fillna("null").tolist() == ["no_article", "null", "null", False]
    assert list(model.score_dataframe(frame[:0], title_column="headline")) == list(scored)
    with pytest.raises(InputError, match="no column title or body"):
        model.score_dataframe(frame)


def test_a_dataframe_passes_its_context():
    model = newsim.load_model(STORED / "format-4/model", engine="reference")
    title, opening = "地铁三号线明年开通", ["三号线去大学城方便多了", "票价还没公布"]
    frame = pd.DataFrame(
        {"title": title, "text": "确实方便", "parent_text": [opening[0], None], "opening": [opening, None]}
    )
    (with_context,) = model.score(title=title, comments=["确实方便"], parents=opening[:1], opening=opening)
    (without_context,) = model.score(title=title, comments=["确实方便"])
    assert with_context.score != without_context.score
    assert model.score_dataframe(frame).score.tolist() == pytest.approx(
        [with_context.score, without_context.score], abs=1e-5
    )


def test_the_report_takes_a_time_range_in_the_sites_time_zone_and_a_language(local_harness):
    file = local_harness.directory / "report.html"
    arguments = ["--to", file, "--since", "2026-03-02", "--until", "2026-03-04"]
    assert local_harness.run("report", *arguments, "--language", "zh") == 0
    # The comments are posted at 07:00 in Shanghai, which is the previous day in UTC.
    row_count = sum(row["created_on"].day in (2, 3) for row in local_harness.read_rows())
    page = file.read_text("utf-8")
    assert f"{row_count} 条评论" in page and "Asia/Shanghai" in page and "2026-03-02: " in page
    assert local_harness.run("report", *arguments, "--set=input.timezone=UTC") == 0
    assert "2026-03-02: " not in file.read_text("utf-8")
    assert local_harness.run("report", "--to", file, "--since", "yesterday") == 2


def test_long_and_unprintable_text_is_harmless_in_a_terminal(local_harness, capsys):
    assert max(map(wcswidth, format_table(["text"], [["长" * 5000], ["a" * 81]]).splitlines())) == 80
    text = "\x1b]0;title\x07\x9b31m\r第二行"
    assert format_csv(["text"], [[text]]) == '\ufefftext\r\n" ]0;title  31m\n第二行"\r\n'
    assert format_json(["text"], [[text]]).strip().isprintable()
    assert json.loads(format_json(["text"], [[text]])) == [{"text": text}]
    assert local_harness.run("sql", "SELECT (chr(27) || '[31m' || repeat('长', 5000))::INT") == 2
    error = capsys.readouterr().err.strip()
    assert error.isprintable() and len(error) < 600


def test_a_workbook_opens_whatever_a_comment_holds(local_harness):
    DeltaTable(local_harness.output / "comment_relevance").update(new_values={"text": "前\uffff\ufffe后"})
    assert local_harness.run("label export", "--to", local_harness.directory, "--count", 4) == 0
    assert load_workbook(local_harness.directory / "labels.xlsx").active["C2"].value == "前后"
