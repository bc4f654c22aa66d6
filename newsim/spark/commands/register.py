"""The output's tables and the predefined views, in a Spark catalog."""

import logging
import re
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from newsim.analysis.views import load_view_queries
from newsim.errors import InputError, OutputBusyError
from newsim.schema import tables
from newsim.schema.column_comments import get_column_comments
from newsim.schema.run_ids import create_run_id
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.sources.frames import quote_identifier
from newsim.spark.storage.lease import Lease
from newsim.spark.storage.migrations import is_migration_required
from newsim.spark.storage.output_directory import LEASE_DIRECTORY, OutputDirectory
from newsim.spark.storage.table import Table

logger = logging.getLogger(__name__)


def _quote_string(text: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"


def _add_column_comments(table: Table, lease: Lease) -> None:
    """Delta keeps the comments in the table's schema. REPLACE COLUMNS sets them all in one commit."""
    fields, comments = table.read().schema.fields, get_column_comments(table.name)
    if all("comment" in field.metadata or field.name not in comments for field in fields):
        return
    columns = []
    for field in fields:
        column = f"{quote_identifier(field.name)} {field.dataType.simpleString()}"
        if comment := field.metadata.get("comment", comments.get(field.name)):
            column += f" COMMENT {_quote_string(comment)}"
        columns.append(column)
    lease.check()
    sql = f"ALTER TABLE delta.{quote_identifier(table.location.uri)} REPLACE COLUMNS ({', '.join(columns)})"
    table.location.spark.sql(sql)


def _complete_tables(location: HadoopPath) -> None:
    """Create the tables that have no row yet and comment the columns, if the output can be written now."""
    lease = Lease(location / LEASE_DIRECTORY, create_run_id())
    try:
        lease.acquire(0)
    except (OutputBusyError, Py4JJavaError):
        logger.warning(f"{location} is busy or read-only, so no column comment or empty table was added")
        return
    try:
        output = OutputDirectory(location, lease.check)
        for name in (tables.DELETIONS, tables.OVERRIDES):
            output.tables[name].create()
        for table in filter(Table.exists, output.tables.values()):
            _add_column_comments(table, lease)
    finally:
        lease.release()


def register_tables(spark: SparkSession, output_directory: str, database: str) -> list[str]:
    """Register the tables as external, so that dropping them keeps the data, and return all registered names."""
    if not re.fullmatch(r"\w+", database):
        raise InputError(f"{database} cannot be a database's name; use letters, digits and underscores")
    location, previous_database = HadoopPath(spark, output_directory), spark.catalog.currentDatabase()
    (output := OutputDirectory(location)).check_scored()
    if not (is_format_1 := is_migration_required(output)):
        _complete_tables(location)
    existing_tables = [table for table in output.tables.values() if table.exists()]
    names = [table.name for table in existing_tables]
    spark.sql(f"CREATE DATABASE IF NOT EXISTS `{database}`")
    spark.catalog.setCurrentDatabase(database)
    try:
        for table in existing_tables:
            if not spark.catalog.tableExists(table.name):
                # catalog.createTable escapes the path twice on Spark 3.5.3.
                spark.sql(f"CREATE TABLE {table.name} USING delta LOCATION {_quote_string(table.location.uri)}")
            elif (registered_uri := spark.sql(f"DESCRIBE DETAIL {table.name}").collect()[0].location) and HadoopPath(
                spark, unquote(registered_uri)
            ).uri != table.location.uri:
                raise InputError(f"{database}.{table.name} is another table already; choose another --database")
        for name, query in load_view_queries().items():
            try:
                spark.sql(f"CREATE OR REPLACE VIEW {name} AS {query}")
                names.append(name)
            except AnalysisException:
                if not is_format_1:
                    raise
                logger.warning(f"the view {name} needs table format 2; register again after the next run")
    finally:
        spark.catalog.setCurrentDatabase(previous_database)
    return names
