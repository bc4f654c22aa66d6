import random

from pyspark.sql import functions as F

from newsim.schema.verdicts import EMPTY, OFF_TOPIC, RELEVANT
from newsim.scoring.thresholds import Thresholds
from newsim.scoring.verdicts import decide_verdict, is_safe_to_hide
from newsim.spark.inference.verdicts import build_verdict_columns


def test_spark_verdict_rule_equals_python_rule(spark):
    rng = random.Random(0)
    # Scores and thresholds are multiples of 0.05, so that many scores equal a threshold.
    inputs = [(rng.randint(0, 20) / 20, rng.random() < 0.5) for _ in range(400)]
    threshold_cases = [Thresholds(*case) for case in [(0.5, 0, 0.5), (0.5, 0.5, 0.3), (0.25, 0.2, 0.6), (1, 0.05, 0.5)]]
    results = [
        F.struct(*(column.alias(name) for name, column in build_verdict_columns(thresholds).items()))
        for thresholds in threshold_cases
    ]
    dataframe = spark.createDataFrame(inputs, "score double, looks_empty boolean")

    outcomes = set()
    for score, looks_empty, actual_results in dataframe.select("score", "looks_empty", F.array(*results)).collect():
        for thresholds, actual in zip(threshold_cases, actual_results, strict=True):
            verdict = decide_verdict(score, looks_empty, thresholds)
            safe_to_hide = is_safe_to_hide(verdict, score, thresholds)
            expected = {"verdict": verdict, "is_relevant": verdict == RELEVANT, "safe_to_hide": safe_to_hide}
            assert actual.asDict() == expected, (score, looks_empty, thresholds)
            outcomes.add((verdict, safe_to_hide))
    assert outcomes == {(RELEVANT, False), (EMPTY, False), (OFF_TOPIC, False), (OFF_TOPIC, True)}
