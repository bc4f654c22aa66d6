"""Checks that detect an upstream problem in a run that succeeded. Each yields its alarm, or nothing."""

import time
from collections.abc import Iterator

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from newsim.config.settings import AlarmSettings
from newsim.spark.sources.ingestion import ValidatedInput


def check_reject_rate(validated_input: ValidatedInput, settings: AlarmSettings) -> Iterator[str]:
    if (
        validated_input.row_count >= settings.min_comments
        and validated_input.rejected_count > settings.max_reject_share * validated_input.row_count
    ):
        input_name = validated_input.source.spec.record.input_name
        yield (
            f"reject_rate: {validated_input.rejected_count:,} of {validated_input.row_count:,} {input_name} "
            "were rejected; see the table rejects"
        )


def check_empty_input(validated_input: ValidatedInput, settings: AlarmSettings) -> Iterator[str]:
    # A source without new rows is an ordinary rerun; check_staleness detects one that has stopped.
    if settings.empty_input and not validated_input.row_count and not validated_input.source.is_partial:
        yield f"empty_input: {validated_input.source.source_name} holds no comments"


def check_withheld_deletions(validated_input: ValidatedInput, withheld_count: int) -> Iterator[str]:
    if withheld_count:
        source = validated_input.source
        yield (
            f"incomplete_snapshot: {withheld_count:,} stored {source.spec.record.input_name} are missing from "
            f"{source.source_name} and were kept, because it changed during the run or has rows without a readable id"
        )


def check_staleness(comments: DataFrame, settings: AlarmSettings) -> Iterator[str]:
    if settings.max_input_age_hours is not None:
        newest = comments.agg(F.max(F.unix_seconds(F.greatest("created_at", "updated_at")))).collect()[0][0]
        if newest is None:
            yield "stale_input: no comment has a time"
        elif (hours := (time.time() - newest) / 3600) > settings.max_input_age_hours:
            yield f"stale_input: the newest comment is {hours:,.0f} hours old"


def check_drift(stored_counts: tuple[int, int], new_counts: tuple[int, int], settings: AlarmSettings) -> Iterator[str]:
    """Compare two off-topic rates, each given as (off-topic count, judged count)."""
    if min(stored_counts[1], new_counts[1]) >= settings.min_comments:
        stored_rate, new_rate = stored_counts[0] / stored_counts[1], new_counts[0] / new_counts[1]
        if abs(new_rate - stored_rate) > settings.max_drift:
            yield f"drift: {new_rate:.1%} of the new comments are off topic, against {stored_rate:.1%} before"
