"""The YARN commands of docs/clusters.md, on a real one-node Hadoop with HDFS."""

import shutil
import site
import subprocess
import sys

import pytest
from pyarrow import fs

from newsim.artifact.remote import open_filesystem
from newsim.spark.runtime.installation import LOGGING_SETTINGS, get_local_driver_settings, get_spark_home
from newsim.spark.runtime.jars import fetch_jar, get_delta_coordinates
from tests.harness import CliHarness
from tests.slow.processes import (
    TOOLS,
    build_submit_command,
    find_scoring_executor,
    run_to_completion,
    start_process_group,
    wait_until,
)
from tests.slow.yarn_cluster import start_yarn_cluster
from tests.tiny_models import INPUTS, ROOT

pytestmark = pytest.mark.slow

# One small executor, which fits on the node.
SIZE_SETTINGS = ["instances=1", "cores=1", "memory=1g", "memoryOverhead=3g"]


def pack_environment(directory):
    """Pack an environment that refers to this one's libraries, because a copy of them would take gigabytes."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--copies", directory / "env"], check=True)
    (next(directory.glob("env/lib/*/site-packages")) / "libraries.pth").write_text(site.getsitepackages()[0])
    return shutil.make_archive(directory / "env", "gztar", directory / "env")


def write_cluster_defaults(directory):
    """Write the settings of a cluster whose nodes have Spark, without Delta's jars."""
    (directory / "jars").mkdir()
    for jar in (get_spark_home() / "jars").glob("*.jar"):
        if not jar.name.startswith("delta-"):
            (directory / "jars" / jar.name).symlink_to(jar)
    java_options = f"-XX:TieredStopAtLevel=1 -Djdk.net.hosts.file={directory}/hosts"
    defaults = {
        "spark.yarn.jars": f"local:{directory}/jars/*",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.databricks.delta.snapshotPartitions": 1,
        **{f"spark.{name}.extraJavaOptions": java_options for name in ("executor", "yarn.am")},
        "spark.sql.codegen.wholeStage": "false",
        **get_local_driver_settings(),
    }
    defaults["spark.driver.extraJavaOptions"] += f" {java_options}"
    (directory / "conf/spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in defaults.items()))
    shutil.copy(LOGGING_SETTINGS, directory / "conf")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("yarn")
    with start_yarn_cluster(directory) as (process, hdfs_uri):
        write_cluster_defaults(directory)
        options = ["--master", "yarn", "--load-spark-defaults"]
        options += ["--properties-file", ROOT / "conf/spark-cpu-cluster.conf"]
        options += ["--archives", f"{pack_environment(directory)}#environment"]
        options += ["--jars", ",".join(str(fetch_jar(coordinate)) for coordinate in get_delta_coordinates())]
        options += [part for setting in SIZE_SETTINGS for part in ("--conf", f"spark.executor.{setting}")]
        environment = {
            "HADOOP_CONF_DIR": str(directory / "conf"),
            "SPARK_CONF_DIR": str(directory / "conf"),
            "PYSPARK_DRIVER_PYTHON": sys.executable,
            "PYSPARK_PYTHON": "./environment/bin/python",
        }
        yield process, hdfs_uri, options, environment


def test_a_first_run_trains_and_scores_despite_a_killed_container(cluster, encoder_directory, tmp_path):
    cluster_process, hdfs_uri, options, environment = cluster
    input_uri = (INPUTS / "flat.csv").as_uri()
    arguments = ["--articles", input_uri, "--comments", input_uri]
    arguments += ["--output", "/newsim", f"--set=training.encoder={encoder_directory}"]
    log, command = tmp_path / "log", build_submit_command(*arguments, spark=options)
    with start_process_group(command, log, **environment) as driver:
        executor = wait_until(lambda: find_scoring_executor([cluster_process]) or driver.poll() is not None, 600, 0.3)
        assert driver.poll() is None, log.read_text()[-3000:]
        executor.kill()
        assert driver.wait(900) == 0, log.read_text()[-3000:]
    assert f"output=/newsim means {hdfs_uri}/newsim" in log.read_text()

    harness, hdfs = CliHarness(tmp_path, None), open_filesystem(f"{hdfs_uri}/newsim")
    for entry in hdfs.get_file_info(fs.FileSelector("", recursive=True)):
        if entry.is_file:
            (target := harness.output / entry.path).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(hdfs.open_input_stream(entry.path).read())
    assert len(harness.read_comments()) == 9
    harness.assert_scores_are_current()
    status_command = [TOOLS / "newsim", "status", "--max-age", "1h", "--output", f"{hdfs_uri}/newsim"]
    assert "succeeded" in run_to_completion(status_command, tmp_path / "status")


def test_the_exit_status_reaches_the_scheduler_in_client_mode(cluster, tmp_path):
    _, hdfs_uri, options, environment = cluster
    command = build_submit_command(
        "--articles", "/absent", "--comments", "/absent", "--output", "/refused", spark=options
    )
    with start_process_group(command, tmp_path / "log", **environment) as driver:
        assert driver.wait(300) == 2, (tmp_path / "log").read_text()[-3000:]
    assert f"{hdfs_uri}/absent" in (tmp_path / "log").read_text()

    # In local mode a path without a scheme is on the local disk, so one that is only on HDFS is refused.
    command = [TOOLS / "newsim", "compact", "--output", "/refused"]
    with start_process_group(command, tmp_path / "local", HADOOP_CONF_DIR=environment["HADOOP_CONF_DIR"]) as process:
        assert process.wait(300) == 2
    assert f"write {hdfs_uri}/refused" in (tmp_path / "local").read_text()
