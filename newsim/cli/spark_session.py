"""Spark, as a command's settings need it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from newsim.config.settings import Settings
from newsim.spark.runtime.log_store import select_log_store
from newsim.spark.runtime.session import start_spark, unwrap_worker_input_errors
from newsim.spark.runtime.termination import handle_termination
from newsim.spark.storage.local_files import apply_process_umask, clean_scratch_directories

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@contextmanager
def open_spark_session(settings: Settings, uses_catalog: bool = False) -> Iterator["SparkSession"]:
    locations = [location for name in ("articles", "comments", "labels") for location in settings.get_locations(name)]
    has_catalog_input = any(location.startswith("table:") for location in locations)
    with unwrap_worker_input_errors():
        spark = start_spark(settings.input.timezone, uses_catalog or has_catalog_input)
        apply_process_umask(spark, settings.output)
        clean_scratch_directories(spark)
        select_log_store(spark, settings.output)
        with handle_termination(spark):
            yield spark
