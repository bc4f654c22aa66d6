"""Selects how Delta commits on the output's file system."""

from typing import Any

from pyspark.sql import SparkSession

from newsim.config.paths import is_local_path

# Delta's own choice is right for these. For any other scheme it assumes HDFS's FileContext API.
_SUPPORTED_SCHEMES = ("file", "hdfs", "viewfs", "dbfs", "s3", "s3a", "s3n", "gs")
# Despite its name, it needs only FileSystem.rename. The lease excludes the second writer that would need more.
_RENAMING_LOG_STORE = "io.delta.storage.AzureLogStore"


def select_log_store(spark: SparkSession, output_directory: str) -> None:
    """Make Delta able to write to any Hadoop file system, unless the cluster has chosen a log store."""
    jvm: Any = spark._jvm
    conf = jvm.org.apache.spark.SparkEnv.get().conf()
    default_uri = spark.sparkContext._jsc.hadoopConfiguration().get("fs.defaultFS")
    scheme = (default_uri if is_local_path(output_directory) else output_directory).partition(":")[0].lower()
    keys = [f"{prefix}delta.logStore.{name}" for prefix in ("spark.", "") for name in (f"{scheme}.impl", "class")]
    if scheme not in _SUPPORTED_SCHEMES and not any(map(conf.contains, keys)):
        conf.set(keys[0], _RENAMING_LOG_STORE)
