import json
import sys

import pytest

from newsim import load_model
from tests.slow.processes import run_to_completion
from tests.tiny_models import ROOT

pytestmark = pytest.mark.slow

SCRIPT = """
import json, sys
from pathlib import Path
from pyspark.sql import SparkSession
from newsim.cli import main
from newsim.spark.transformer import RelevanceScorer

builder = SparkSession.builder.config("spark.connect.grpc.binding.address", "127.0.0.1")
spark = builder.config("spark.sql.shuffle.partitions", 2).remote("local[2]").getOrCreate()
assert "connect" in type(spark).__module__
rows = spark.createDataFrame([("地铁开通", "地铁很方便")], "title string, text string")
scores = [RelevanceScorer(model=sys.argv[1]).transform(rows).first().score for _ in range(2)]
status = main(["score", "--articles", "a", "--comments", "c"])
Path("result.json").write_text(json.dumps([scores, status]))
"""


def test_the_transformer_scores_and_the_job_refuses(tmp_path):
    model_directory = ROOT / "tests/stored/format-4/model"
    log = run_to_completion([sys.executable, "-c", SCRIPT, model_directory], tmp_path / "log")
    scores, status = json.loads((tmp_path / "result.json").read_text())
    (expected,) = load_model(model_directory).score(title="地铁开通", comments=["地铁很方便"])
    assert scores == pytest.approx([expected.score] * 2, abs=1e-5)
    assert (status, "which a Spark Connect session lacks" in log) == (2, True)
