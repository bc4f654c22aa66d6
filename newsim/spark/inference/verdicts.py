"""The verdict rule as Spark columns. A test holds it equal to newsim.scoring.verdicts."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from newsim.schema.verdicts import EMPTY, NO_ARTICLE, OFF_TOPIC, RELEVANT
from newsim.scoring.thresholds import Thresholds


def build_verdict_columns(thresholds: Thresholds, override: Column | None = None) -> dict[str, Column]:
    """Derive the verdict columns from `score` and `looks_empty`. A non-null moderator `override` takes precedence."""
    score = F.col("score")
    override = F.lit(None).cast("boolean") if override is None else override
    verdict = (
        F.when(override.isNotNull(), F.when(override, RELEVANT).otherwise(OFF_TOPIC))
        .when(score.isNull(), NO_ARTICLE)
        .when(F.col("looks_empty") & (score < thresholds.empty_below), EMPTY)
        .when(score >= thresholds.relevant_from, RELEVANT)
        .otherwise(OFF_TOPIC)
    )
    is_relevant = F.when(verdict != NO_ARTICLE, verdict == RELEVANT)
    safe_to_hide = (verdict == OFF_TOPIC) & (override.isNotNull() | (score < thresholds.hide_below))
    return {"verdict": verdict, "is_relevant": is_relevant, "safe_to_hide": safe_to_hide}


def build_stored_verdict_columns(thresholds: Thresholds) -> dict[str, Column]:
    return build_verdict_columns(thresholds, F.col("override"))


def is_misflagged(thresholds: Thresholds) -> Column:
    """Return whether a row's stored `verdict` or `safe_to_hide` differs from the value under `thresholds`."""
    expected = build_stored_verdict_columns(thresholds)
    return (F.col("verdict") != expected["verdict"]) | (F.col("safe_to_hide") != expected["safe_to_hide"])
