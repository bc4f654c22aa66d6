"""The entry point of the readers: from locations to a lazy DataFrame of typed rows, each valid or rejected."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.errors import InputError
from newsim.schema.columns import COMMENTS
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.runtime.session import unwrap_worker_input_errors
from newsim.spark.sources.columnar import read_columnar
from newsim.spark.sources.delimited import read_delimited
from newsim.spark.sources.delta_changes import DeltaRows, SourceOffset, read_delta
from newsim.spark.sources.frames import (
    LOCATION,
    SourceFrame,
    SourceSpec,
    build_text_fields,
    map_source_columns,
    resolve_columns,
)
from newsim.spark.sources.jdbc import JdbcRows, JdbcTable
from newsim.spark.sources.json_files import expand_comment_lists, find_comment_lists, read_json
from newsim.spark.sources.listing import SourceFile, decode_file_name, list_files
from newsim.spark.sources.validation import validate_rows
from newsim.spark.sources.workbooks import read_workbooks

logger = logging.getLogger(__name__)

_READERS = {
    "csv": read_delimited,
    "json": read_json,
    "xlsx": read_workbooks,
    "parquet": read_columnar,
    "orc": read_columnar,
}
_READ_ERROR_PATTERN = re.compile(
    r"FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER|Encountered error while reading file|TextParsingException|EOFException"
    r"|org\.apache\.orc\.impl\.RecordReader"  # Spark 3.5 does not wrap these
)


@dataclass(frozen=True)
class Layout:
    """How the rows of one SourceFrame are read."""

    source_name: str
    format_description: str
    source_columns: Sequence[str]
    column_mapping: Mapping[str, list[str]]


@dataclass(frozen=True)
class Source:
    source_name: str
    spec: SourceSpec
    rows: DataFrame
    layouts: Sequence[Layout]
    files: tuple[SourceFile, ...]
    skipped_file_count: int
    delta_reads: Mapping[str, DeltaRows]  # by source name
    jdbc_reads: Mapping[str, JdbcRows]

    @property
    def is_partial(self) -> bool:
        """Whether unchanged files or rows were left unread."""
        table_reads: list[DeltaRows | JdbcRows] = [*self.delta_reads.values(), *self.jdbc_reads.values()]
        return bool(self.skipped_file_count) or any(read.is_partial for read in table_reads)

    @property
    def removed_ids(self) -> DataFrame | None:
        """The ids that Delta sources have deleted since their offsets."""
        frames = [read.removed_ids for read in self.delta_reads.values() if read.removed_ids is not None]
        return reduce(DataFrame.unionByName, frames) if frames else None

    @property
    def lacks_comment_ids(self) -> bool:
        return self._lacks_column("comment_id")

    @property
    def lacks_article_ids(self) -> bool:
        return self._lacks_column("article_id")

    def _lacks_column(self, name: str) -> bool:
        return self.spec.record is COMMENTS and any(name not in layout.column_mapping for layout in self.layouts)


def _build_unreadable_error(source_name: str, error: Exception) -> InputError:
    """Name only the file and the class of `error`, because Spark's own message may quote a row."""
    message = str(error)
    file_uri = re.search(r"\b[a-z][a-z0-9]+:/\S+?(?=[.,;]?(?:\s|$))", message)
    file_name = decode_file_name(file_uri[0]) if file_uri else source_name
    if limit := re.search(r"exceeds the maximum number of characters defined in your parser settings \((\d+)", message):
        return InputError(f"{file_name} has a line or cell of over {int(limit[1]):,} characters; remove it")
    error_class = re.search(r"\[([A-Z_.]{8,})\]|(\w+Exception)", message)
    cause = f" ({error_class[0].strip('[]')})" if error_class else ""
    return InputError(f"cannot read {file_name}{cause}; it may be damaged, truncated or of another format")


@contextmanager
def translate_read_errors(source_name: str, is_only_reading: bool = False) -> Iterator[None]:
    """Raise Spark's failures to read a file as InputError. With `is_only_reading`, every failure is one."""
    try:
        with unwrap_worker_input_errors():
            yield
    except (PySparkException, Py4JJavaError) as error:
        if is_only_reading or _READ_ERROR_PATTERN.search(str(error)):
            raise _build_unreadable_error(source_name, error) from None
        raise


def _read_files(location: HadoopPath, files: Sequence[SourceFile], spec: SourceSpec) -> list[SourceFrame]:
    if spec.settings.format == "delta":
        raise InputError(f"{location} is not a Delta table (it has no _delta_log); check the path")
    groups: dict[tuple[str, tuple[str, ...]], list[SourceFile]] = {}
    for file in files:
        groups.setdefault((file.get_format(spec), file.partition_keys), []).append(file)
    with translate_read_errors(str(location), is_only_reading=True):
        return [
            frame
            for (file_format, _), group in groups.items()
            for frame in _READERS[file_format](location.spark, group, spec)
        ]


def _find_catalog_table(spark: SparkSession, location: str) -> str | None:
    name = location.removeprefix("table:")
    if name != location:
        if not re.fullmatch(r"[\w.`-]+", name) or not spark.catalog.tableExists(name):
            raise InputError(f"the catalog has no table {name}; check the name and the Spark catalog's settings")
        return name
    is_identifier = re.fullmatch(r"[a-zA-Z]\w*(\.[a-zA-Z]\w*)?", name) and not HadoopPath(spark, name).exists()
    return name if is_identifier and spark.catalog.tableExists(name) else None


