"""The Spark session, whether spark-submit started the JVM or we do."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

from newsim.errors import InputError
from newsim.spark.runtime.installation import (
    DELTA_SETTINGS,
    LOGGING_SETTINGS,
    fetch_missing_delta_jars,
    get_local_driver_settings,
)
from newsim.spark.runtime.jars import check_java

_DELTA_EXTENSION = DELTA_SETTINGS["spark.sql.extensions"]
_ROWS_PER_TASK = 250
_MAX_TASKS_PER_SLOT = 32
# Results depend on these, so they are not left to the cluster's defaults.
_REQUIRED_SETTINGS = {
    "spark.sql.caseSensitive": "true",
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.legacy.javaCharsets": "true",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
    "spark.sql.datetime.java8API.enabled": "true",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.databricks.delta.retentionDurationCheck.enabled": "false",
}
_DEFAULT_SETTINGS = {
    "spark.app.name": "newsim",
    **DELTA_SETTINGS,
    "spark.sql.execution.arrow.maxRecordsPerBatch": "4096",
    "spark.ui.showConsoleProgress": "false",
    # A run has far more distinct queries than the default of 100, and each chunk repeats them.
    "spark.sql.codegen.cache.maxEntries": "2000",
    # Else every column expression costs a stack walk and several calls to the JVM.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # Else the first lower() spends seconds on a table of every Unicode character. Only ASCII words are compared.
    "spark.sql.icu.caseMappings.enabled": "false",
    # An edit rewrites the whole file that holds its row, so files stay small.
    "spark.sql.files.maxRecordsPerFile": "100000",
    "spark.databricks.delta.optimize.maxFileSize": str(16 * 2**20),
    "spark.databricks.delta.optimize.minFileSize": str(4 * 2**20),
    # Sources are staged files already, which read the same each time.
    "spark.databricks.delta.merge.materializeSource": "none",
    # Vacuum lists files in this many tasks, 10,000 by default.
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "64",
    # Else each VACUUM makes two commits that only record it, as scoring_runs does already.
    "spark.databricks.delta.vacuum.logging.enabled": "false",
    "spark.executorEnv.TOKENIZERS_PARALLELISM": "false",
}
_LOCAL_DEFAULT_SETTINGS = {
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(os.cpu_count() or 1),
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
}


def _launch_jvm() -> None:
    check_java()
    os.environ["PYSPARK_PYTHON"] = os.environ.get("PYSPARK_PYTHON") or sys.executable
    launch = SparkConf(loadDefaults=False).set("spark.ui.showConsoleProgress", "false")
    if "PYSPARK_SUBMIT_ARGS" not in os.environ:
        settings = get_local_driver_settings()
        settings.pop("spark.driver.extraClassPath", None)  # left to Spark's defaults, where the user may have their own
        settings["spark.driver.extraJavaOptions"] += f" -Dlog4j2.configurationFile={LOGGING_SETTINGS.as_uri()}"
        launch.setAll(list(settings.items()))
    if jars := [str(jar) for jar in fetch_missing_delta_jars()]:
        launch.set("spark.jars", ",".join(jars)).set("spark.driver.extraClassPath", os.pathsep.join(jars))
    SparkContext._ensure_initialized(conf=launch)


def _create_session(defaults: Mapping[str, str]) -> SparkSession:
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        SparkContext._ensure_initialized()
    else:
        _launch_jvm()
    conf = SparkConf()
    is_local_master = str(conf.get("spark.master", "local")).startswith("local")
    for key, value in (
        _DEFAULT_SETTINGS | (_LOCAL_DEFAULT_SETTINGS if is_local_master else {}) | dict(defaults)
    ).items():
        conf.setIfMissing(key, value)
    extensions = {_DELTA_EXTENSION, *filter(None, str(conf.get("spark.sql.extensions", "")).split(","))}
    conf.set("spark.sql.extensions", ",".join(sorted(extensions)))
    jvm: Any = SparkContext._jvm
    if (
        jvm.java.lang.Thread.currentThread().getContextClassLoader().getResource("io/delta/tables/DeltaTable.class")
        is None
    ):
        raise InputError("Spark has no Delta jars; run `newsim setup` once, or give spark-submit --jars")
    return SparkSession.builder.config(conf=conf).getOrCreate()


def start_spark(timezone: str, uses_catalog: bool = False) -> SparkSession:
    """Return the session. `uses_catalog` selects Hive's catalog by default, because Spark's own is not persistent."""
    if is_remote() or "SPARK_REMOTE" in os.environ:
        raise InputError(
            "this command needs Spark's JVM, which a Spark Connect session lacks; "
            "run it by spark-submit without SPARK_REMOTE, or use RelevanceScorer"
        )
    spark = SparkSession.getActiveSession() or _create_session(
        {"spark.sql.catalogImplementation": "hive"} if uses_catalog else {}
    )
    for key, value in (_REQUIRED_SETTINGS | {"spark.sql.session.timeZone": timezone}).items():
        spark.conf.set(key, value)
    return spark


def is_local(context: SparkContext) -> bool:
    return str(context.master).startswith("local")


def count_task_slots(spark: SparkSession) -> int:
    cpus_per_task = int(float(str(spark.conf.get("spark.task.cpus", "1"))))
    return max(1, spark.sparkContext.defaultParallelism // max(1, cpus_per_task))


def compute_partition_count(spark: SparkSession, row_count: int) -> int:
    """Return 1 for a small `row_count`, since each worker loads the model, else enough tasks to balance the load."""
    slots = count_task_slots(spark)
    if row_count < _ROWS_PER_TASK * slots:
        return max(1, row_count // _ROWS_PER_TASK)
    return slots * min(_MAX_TASKS_PER_SLOT, max(1, row_count // (4 * _ROWS_PER_TASK * slots)))


@contextmanager
def unwrap_worker_input_errors() -> Iterator[None]:
    """Raise an executor's InputError as the driver's own, however Spark has wrapped it."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if match := re.search(r"newsim\.errors\.InputError: (.*)", str(error)):
            raise InputError(match[1]) from error
        raise
