"""Reading a source once into staging, with its counts and its rejects."""

import json
import logging
from dataclasses import dataclass

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from newsim.config.inputs import InputSettings
from newsim.schema import reject_reasons
from newsim.spark.sources.frames import ABSENT, FILE, HINT, LOCATION, OFFSET, ORDER, ROW, SHEET, quote_identifier
from newsim.spark.sources.identifiers import UNKNOWN_ARTICLE, derive_comment_ids, resolve_article_ids
from newsim.spark.sources.listing import SourceFile, decode_file_name, get_file_sort_key
from newsim.spark.sources.reading import Source, translate_read_errors
from newsim.spark.sources.refusals import check_input
from newsim.spark.sources.validation import IS_NUMBER, REASON, TIME_SHAPES
from newsim.spark.storage.staging import Staging

logger = logging.getLogger(__name__)

# A row rejected for one of these reasons may be any record, because its id cannot be trusted.
_UNIDENTIFIED_REASONS = (
    reject_reasons.MALFORMED,
    reject_reasons.BAD_ENCODING,
    reject_reasons.MISSING_ID,
    reject_reasons.INEXACT_ID,
)


@dataclass(frozen=True)
class ValidatedInput:
    source: Source
    rows: DataFrame  # valid and rejected, with the metadata columns
    statistics: list[Row]  # from `_compute_statistics`
    changed_files: frozenset[str] = frozenset()  # modified between the listing and the end of the read

    @property
    def row_count(self) -> int:
        return sum(group.row_count for group in self.statistics)

    @property
    def rejected_count(self) -> int:
        return sum(group.row_count for group in self.statistics if group[REASON])

    @property
    def unreadable_time_count(self) -> int:
        return sum(group.unreadable_time_count for group in self.statistics)

    @property
    def is_complete(self) -> bool:
        """Whether every id in the files was read, so that a missing id is evidence of a deletion."""
        return not self.changed_files and not any(
            group[REASON] in _UNIDENTIFIED_REASONS or (group[REASON] and self.source.lacks_comment_ids)
            for group in self.statistics
        )

    @property
    def waiting_names(self) -> set[str]:
        """The files and tables with comments whose title or URL matches no article yet."""
        return {decode_file_name(group[FILE]) for group in self.statistics if group[HINT] == UNKNOWN_ARTICLE}

    @property
    def completed_files(self) -> tuple[SourceFile, ...]:
        """The files that need not be read again while they are unchanged."""
        incomplete_files = self.changed_files | self.waiting_names
        return tuple(file for file in self.source.files if str(file.path) not in incomplete_files)

    @property
    def _file_values(self) -> list[str]:
        keys = {
            group[FILE]: (group[LOCATION], get_file_sort_key(decode_file_name(group[FILE])))
            for group in self.statistics
        }
        return sorted(keys, key=lambda value: (keys[value], value))

    @property
    def file_names(self) -> list[str]:
        """The files and tables that have rows, by the `file_index` in ORDER."""
        return [decode_file_name(value) for value in self._file_values]

    def _join_files(self, rows: DataFrame) -> DataFrame:
        """Add the columns `_file_index` and `_file_name`."""
        if len(names := self.file_names) <= 1:
            return rows.withColumns({"_file_index": F.lit(0), "_file_name": F.lit("".join(names))})
        pairs = F.from_json(F.lit(json.dumps(list(zip(self._file_values, names, strict=True)))), "array<array<string>>")
        files = rows.sparkSession.range(1, numPartitions=1).select(F.posexplode(pairs).alias("_file_index", "pair"))
        files = files.select("_file_index", F.col("pair")[0].alias(FILE), F.col("pair")[1].alias("_file_name"))
        return rows.join(F.broadcast(files), FILE, "inner")

    @property
    def valid_rows(self) -> DataFrame:
        return self.rows.where(F.col(REASON).isNull()).select(*map(quote_identifier, self.source.spec.output_columns))

    @property
    def versioned_rows(self) -> DataFrame:
        """The valid rows with ORDER and ABSENT, which decide between versions of one record."""
        order = F.struct(
            F.col("_file_index").alias("file_index"), F.col(OFFSET).alias("offset"), F.col(ROW).alias("row")
        )
        return self._join_files(self.rows.where(F.col(REASON).isNull())).select(
            *map(quote_identifier, self.source.spec.output_columns),
            order.alias(ORDER),
            F.array_remove(F.split(ABSENT, ","), "").alias(ABSENT),
        )

    def select_rejects(self) -> DataFrame:
        """Select the position and reason of each rejected row.

        An id is included only if it looks like one, because a malformed row can shift text into its column.
        """
        start_rows = self.rows.groupBy(FILE, OFFSET).agg(F.min(ROW).alias("_start_row"))
        record_number = F.col(ROW) - F.col("_start_row") + 1
        position = (
            F.when(F.col(SHEET).isNotNull(), F.concat(F.lit("row "), F.col(ROW)))
            .when(F.col(OFFSET) == 0, F.concat(F.lit("record "), record_number))
            .otherwise(F.concat(F.lit("record "), record_number, F.lit(" after byte "), F.col(OFFSET)))
        )
        ids = [
            F.when(F.col(name).rlike(r"^[\w.:+\-]{1,128}$"), F.col(name)).alias(name)
            if name in self.source.spec.record.aliases
            else F.lit(None).cast("string").alias(name)
            for name in ("comment_id", "article_id")
        ]
        rejected = self.rows.where(F.col(REASON).isNotNull()).join(start_rows, [FILE, OFFSET], "inner")
        return self._join_files(rejected).select(
            F.lit(self.source.spec.record.input_name).alias("input"),
            F.concat_ws(", sheet ", "_file_name", SHEET).alias("source"),
            position.alias("position"),
            F.col(REASON).alias("reason"),
            *ids,
        )

    def describe_first_reject(self, reason: str) -> str:
        rejects = self.select_rejects().where(F.col("reason") == reason)
        row = rejects.orderBy("source", F.length("position"), "position").take(1)[0]
        return ", ".join(filter(None, [row["source"], row["position"]]))


