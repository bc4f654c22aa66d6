"""Parquet and ORC files, whose times Spark would refuse or read in the machine's zone."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, cast

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.sources.frames import SourceFrame, SourceSpec, build_text_fields, quote_identifier
from newsim.spark.sources.listing import (
    POSITION_COLUMNS,
    SourceFile,
    build_partition_fields,
    build_position_columns,
    get_file_system_options,
    load_files,
)

_FOOTER_THREAD_COUNT = 16


def _convert_ticks(ticks: Column, ticks_per_second: int) -> Column:
    """Convert `ticks` since the epoch to a timestamp without a zone."""
    seconds = (ticks.cast("decimal(19,0)") / ticks_per_second).cast("decimal(18,6)")
    return F.expr("TIMESTAMP_NTZ'1970-01-01'") + F.make_dt_interval(secs=seconds)


def _read_schema(path: HadoopPath, file_format: str) -> Any:
    """Return the schema in the file's footer, as a Java object of the format's own library."""
    jvm = cast(Any, path.spark._jvm)
    configuration = path.spark._jsparkSession.sessionState().newHadoopConf()
    for key, value in get_file_system_options(path).items():
        configuration.set(key, value)
    java_path = getattr(jvm, "org.apache.hadoop.fs.Path")(path.uri)
    if file_format == "parquet":
        parquet_reader = getattr(jvm, "org.apache.parquet.hadoop.ParquetFileReader")
        return parquet_reader.readFooter(configuration, java_path).getFileMetaData().getSchema()
    orc_file = getattr(jvm, "org.apache.orc.OrcFile")
    with closing(orc_file.createReader(java_path, orc_file.readerOptions(configuration))) as reader:
        return reader.getSchema()


def _convert_nanosecond_times(parquet_schema: Any) -> dict[str, Column]:
    """Convert pandas' nanosecond times. Spark reads them as integers, so only `parquet_schema` identifies them."""
    times = {}
    for column in parquet_schema.getColumns():
        annotation = str(column.getPrimitiveType().getLogicalTypeAnnotation())
        if annotation.startswith("TIMESTAMP(NANOS") and not column.getMaxRepetitionLevel():
            names = list(column.getPath())
            time = _convert_ticks(F.col(".".join(map(quote_identifier, names))), 10**9)
            times[".".join(names)] = F.concat(time.cast("string"), F.lit("Z" if "true" in annotation else ""))
    return times


def _convert_orc_times(rows: DataFrame) -> dict[str, Column]:
    """Recover ORC's times, which have no zone and which Spark interprets in the JVM's."""
    jvm_zone = F.lit(cast(Any, rows.sparkSession._jvm).java.util.TimeZone.getDefault().getID())
    utc_times = {
        name: _convert_ticks(F.unix_micros(quote_identifier(name)), 10**6)
        for name, sql_type in rows.dtypes
        if sql_type == "timestamp"
    }
    return {name: F.convert_timezone(F.lit("UTC"), jvm_zone, time).cast("string") for name, time in utc_times.items()}


def read_columnar(spark: SparkSession, files: Sequence[SourceFile], spec: SourceSpec) -> list[SourceFrame]:
    """Return one frame per distinct schema, because a merged schema could not tell an absent column from a null."""
    file_format = files[0].get_format(spec)
    with ThreadPoolExecutor(_FOOTER_THREAD_COUNT) as executor:
        schemas = list(executor.map(lambda file: _read_schema(file.path, file_format), files))
    groups: dict[str, tuple[Any, list[SourceFile]]] = {}
    for file, schema in zip(files, schemas, strict=True):
        groups.setdefault(schema.toString(), (schema, []))[1].append(file)
    frames = []
    for schema, group in groups.values():
        rows = load_files(spark.read.format(file_format), group)
        times = _convert_nanosecond_times(schema) if file_format == "parquet" else _convert_orc_times(rows)
        fields = build_partition_fields(group[0]) | build_text_fields(rows.drop(*POSITION_COLUMNS)) | times
        frames.append(SourceFrame(str(group[0].path), rows, fields, build_position_columns(), {}, file_format))
    return frames
