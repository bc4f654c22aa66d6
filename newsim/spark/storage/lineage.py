"""What a run records about its origin, so that a stored row can be traced to inputs, settings and a release."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

from newsim import __version__
from newsim.config.paths import redact_credentials
from newsim.config.settings import Settings

_COMMIT_LABEL_SETTING = "spark.databricks.delta.commitInfo.userMetadata"


def _redact(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redact(item) for item in value]
    return redact_credentials(value) if isinstance(value, str) else value


def describe_lineage(settings: Settings) -> dict[str, Any]:
    """Return the lineage columns of scoring_runs. `settings` holds the values that were given, less credentials."""
    given = _redact(settings.model_dump(mode="json", exclude_unset=True, exclude={"sample"}))
    return {
        "newsim_version": __version__,
        "since": settings.since,
        "until": settings.until,
        "settings": json.dumps(given, ensure_ascii=False),
    }


@contextmanager
def label_commits(spark: SparkSession, run_id: str) -> Iterator[None]:
    """Write `run_id` as the `userMetadata` of each Delta commit while the context is active."""
    spark.conf.set(_COMMIT_LABEL_SETTING, run_id)
    try:
        yield
    finally:
        spark.conf.unset(_COMMIT_LABEL_SETTING)