def _compute_statistics(rows: DataFrame) -> list[Row]:
    """Count the rows, the numeric texts and the unreadable times of each file, reject reason and hint."""
    shapes = {name: shape for name, shape in TIME_SHAPES.items() if shape in rows.columns}
    is_number = F.col(IS_NUMBER) if IS_NUMBER in rows.columns else F.lit(False)
    aggregates = {
        "row_count": F.count("*"),
        "text_count": F.count(is_number),
        "number_count": F.count_if(is_number),
        "unreadable_time_count": F.count(F.coalesce(*shapes.values(), F.lit(None))),
    }
    for name, shape in shapes.items():
        aggregates |= {f"{name}_count": F.count(name), f"{shape}_count": F.count(shape), shape: F.first(shape, True)}
    groups = rows.groupBy(LOCATION, FILE, REASON, HINT)
    return groups.agg(*(column.alias(name) for name, column in aggregates.items())).collect()


def materialize_source(source: Source, staging: Staging, articles: DataFrame | None = None) -> ValidatedInput:
    """Read `source` without checking its rejects. See `ingest_source`."""
    input_name = source.spec.record.input_name
    with translate_read_errors(source.source_name):
        rows = staging.materialize_dataframe(source.rows, input_name)
    changed_files = frozenset(str(file.path) for file in source.files if file.has_changed())
    staged_rows = rows
    if source.lacks_comment_ids:
        rows = derive_comment_ids(rows)
    if source.lacks_article_ids and articles is not None:
        rows = resolve_article_ids(rows, articles)
    if rows is not staged_rows:
        rows = staging.materialize_dataframe(rows, f"identified_{input_name}")
    return ValidatedInput(source, rows, _compute_statistics(rows), changed_files)


def ingest_source(
    source: Source, staging: Staging, settings: InputSettings, articles: DataFrame | None = None
) -> ValidatedInput:
    """Read `source`, and raise InputError if rows would be lost or garbled, or if too many are rejected.

    `articles` (article_id, title, url) is evaluated only for comments that name their article by title or URL.
    """
    validated_input = materialize_source(source, staging, articles)
    check_input(validated_input, settings)
    counts = {
        "rejected": validated_input.rejected_count,
        "with a time that cannot be read": validated_input.unreadable_time_count,
        "whose title or URL matches no article": sum(
            group.row_count for group in validated_input.statistics if group[HINT] == UNKNOWN_ARTICLE
        ),
    }
    details = "".join(f", {count:,} {description}" for description, count in counts.items() if count)
    logger.info(f"read {validated_input.row_count:,} {source.spec.record.input_name}{details}")
    return validated_input
