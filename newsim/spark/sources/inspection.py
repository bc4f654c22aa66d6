"""Running the job's own readers on a bounded sample of each input."""

from dataclasses import dataclass, field

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.schema.columns import ARTICLES, COMMENTS, LABELS, RecordType
from newsim.spark.sources.frames import ORDER, SourceSpec, quote_identifier
from newsim.spark.sources.ingestion import ValidatedInput, materialize_source
from newsim.spark.sources.reading import Layout, open_source
from newsim.spark.sources.refusals import check_input, count_rows
from newsim.spark.sources.validation import REASON
from newsim.spark.storage.staging import Staging

# Rows and files per location. The articles' sample is larger, because the comments are looked up in it.
SAMPLE_SIZES = {ARTICLES.input_name: (50_000, 200), COMMENTS.input_name: (10_000, 20), LABELS.input_name: (10_000, 20)}
_EXAMPLE_COUNT = 5


@dataclass
class InputReport:
    input_name: str
    layouts: list[Layout] = field(default_factory=list)
    examples: list[dict[str, str | None]] = field(default_factory=list)
    rejects: list[tuple[str, int, str]] = field(default_factory=list)  # reason, count, first position
    findings: list[str] = field(default_factory=list)
    refusal: str | None = None


def _read_sample(
    spark: SparkSession, settings: Settings, record: RecordType, articles: DataFrame | None
) -> ValidatedInput:
    row_limit, file_limit = SAMPLE_SIZES[record.input_name]
    spec = SourceSpec(record, settings.input.get_source_settings(record), row_limit)
    locations = settings.get_locations(record.input_name)
    source = open_source(spark, locations, spec, select_files=lambda files: files[:file_limit])
    return materialize_source(source, Staging(), articles)


def _is_truncated(sample: ValidatedInput) -> bool:
    # Blank lines count toward the limit, so a truncated sample may have somewhat fewer rows.
    return bool(sample.source.skipped_file_count) or 2 * sample.row_count >= (sample.source.spec.sample_size or 0)


def _describe_sample(sample: ValidatedInput, articles: ValidatedInput | None, report: InputReport) -> None:
    spec = sample.source.spec
    report.layouts = list(sample.source.layouts)
    columns = [F.col(quote_identifier(name)).cast("string").alias(name) for name in spec.output_columns]
    rows = sample.versioned_rows.orderBy(ORDER).select(*columns).take(_EXAMPLE_COUNT)
    names = [
        name for name in spec.output_columns if any(row[name] not in (None, "false") for row in rows) or name == "label"
    ]
    report.examples = [{name: row[name] for name in names if name in row} for row in rows]
    report.rejects = [
        (reason, count, sample.describe_first_reject(reason))
        for reason, count in count_rows(sample.statistics, REASON).most_common()
    ]
    report.findings.append(
        f"{sample.row_count:,} rows read{' as a sample' if _is_truncated(sample) else ''}, "
        f"{sample.rejected_count:,} rejected, {sample.unreadable_time_count:,} with a time that cannot be read"
    )
    if sample.source.lacks_comment_ids:
        report.findings.append("comment ids are derived from each comment's article, author, time and text")
    if articles is not None:
        matched_count = sample.valid_rows.join(articles.valid_rows, "article_id", "left_semi").count()
        report.findings.append(
            f"{matched_count:,} of {sample.row_count - sample.rejected_count:,} {report.input_name} find their article"
            + (f" among the {articles.row_count:,} articles that were read" if _is_truncated(articles) else "")
        )


def inspect_sources(spark: SparkSession, settings: Settings) -> list[InputReport]:
    """Return a report for each input that `settings` name. A refusal is part of its report."""
    records = [record for record in (ARTICLES, COMMENTS, LABELS) if getattr(settings, record.input_name)]
    if not records:
        raise InputError("no input was named; give --articles, --comments or --labels")
    reports = [InputReport(record.input_name) for record in records]
    articles = None
    for record, report in zip(records, reports, strict=True):
        try:
            sample = _read_sample(spark, settings, record, articles.valid_rows if articles else None)
            _describe_sample(sample, articles, report)
            articles = sample if record is ARTICLES else articles
            check_input(sample, settings.input)
        except InputError as error:
            report.refusal = str(error)
    return reports
