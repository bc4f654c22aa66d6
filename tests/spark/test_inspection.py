from argparse import Namespace

import pytest

from newsim.cli.inspection import inspect_inputs
from newsim.config.loading import load_settings
from newsim.errors import InputError
from newsim.spark.sources import inspection
from tests.spark.readers import write_csv
from tests.tiny_models import INPUTS


def run_inspect(articles, comments):
    inspect_inputs(load_settings(None, flags={"articles": str(articles), "comments": str(comments)}), Namespace())


def test_report_shows_the_mapping_the_matches_and_the_rejects_of_a_sample(spark, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(inspection.SAMPLE_SIZES, "comments", (6, 1))
    rows = [
        ["1", "007", "\x1b[31m好", "3"],
        ["2", "late", "对", "0"],
        ["", "7", "行", "1"],
        *[["3", "7", "嗯", "1"]] * 50,
    ]
    write_csv(tmp_path / "1.csv", [["评论ID", "新闻ID", "内容", "评论"], *rows])
    (tmp_path / "2.json").write_text("beyond the sample")
    run_inspect(INPUTS / "articles.jsonl", tmp_path)
    report = " ".join(capsys.readouterr().out.split())
    for expected in (
        "articles.jsonl: JSON Lines",
        "text 内容 not read: 评论",
        f"missing_id 1 {tmp_path}/1.csv, record 3",
        "6 rows read as a sample, 1 rejected",
        "4 of 5 comments find their article",
    ):
        assert expected in report
    assert "\x1b" not in report


def test_refused_input_is_reported_beside_the_other(spark, capsys):
    with pytest.raises(InputError, match="no header"):
        run_inspect(INPUTS / "articles.jsonl", INPUTS / "comments-no-header.csv")
    report = capsys.readouterr().out
    assert "3 rows read, 0 rejected" in report
    assert "refused: " in report
