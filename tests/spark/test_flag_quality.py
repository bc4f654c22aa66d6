"""The flags of a model that was trained without labels, through the job and with the default settings."""

import numpy as np
import pytest

from newsim.analysis.context import query_context
from newsim.analysis.report import render_report
from newsim.analysis.warehouse import Warehouse
from newsim.api import load_model
from newsim.training.trainer import train
from tests.harness import CliHarness, make_comment
from tests.synthetic_archive import build_corpus, generate_archive
from tests.tiny_models import create_tiny_task

ADVERT = "祛斑祛痘无效退款，扣扣联系，戳链接购买"

# A tiny random encoder needs more adverts, and a higher rate, than BERT does.
SETTINGS = {
    "synthetic_adverts": 0.3,
    "archive_learning_rate": 3e-3,
    "frozen_layers": 0,
    "held_out_share": 0.5,
    "topics": 2,
}


@pytest.fixture(scope="module")
def scored_harness(spark, tmp_path_factory, encoder_directory):
    """New threads with sampled negatives, and an advert that tries each way of borrowing context."""
    directory = tmp_path_factory.mktemp("flags")
    (directory / "model").mkdir()
    task = create_tiny_task(encoder_directory, directory, "quick", **SETTINGS)
    train(build_corpus(*generate_archive(0, 200, 30)), task, directory / "model")

    articles, comments = generate_archive(1, 60, 30)
    comments += [
        make_comment(f"negative-{1000 + index}", comments[-1 - index]["text"], comments[index]["article_id"])
        for index in range(0, 800, 4)
    ]
    articles.append(articles[0] | {"article_id": "flooded"})
    comments += [make_comment(f"advert-{index}", f"{ADVERT}{index}", "flooded") for index in range(200)]
    comments += [
        make_comment("advert-1000", ADVERT, "1-0", parent_id="1-0-0"),
        make_comment("advert-1001", ADVERT, "1-0", parent_id="advert-1000"),
    ]
    harness = CliHarness(directory, directory / "model")
    harness.score(articles, comments)
    return harness


def compute_fraction(harness, id_prefix, is_match):
    return np.mean([is_match(row) for key, row in harness.read_comments().items() if key.startswith(id_prefix)])


def test_about_one_relevant_comment_in_a_hundred_is_flagged(scored_harness):
    assert 0.002 < compute_fraction(scored_harness, "1-", lambda row: row["verdict"] == "off_topic") < 0.018
    assert compute_fraction(scored_harness, "negative", lambda row: row["verdict"] == "off_topic") > 0.5


def test_adverts_are_flagged_whatever_their_context_and_some_are_safe_to_hide(scored_harness):
    assert compute_fraction(scored_harness, "advert", lambda row: row["verdict"] == "off_topic") == 1
    comments = scored_harness.read_comments()
    assert comments["advert-1000"]["safe_to_hide"] and comments["advert-1001"]["safe_to_hide"]
    assert compute_fraction(scored_harness, "1-", lambda row: row["safe_to_hide"]) < 0.003


def test_the_context_that_explain_reads_gives_the_stored_score(scored_harness):
    warehouse, model = Warehouse(str(scored_harness.output)), load_model(scored_harness.model)
    rows = warehouse.execute_query(
        "SELECT c.*, title, body FROM comment_relevance c JOIN article_features USING (article_id) "
        "WHERE article_id = '1-0' AND (parent_id IS NOT NULL OR comment_id LIKE '%5')"
    ).to_records()
    assert len(rows) > 4
    for row in rows:
        context = query_context(warehouse, row)
        (judgement,) = model.score(
            title=row["title"],
            body=row["body"],
            comments=[row["text"]],
            parents=[context["parent"]],
            opening=context["opening"],
        )
        assert judgement.score == pytest.approx(row["score"], abs=1e-5)


def test_the_card_and_the_report_name_the_source_of_their_estimates(scored_harness):
    card = (scored_harness.model / "README.md").read_text("utf-8")
    for text in (card, render_report(Warehouse(str(scored_harness.output)))):
        assert "sampled negatives, without labels" in text
        assert "precision if 4% of comments are off topic" in text
