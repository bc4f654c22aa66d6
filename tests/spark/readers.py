"""Reading inputs as the job does, without scoring them."""

import csv

from newsim.config.loading import load_settings
from newsim.schema.columns import COMMENTS
from newsim.spark.sources.frames import SourceSpec
from newsim.spark.sources.ingestion import ingest_source
from newsim.spark.sources.reading import open_source
from newsim.spark.storage.staging import Staging


def read_input(spark, paths, *overrides, record=COMMENTS, articles=None, **options):
    """`overrides` are settings under input.<record>, and `options` go to `open_source`."""
    settings = load_settings(
        None, [f"input.{record.input_name}.{pair.removeprefix('input.comments.')}" for pair in overrides]
    )
    locations = [str(path) for path in (paths if isinstance(paths, list) else [paths])]
    source = open_source(spark, locations, SourceSpec(record, settings.input.get_source_settings(record)), **options)
    return ingest_source(source, Staging(), settings.input, articles)


def collect_values(validated_input, *expressions):
    """Return the valid rows as tuples, in the order in which they were read."""
    return [tuple(row) for row in validated_input.versioned_rows.orderBy("_order").selectExpr(*expressions).collect()]


def write_csv(path, rows, encoding="utf-8", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return path
