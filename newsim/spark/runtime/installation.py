"""Configure a Spark installation so that spark-submit finds Delta and starts quickly without extra flags."""

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pyspark.find_spark_home import _find_spark_home

from newsim.errors import InputError
from newsim.spark.runtime.jars import check_java, fetch_jar, get_delta_coordinates

logger = logging.getLogger(__name__)

LOGGING_SETTINGS = Path(__file__).with_name("log4j2.properties")
DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
# Under cron's default POSIX locale, the JVM cannot open a path that contains Chinese characters.
_UTF8_LOCALE_SCRIPT = '[ "$(locale charmap 2>/dev/null)" = UTF-8 ] || export LC_ALL=C.UTF-8\n'
_CLASS_ARCHIVE_NAME = "newsim-classes.jsa"
_JVM_WARMUP_SCRIPT = Path(__file__).with_name("jvm_warmup.py")
_JAVA_OPTIONS_KEY = "spark.driver.extraJavaOptions"


def get_spark_home() -> Path:
    return Path(_find_spark_home())


def _build_driver_settings(archive_option: str | None) -> dict[str, str]:
    # With 4 cores or fewer, the C2 JIT compiler takes more CPU time from inference than it saves, so use only C1.
    jit_options = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m " * ((os.cpu_count() or 1) <= 4)
    settings = {"spark.driver.memory": "3g", _JAVA_OPTIONS_KEY: f"{jit_options}-XX:+UseParallelGC"}
    if archive_option:
        # The JVM ignores an archive built for another JVM or other jars; -Xlog keeps that warning out of stdout.
        settings[_JAVA_OPTIONS_KEY] += f' "{archive_option}" -Xlog:cds*=off'
        # Class data sharing requires a class path that starts with jars, and Spark's starts with a directory.
        settings["spark.driver.extraClassPath"] = str(get_spark_home() / "jars/*")
    return settings


def get_local_driver_settings() -> dict[str, str]:
    """Return driver settings for local mode, where the executor shares the JVM and Spark's 1 GB heap is too small."""
    archive = get_spark_home() / _CLASS_ARCHIVE_NAME
    return _build_driver_settings(f"-XX:SharedArchiveFile={archive}" if archive.exists() else None)


def _create_class_archive(spark_home: Path) -> None:
    """Write a class data sharing (CDS) archive to `spark_home`, unless the JVM cannot (before Java 13).

    Without the archive, class loading takes over a third of a short run.
    """
    logger.info("creating a JVM class archive for Spark; this takes about a minute")
    temporary_path = spark_home / f"{_CLASS_ARCHIVE_NAME}.partial"
    settings = _build_driver_settings(f"-XX:ArchiveClassesAtExit={temporary_path}")
    settings["spark.pyspark.python"] = sys.executable
    command = [str(spark_home / "bin/spark-submit"), "--master", "local[2]", "--deploy-mode", "client"]
    command += [argument for key, value in settings.items() for argument in ("--conf", f"{key}={value}")]
    warmup_process = subprocess.run([*command, _JVM_WARMUP_SCRIPT], capture_output=True, check=False)
    if warmup_process.returncode == 0 and temporary_path.exists():
        temporary_path.replace(spark_home / _CLASS_ARCHIVE_NAME)
    else:
        temporary_path.unlink(missing_ok=True)
        logger.info("the JVM did not create a class archive, so each run will start several seconds more slowly")


def fetch_missing_delta_jars() -> list[Path]:
    if any((get_spark_home() / "jars").glob("delta-spark_*.jar")):
        return []
    return [fetch_jar(coordinate) for coordinate in get_delta_coordinates()]


def _serialize_defaults(settings: dict[str, str]) -> bytes:
    """Add Delta's settings, with which spark-sql reads the tables that `newsim register` declares."""
    return "".join(f"{key} {value}\n" for key, value in (settings | DELTA_SETTINGS).items()).encode()


def _write_default_settings(conf_directory: Path) -> None:
    """Write default Spark settings to `conf_directory`, never overwriting a file that the user wrote or edited."""
    defaults_path = conf_directory / "spark-defaults.conf"
    unedited_content = _serialize_defaults(_build_driver_settings(None))
    if not conf_directory.exists():
        conf_directory.mkdir()
        shutil.copy(LOGGING_SETTINGS, conf_directory)
        (conf_directory / "spark-env.sh").write_text(_UTF8_LOCALE_SCRIPT)
    elif not defaults_path.exists() or defaults_path.read_bytes() != unedited_content:
        return
    defaults_path.write_bytes(_serialize_defaults(get_local_driver_settings()))


def configure_spark_installation(extra_coordinates: Sequence[str]) -> Path:
    """Install the Delta jars and `extra_coordinates`, a class archive and default settings; return Spark's home."""
    check_java()
    spark_home = get_spark_home()
    jars = [*fetch_missing_delta_jars(), *map(fetch_jar, extra_coordinates)]
    try:
        for jar in jars:
            shutil.copy(jar, spark_home / "jars")
        _create_class_archive(spark_home)
        _write_default_settings(spark_home / "conf")
    except OSError as error:
        raise InputError(
            f"cannot write to {spark_home} ({error.strerror}); pass --jars to spark-submit instead"
        ) from error
    return spark_home
