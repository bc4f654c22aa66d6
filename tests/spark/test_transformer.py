import pytest
from pyspark.sql import functions as F

from newsim import load_model
from newsim.errors import InputError
from newsim.spark.transformer import RelevanceScorer
from tests.tiny_models import write_jsonl

ROWS = [{"n": 1, "headline": "地铁开通", "text": "地铁很方便"}, {"n": 2, "headline": "柑橘丰收", "text": "地铁很方便"}]
ROWS += [{"n": 3, "headline": "地铁开通", "text": None}, {"n": 4, "headline": None, "text": "好"}, ROWS[0] | {"n": 5}]


def test_transformer_reads_the_context_columns(spark, artifact):
    opening, parents = ["地铁票价两元", "换乘很挤"], [None, "地铁开通后换乘很挤"]
    rows = [("地铁开通", "确实很挤", parent, opening) for parent in parents] + [("地铁开通", "确实很挤", None, None)]
    dataframe = spark.createDataFrame(rows, "title string, text string, parent string, opening array<string>")
    scorer = RelevanceScorer(model=str(artifact.directory), parentTextCol="parent", openingCol="opening")
    model = load_model(artifact.directory)
    expected = model.score(title="地铁开通", comments=["确实很挤"] * 2, parents=parents, opening=opening)
    expected += model.score(title="地铁开通", comments=["确实很挤"])
    actual = scorer.transform(dataframe).orderBy(F.col("opening").isNull(), "parent").collect()
    assert [row.score for row in actual] == pytest.approx([judgement.score for judgement in expected], abs=1e-5)
    assert actual[0].score != actual[2].score


def test_saved_transformer_scores_stream_in_foreach_batch(spark, artifact, tmp_path):
    RelevanceScorer(model=str(artifact.directory), titleCol="headline").save(str(tmp_path / "stage"))
    scorer, actual_rows = RelevanceScorer.load(str(tmp_path / "stage")), []
    source_directory = write_jsonl(tmp_path / "in/rows.jsonl", ROWS).parent
    stream = spark.readStream.schema("n int, headline string, text string").json(str(source_directory))
    writer = stream.writeStream.foreachBatch(lambda batch, _: actual_rows.extend(scorer.transform(batch).collect()))
    writer.option("checkpointLocation", str(tmp_path / "checkpoint")).trigger(
        availableNow=True
    ).start().awaitTermination()

    actual_rows.sort()
    expected = load_model(artifact.directory).score_pairs((row["headline"], None, row["text"]) for row in ROWS[:2])
    assert [row.score for row in actual_rows] == pytest.approx(
        [expected[0].score, expected[1].score, 0, None, expected[0].score], abs=1e-5
    )
    assert [row.verdict for row in actual_rows[2:4]] == ["empty", "no_article"]
    assert list(actual_rows[0].asDict()) == ["n", "headline", "text", "verdict", "is_relevant", "score", "safe_to_hide"]
    with pytest.raises(InputError, match="no column title"):
        RelevanceScorer(model=str(artifact.directory)).transform(spark.range(1))
