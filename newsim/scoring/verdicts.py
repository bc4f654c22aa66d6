"""The verdict rule in Python. A test holds it equal to newsim.spark.inference.verdicts."""

from newsim.schema.verdicts import EMPTY, OFF_TOPIC, RELEVANT
from newsim.scoring.thresholds import Thresholds


def decide_verdict(score: float, looks_empty: bool, thresholds: Thresholds) -> str:
    if looks_empty and score < thresholds.empty_below:
        return EMPTY
    return RELEVANT if score >= thresholds.relevant_from else OFF_TOPIC


def is_safe_to_hide(verdict: str, score: float, thresholds: Thresholds) -> bool:
    return verdict == OFF_TOPIC and score < thresholds.hide_below
