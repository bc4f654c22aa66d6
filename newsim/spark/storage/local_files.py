"""Privacy of the files that Spark writes on the driver's machine: their permissions, and the scratch directories."""

import fcntl
import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from newsim.config.paths import is_local_path
from newsim.spark.runtime.session import is_local

_UMASK_SETTING = "fs.permissions.umask-mode"
_LOCK_FILE = "newsim.lock"
_SCRATCH_PATTERNS = ("spark-*", "blockmgr-*")


def apply_process_umask(spark: SparkSession, output_directory: str) -> None:
    """Make Hadoop's local file system obey the process's umask too. By default it sets modes from its own, 022."""
    process_umask = os.umask(0o077)
    os.umask(process_umask)
    jvm: Any = spark._jvm
    hadoop_settings = spark.sparkContext._jsc.hadoopConfiguration()
    umask = f"{process_umask | _get_configured_umask(spark):03o}"
    jvm.org.apache.hadoop.fs.FileSystem.getLocal(hadoop_settings).getConf().set(_UMASK_SETTING, umask)
    if output_directory.startswith("file:") or (is_local_path(output_directory) and is_local(spark.sparkContext)):
        spark.conf.set(_UMASK_SETTING, umask)  # for Delta's log, which bypasses the cached file system


@cache
def _get_configured_umask(spark: SparkSession) -> int:
    jvm: Any = spark._jvm
    permission = jvm.org.apache.hadoop.fs.permission.FsPermission
    return int(permission.getUMask(spark.sparkContext._jsc.hadoopConfiguration()).toShort())


@cache
def _lock_directory(directory: Path) -> None:
    """Hold a lock in `directory` until this process ends, however it ends."""
    descriptor = os.open(partial_file := directory / f"{_LOCK_FILE}.partial", os.O_CREAT | os.O_WRONLY, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    partial_file.rename(directory / _LOCK_FILE)


def clean_scratch_directories(spark: SparkSession) -> None:
    """Lock this driver's scratch directories, and delete those beside them that a killed newsim driver left.

    They hold shuffle files, and so comments' text.
    """
    jvm: Any = spark._jvm
    block_directories = jvm.org.apache.spark.SparkEnv.get().blockManager().diskBlockManager().localDirs()
    directories = [Path(spark.sparkContext._temp_dir).parent, *(Path(file.getPath()) for file in block_directories)]
    for directory in directories:
        if any(map(directory.match, _SCRATCH_PATTERNS)):  # YARN's directories have other names, and YARN removes them
            with suppress(OSError):  # a file system without locks
                _lock_directory(directory)
    for parent in {directory.parent for directory in directories}:
        for lock_file in [file for pattern in _SCRATCH_PATTERNS for file in parent.glob(f"{pattern}/{_LOCK_FILE}")]:
            with suppress(OSError), lock_file.open("r+") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises while the owner is running
                shutil.rmtree(lock_file.parent)
