"""Opening a command's inputs, and its time range."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.schema.columns import RecordType
from newsim.spark.incremental.versions import select_current_versions
from newsim.spark.sources.frames import SourceSpec
from newsim.spark.sources.ingestion import ingest_source
from newsim.spark.sources.reading import Source, open_source
from newsim.spark.sources.values import parse_timestamp
from newsim.spark.storage.ingestion_log import IngestionLog
from newsim.spark.storage.output_directory import OutputDirectory
from newsim.spark.storage.staging import Staging


@dataclass(frozen=True)
class IncrementalSource:
    source: Source
    log: IngestionLog


def _build_spec(settings: Settings, record: RecordType) -> SourceSpec:
    return SourceSpec(record, settings.input.get_source_settings(record))


def open_input(spark: SparkSession, settings: Settings, record: RecordType) -> Source:
    """Open all of an input."""
    if not (locations := settings.get_locations(record.input_name)):
        raise InputError(f"no {record.input_name} were named; give --{record.input_name}")
    return open_source(spark, locations, _build_spec(settings, record))


def open_incremental_input(output: OutputDirectory, settings: Settings, record: RecordType) -> IncrementalSource:
    """Open the files and the Delta versions of an input that `output` has not ingested."""
    spec, locations = _build_spec(settings, record), settings.get_locations(record.input_name)
    log = IngestionLog(output, spec, settings.reread, settings.input.snapshot)
    return IncrementalSource(open_source(output.location.spark, locations, spec, log.get_offset, log.select_files), log)


def read_current(source: Source, settings: Settings, articles: DataFrame | None = None) -> DataFrame:
    """Return the current version of each record, for commands that store nothing. See `ingest_source`."""
    validated_input = ingest_source(source, Staging(), settings.input, articles)
    return select_current_versions(validated_input.versioned_rows, source.spec.record.key)


def build_time_range_filter(spark: SparkSession, settings: Settings) -> Column:
    """Return whether a comment was created or edited in [`since`, `until`). One with no time is always in range."""
    bounds = {name: text for name in ("since", "until") if (text := getattr(settings, name)) is not None}
    if not bounds:
        return F.lit(True)
    if settings.input.snapshot:
        raise InputError("--snapshot compares the whole input with the whole table; leave out --since and --until")
    parsed_bounds = (F.unix_micros(parse_timestamp(F.lit(text))).alias(name) for name, text in bounds.items())
    microseconds = spark.range(1).select(*parsed_bounds).collect()[0].asDict()
    for name, text in bounds.items():
        if microseconds[name] is None:
            raise InputError(f"--{name}={text} is not a time; write it like 2026-03-05 or 2026-03-05T08:00")
    start, end = microseconds.get("since", -(2**62)), microseconds.get("until", 2**62)
    if start >= end:
        raise InputError(f"--since={settings.since} must be earlier than --until={settings.until}")
    is_created, is_updated = (F.unix_micros(name).between(start, end - 1) for name in ("created_at", "updated_at"))
    return F.coalesce(is_created | is_updated, is_created, is_updated, F.lit(True))
