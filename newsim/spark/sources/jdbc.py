"""A database table or query, read whole or from the watermark of its `updated_at`."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from newsim.config.paths import redact_credentials
from newsim.errors import InputError
from newsim.spark.runtime.session import count_task_slots
from newsim.spark.sources.delta_changes import SourceOffset, hash_reader_settings
from newsim.spark.sources.frames import SourceFrame, SourceSpec, build_text_fields, quote_identifier
from newsim.spark.sources.jdbc_connection import Database

logger = logging.getLogger(__name__)

_MAX_CONNECTIONS = 16
_FETCH_SIZE = 10_000
# MySQL's driver buffers the whole result for any other fetch size.
_MYSQL_STREAMING_FETCH_SIZE = -(2**31)
_PARTITION_COLUMN = "newsim_partition"
# Earlier times are placeholders, such as 0000-00-00 and the epoch.
_MIN_TIME = "'1971-01-01 00:00:00'"
# Type names without UNSIGNED. Those of MySQL are in upper case, and those of PostgreSQL in lower case.
_EPOCH_TYPES = ("INT", "INTEGER", "BIGINT", "int4", "int8")
_TIME_TYPES = ("DATETIME", "TIMESTAMP", "timestamp", "timestamptz")
# The server converts these types, because the drivers shift times by the JVM's zone, fail on zero dates, and read
# tinyint(1) as a boolean.
_MYSQL_CONVERSIONS = {
    "TIMESTAMP": "NULLIF(UNIX_TIMESTAMP({}), 0)",
    **dict.fromkeys(("DATETIME", "DATE", "TIME", "YEAR"), "CAST({} AS CHAR)"),
    **dict.fromkeys(("TINYINT", "BIT", "BOOLEAN"), "{} + 0"),
}


@dataclass(frozen=True)
class JdbcRows:
    frame: SourceFrame
    offset: SourceOffset
    is_partial: bool


def _query_values(connection: Any, query: str) -> list[str | None]:
    """Return the one row of `query` as text."""
    result = connection.createStatement().executeQuery(query)
    result.next()
    return [result.getString(index + 1) for index in range(result.getMetaData().getColumnCount())]


def _read_login(spec: SourceSpec) -> dict[str, str]:
    settings = spec.settings
    password = os.environ.get(settings.password_env) if settings.password_env else None
    if settings.password_env and password is None:
        raise InputError(
            f"the variable {settings.password_env}, named by {spec.format_setting_name('password_env')}, is not set"
        )
    return {key: value for key, value in (("user", settings.user), ("password", password)) if value}


class JdbcTable:
    """`frame` is the whole table on one connection, from which the columns are mapped before `read_rows`."""

    def __init__(self, spark: SparkSession, url: str, spec: SourceSpec) -> None:
        if not (table := spec.settings.table):
            raise InputError(f"a JDBC source needs a table or a (query) alias; set {spec.format_setting_name('table')}")
        self._spark, self._spec, self._database = spark, spec, Database(spark, url, _read_login(spec))
        self._source_name = f"{redact_credentials(url)} {table}"
        self._relation = f"(SELECT * FROM {table}) newsim_source"
        with self._database.connect(f"read {self._source_name}") as connection:
            product_name = connection.getMetaData().getDatabaseProductName()
            self._is_mysql = product_name in ("MySQL", "MariaDB")
            # A query's result can change while its updated_at does not, as when a joined row changes.
            self._has_watermark = (self._is_mysql or product_name == "PostgreSQL") and not table.strip().startswith("(")
            self._quote_character = connection.getMetaData().getIdentifierQuoteString().strip()
            result = connection.createStatement().executeQuery(f"SELECT * FROM {self._relation} WHERE 1 = 0")
            columns = result.getMetaData()
            self._type_names: dict[str, str] = {
                columns.getColumnLabel(number): columns.getColumnTypeName(number).removesuffix(" UNSIGNED")
                for number in range(1, columns.getColumnCount() + 1)
            }
            rows = self._load_rows("1 = 1")
        self.frame = SourceFrame(self._source_name, rows, build_text_fields(rows), format_description="JDBC table")

    def _quote_name(self, name: str) -> str:
        quote = self._quote_character
        return f"{quote}{name.replace(quote, 2 * quote)}{quote}"

    def _load_rows(self, condition: str, extra_column: str | None = None, **options: Any) -> DataFrame:
        conversions = _MYSQL_CONVERSIONS if self._is_mysql else {}
        columns = [
            f"{conversions.get(type_name, '{}').format(self._quote_name(name))} AS {self._quote_name(name)}"
            for name, type_name in self._type_names.items()
        ]
        query = f"SELECT {', '.join(filter(None, [*columns, extra_column]))} FROM {self._relation} WHERE {condition}"
        if self._is_mysql and self._spec.sample_size is not None:
            query += f" LIMIT {self._spec.sample_size}"  # closing a stream early still transfers all of it
        options |= self._database.build_spark_options()
        fetch_size = _MYSQL_STREAMING_FETCH_SIZE if options["driver"].startswith("com.mysql.") else _FETCH_SIZE
        # Without preferTimestampNTZ a time that has no zone would be read in the machine's.
        rows = self._spark.read.format("jdbc").load(
            dbtable=f"({query}) newsim_rows", fetchsize=fetch_size, preferTimestampNTZ=True, **options
        )
        instants = {
            name: F.timestamp_micros((F.col(quote_identifier(name)).cast("decimal(18,6)") * 10**6).cast("bigint"))
            for name, type_name in self._type_names.items()
            if self._is_mysql and type_name == "TIMESTAMP"
        }
        return rows.withColumns(instants).drop(_PARTITION_COLUMN)

    def _load_partitioned_rows(self, connection: Any, condition: str) -> DataFrame:
        if not (name := self._spec.settings.partition_column):
            return self._load_rows(condition)
        setting = self._spec.format_setting_name("partition_column")
        if name not in self._type_names:
            raise InputError(f"{self._source_name} has no column {name}; correct {setting}")
        column, is_time = self._quote_name(name), self._type_names[name].upper().startswith(("DATE", "TIMESTAMP"))
        # The bounds only decide where to split: the first and the last partition are unbounded.
        bounded_rows = f"({condition}) AND {column} > {_MIN_TIME}" if is_time and self._is_mysql else condition
        lower_bound, upper_bound = _query_values(
            connection, f"SELECT MIN({column}), MAX({column}) FROM {self._relation} WHERE {bounded_rows}"
        )
        if lower_bound is None:
            return self._load_rows(condition)
        if not is_time and not re.fullmatch(r"-?\d+ -?\d+", f"{lower_bound} {upper_bound}"):
            # Spark's own message would quote the value.
            raise InputError(f"{name} of {self._source_name} is neither an integer nor a time; correct {setting}")
        return self._load_rows(
            condition,
            f"{column} AS {self._quote_name(_PARTITION_COLUMN)}",
            customSchema=f"{_PARTITION_COLUMN} {'timestamp' if is_time else 'bigint'}",  # Spark refuses timestamp_ntz
            partitionColumn=_PARTITION_COLUMN,
            lowerBound=lower_bound,
            upperBound=upper_bound,
            numPartitions=min(count_task_slots(self._spark), _MAX_CONNECTIONS),
        )

    def _query_watermark(self, connection: Any, name: str) -> str | None:
        """Return the latest value of the column `name` that is older than `lookback_hours`.

        A later row is read again by the next run, because a transaction that is still open may add one before it.
        """
        column, type_name = self._quote_name(name), self._type_names[name]
        now = datetime.now(ZoneInfo(str(self._spark.conf.get("spark.sql.session.timeZone")))).replace(microsecond=0)
        cutoff = now - timedelta(hours=self._spec.settings.lookback_hours)
        seconds = int(cutoff.timestamp())
        if type_name in _EPOCH_TYPES:  # in seconds or in milliseconds
            condition = f"{column} BETWEEN {10**8} AND {seconds} OR {column} BETWEEN {10**11} AND {1000 * seconds}"
        else:
            instants = {"TIMESTAMP": f"FROM_UNIXTIME({seconds})", "timestamptz": f"to_timestamp({seconds})"}
            condition = f"{column} BETWEEN {_MIN_TIME} AND " + instants.get(type_name, f"'{cutoff:%Y-%m-%d %H:%M:%S}'")
        return _query_values(connection, f"SELECT MAX({column}) FROM {self._relation} WHERE {condition}")[0]

    def _find_watermark_column(self, column_mapping: Mapping[str, list[str]]) -> str | None:
        names = column_mapping.get("updated_at", [])
        # Derived ids number the repeats of a row, so they need all rows.
        is_usable = self._has_watermark and self._spec.record.key in column_mapping and len(names) == 1
        return names[0] if is_usable and self._type_names[names[0]] in (*_EPOCH_TYPES, *_TIME_TYPES) else None

    def read_rows(self, column_mapping: Mapping[str, list[str]], since: SourceOffset | None) -> JdbcRows:
        """Read the rows after the watermark of `since` and those without a time, or all if it cannot be trusted."""
        offset, condition = SourceOffset(settings_hash=hash_reader_settings(self._spark, self._spec)), None
        with self._database.connect(f"read {self._source_name}") as connection:
            if name := self._find_watermark_column(column_mapping):
                watermark_column = f"{name} {self._type_names[name]}".encode().hex()  # hex is safe in a table property
                offset = replace(offset, table_id=watermark_column)
                if since and since.watermark and replace(since, watermark=None) == offset:
                    logger.info(f"reading the rows of {self._source_name} whose {name} is after {since.watermark}")
                    column, is_epoch = self._quote_name(name), self._type_names[name] in _EPOCH_TYPES
                    start, minimum = (since.watermark, 10**8) if is_epoch else (f"'{since.watermark}'", _MIN_TIME)
                    condition = f"{column} > {start} OR {column} IS NULL OR {column} < {minimum}"
                offset = replace(offset, watermark=self._query_watermark(connection, name))
            rows = self._load_partitioned_rows(connection, condition or "1 = 1")
        return JdbcRows(replace(self.frame, rows=rows), offset, is_partial=condition is not None)
