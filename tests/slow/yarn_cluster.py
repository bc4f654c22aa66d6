"""One node of real HDFS and YARN on loopback, from hadoop-client-minicluster."""

import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil

from newsim.spark.runtime.installation import get_spark_home
from newsim.spark.runtime.jars import fetch_jar
from tests.slow.processes import start_process_group, wait_until

# The minicluster needs these at run time, and does not declare them.
TEST_LIBRARIES = [
    "org.junit.jupiter:junit-jupiter-api:5.13.3",
    "org.opentest4j:opentest4j:1.3.0",
    "org.junit.platform:junit-platform-commons:1.13.3",
    *(f"org.bouncycastle:{name}-jdk18on:1.82" for name in ("bcprov", "bcpkix", "bcutil")),
]
SETTINGS = {
    "yarn.nodemanager.resource.memory-mb": 16384,
    "yarn.minicluster.yarn.nodemanager.resource.memory-mb": 16384,
    "yarn.nodemanager.vmem-check-enabled": "false",
    "yarn.nodemanager.disk-health-checker.enable": "false",
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": 100,
    "yarn.scheduler.capacity.maximum-am-resource-percent": 1,
    # A container's home directory is not writable on a real cluster, but root could write the default, /home.
    "yarn.nodemanager.user-home-dir": os.devnull,
}


@contextmanager
def start_yarn_cluster(directory):
    """Yield the cluster's process and HDFS's URI. Hadoop's settings are written to `directory`/conf."""
    spark_jars = get_spark_home() / "jars"
    hadoop_version = next(spark_jars.glob("hadoop-client-api-*.jar")).stem.rpartition("-")[2]
    jars = map(fetch_jar, [f"org.apache.hadoop:hadoop-client-minicluster:{hadoop_version}", *TEST_LIBRARIES])
    (directory / "conf").mkdir()
    # Hadoop resolves the machine's name itself, so the JVM gets a hosts file that maps it to loopback.
    (directory / "hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
    command = ["java", "-XX:TieredStopAtLevel=1", "--add-opens=java.base/java.lang=ALL-UNNAMED"]
    command += [f"-Djdk.net.hosts.file={directory}/hosts", "-cp", os.pathsep.join(map(str, [*jars, spark_jars / "*"]))]
    command += [Path(__file__).with_name("MiniCluster.java"), *(f"{key}={value}" for key, value in SETTINGS.items())]
    java_home = str(Path(shutil.which("java")).resolve().parents[1])
    with start_process_group(command, log := directory / "cluster.log", JAVA_HOME=java_home) as process:
        try:
            wait_until(lambda: "is ready" in log.read_text() or 'in thread "main"' in log.read_text(), poll_seconds=0.2)
            assert "is ready" in log.read_text(), log.read_text()[-3000:]
            settings = ElementTree.parse(directory / "conf/core-site.xml")
            yield psutil.Process(process.pid), settings.findtext("property[name='fs.defaultFS']/value")
        finally:
            for container_process in psutil.Process(process.pid).children(recursive=True):  # in groups of their own
                with suppress(psutil.Error):
                    container_process.kill()