def _read_table(spark: SparkSession, location: str, spec: SourceSpec) -> tuple[SourceFrame, str | None] | None:
    """Return the table at `location`, with its path if it is a Delta table, or None if `location` names files."""
    if name := _find_catalog_table(spark, location):
        details = {row["col_name"]: row["data_type"] for row in spark.sql(f"DESCRIBE EXTENDED {name}").collect()}
        rows, delta_path = spark.table(name), details["Location"] if details.get("Provider") == "delta" else None
    elif ((path := HadoopPath(spark, location)) / "_delta_log").exists():
        name, rows, delta_path = str(path), spark.read.format("delta").load(path.uri), path.uri
    else:
        return None
    description = "Delta table" if delta_path else "catalog table"
    return SourceFrame(name, rows, build_text_fields(rows), format_description=description), delta_path


def _resolve_layout(frame: SourceFrame, spec: SourceSpec) -> Layout:
    with translate_read_errors(frame.source_name):
        return Layout(frame.source_name, frame.format_description, list(frame.fields), resolve_columns(frame, spec))


def _pin_text_column(spec: SourceSpec, layout: Layout) -> SourceSpec:
    """Map the text column explicitly, so that a few changed rows cannot choose another than the whole table did."""
    text_column = {"text": layout.column_mapping["text"][0]} if "text" in layout.column_mapping else {}
    return replace(spec, settings=spec.settings.model_copy(update={"columns": spec.settings.columns | text_column}))


def _build_empty_rows(spark: SparkSession, spec: SourceSpec) -> DataFrame:
    names = [group[0] for group in spec.record.required] + [spec.record.key]
    frame = SourceFrame("", spark.range(0), dict.fromkeys(names, F.lit(None).cast("string")))
    return map_source_columns(frame, spec, matched={name: [name] for name in names}).withColumn(LOCATION, F.lit(0))


def open_source(
    spark: SparkSession,
    locations: Sequence[str],
    spec: SourceSpec,
    get_offset: Callable[[str], SourceOffset | None] = lambda source_name: None,
    select_files: Callable[[list[SourceFile]], Sequence[SourceFile]] = list,
) -> Source:
    """Check that each of `locations` exists and has the required columns, and plan how to read them.

    `get_offset` tells how far a table was read before. `select_files` gets each location's files, in order and
    before any is opened, and returns those to read.
    """
    source_names, layouts, mapped_rows = [], [], []
    files: dict[str, SourceFile] = {}
    delta_reads: dict[str, DeltaRows] = {}
    jdbc_reads: dict[str, JdbcRows] = {}
    skipped_file_count = 0
    for index, location in enumerate(dict.fromkeys(locations)):
        jdbc_table = JdbcTable(spark, location, spec) if location.startswith("jdbc:") else None
        if table := (jdbc_table.frame, None) if jdbc_table else _read_table(spark, location, spec):
            frames, delta_path = [table[0]], table[1]
            source_names.append(frames[0].source_name)
        else:
            path, delta_path = HadoopPath(spark, location), None
            source_names.append(str(path))
            listed_files = [file for file in list_files(path, spec) if file.path.uri not in files]
            selected_files = select_files(listed_files)
            skipped_file_count += len(listed_files) - len(selected_files)
            files |= {file.path.uri: file for file in selected_files}
            frames = _read_files(path, selected_files, spec)
        if delta_path is None:
            frames = [expanded for frame in frames for expanded in expand_comment_lists(frame, spec)]
        elif list_names := find_comment_lists(frames[0], spec):
            raise InputError(
                f"{source_names[-1]} has comments in the list {list_names[0]}, but a Delta source needs one row per "
                f"comment; explode the list, or ignore it with {spec.format_setting_name('records')}=$"
            )
        for frame in frames:
            layouts.append(layout := _resolve_layout(frame, spec))
            if jdbc_table and frame is jdbc_table.frame:  # not the comments that were expanded from a list in it
                jdbc_read = jdbc_table.read_rows(layout.column_mapping, get_offset(frame.source_name))
                jdbc_reads[frame.source_name], frame = jdbc_read, jdbc_read.frame
            if delta_path is None:
                rows = map_source_columns(frame, spec, matched=layout.column_mapping)
            elif spec.record.key not in layout.column_mapping:
                raise InputError(f"{frame.source_name} has no column {spec.record.key}, which a Delta source needs")
            else:
                since = get_offset(frame.source_name)
                read = read_delta(spark, delta_path, frame.source_name, _pin_text_column(spec, layout), since)
                delta_reads[frame.source_name], rows = read, read.rows
            mapped_rows.append(spec.limit_to_sample(rows).withColumn(LOCATION, F.lit(index)))

    for name in spec.settings.keep:
        if layouts and not any(name in layout.column_mapping for layout in layouts):
            logger.warning(f"no source has the column {name} of {spec.format_setting_name('keep')}")
    rows = reduce(DataFrame.unionByName, mapped_rows) if mapped_rows else _build_empty_rows(spark, spec)
    source_name = ", ".join(source_names)
    rows = validate_rows(rows, spec)
    return Source(source_name, spec, rows, layouts, tuple(files.values()), skipped_file_count, delta_reads, jdbc_reads)
