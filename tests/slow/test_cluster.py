"""A standalone cluster: a master and two workers, each a process with its own work directory and a made-up GPU."""

import json
from contextlib import ExitStack

import pandas as pd
import pyspark
import pytest

from newsim.spark.runtime.installation import get_spark_home
from tests.slow.processes import (
    build_submit_command,
    find_free_port,
    find_scoring_executor,
    is_listening,
    run_to_completion,
    start_process_group,
    wait_until,
)
from tests.tiny_models import EXAMPLES, ROOT, read_jsonl

pytestmark = pytest.mark.slow

ADDRESSES = ("3", "5")
PROBE_AND_SCORE = """
import sys
from pathlib import Path
from newsim.artifact.directory import load_artifact
from newsim.config.scoring import ScoringSettings
from newsim.spark.commands.doctor import probe_tasks
from newsim.spark.inference.pairs import score_pairs
from newsim.spark.runtime.session import start_spark

spark = start_spark("UTC")
assert not any(task["device_error"] for task in probe_tasks(spark, "auto"))
pair = spark.sql("SELECT '1' AS article_id, '地铁开通' AS title, '今日开通' AS body, '坐地铁方便' AS text")
assert score_pairs(pair, pair, load_artifact(Path(sys.argv[1])), ScoringSettings(), 1).first().score > 0
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("cluster"), find_free_port()
    url, launcher = f"spark://127.0.0.1:{port}", get_spark_home() / "bin/spark-class"
    with ExitStack() as stack:
        master = [
            launcher,
            "org.apache.spark.deploy.master.Master",
            "--host",
            "127.0.0.1",
            "--port",
            port,
            "--webui-port",
            0,
        ]
        stack.enter_context(start_process_group(master, directory / "master.log"))
        wait_until(lambda: is_listening(port), poll_seconds=0.2)
        workers = []
        for address in ADDRESSES:
            script = directory / f"discover-{address}.sh"
            script.write_text(f"#!/bin/sh\necho '{json.dumps({'name': 'gpu', 'addresses': [address]})}'\n")
            script.chmod(0o755)
            worker = [
                launcher,
                "org.apache.spark.deploy.worker.Worker",
                url,
                "--cores",
                3,
                "--memory",
                "4g",
                "--webui-port",
                0,
            ]
            options = f"-Dspark.worker.resource.gpu.amount=1 -Dspark.worker.resource.gpu.discoveryScript={script}"
            command = [*worker, "--work-dir", directory / f"work-{address}"]
            workers.append(
                stack.enter_context(
                    start_process_group(command, directory / f"worker-{address}.log", SPARK_WORKER_OPTS=options)
                )
            )
        settings = [
            "spark.driver.host=127.0.0.1",
            "spark.cores.max=2",
            "spark.scheduler.minRegisteredResourcesRatio=1",
            "spark.scheduler.maxRegisteredResourcesWaitingTime=120s",
            "spark.sql.shuffle.partitions=4",
            "spark.executor.extraJavaOptions=-XX:TieredStopAtLevel=1",
        ]
        yield ["--master", url, *(part for setting in settings for part in ("--conf", setting))], workers


def test_a_cluster_that_loses_an_executor_gives_the_local_table(cluster, harness, sample_harness):
    options, workers = cluster
    inputs = ["--articles", EXAMPLES / "articles.jsonl", "--comments", sample_harness.directory / "input-0.jsonl"]
    arguments = [*inputs, "--model", harness.model, "--output", harness.output]
    with start_process_group(build_submit_command(*arguments, spark=options), harness.directory / "log") as driver:
        wait_until(lambda: find_scoring_executor(workers) or driver.poll() is not None, 600, 0.2).kill()
        assert driver.wait(600) == 0, (harness.directory / "log").read_text()[-3000:]
    harness.assert_equals(sample_harness)
    assert harness.run("score", *arguments) == 0
    assert harness.read_summary()["inferred"] == 0


def run_on_fake_gpus(cluster, directory, conf_name, settings, *arguments, **command_options):
    """Run a job with made-up GPUs, and return the records of fake_gpu_daemon."""
    task_log = directory / "tasks.jsonl"
    settings = [
        *settings,
        "spark.executor.memory=1g",
        "spark.python.daemon.module=tests.slow.fake_gpu_daemon",
        f"spark.executorEnv.PYTHONPATH={ROOT}",
        f"spark.executorEnv.TASK_LOG={task_log}",
    ]
    options = [*cluster[0], "--properties-file", ROOT / "conf" / conf_name]
    options += [part for setting in settings for part in ("--conf", setting)]
    run_to_completion(build_submit_command(*arguments, spark=options, **command_options), directory / "log")
    records = pd.DataFrame(read_jsonl(task_log))
    devices = records[records.stage == "device"]
    assert devices.device.tolist() == [f"cuda:{address}" for address in devices.gpu]
    assert all(f"work-{row.gpu}" in row.directory for row in devices.itertuples())
    return records


def test_tasks_that_share_a_gpu_run_text_and_network_in_one_stage(cluster, tmp_path):
    (tmp_path / "script.py").write_text(PROBE_AND_SCORE)
    settings = ["spark.executor.cores=2", "spark.task.resource.gpu.amount=0.5"]
    model = ROOT / "tests/stored/format-3/model"
    records = run_on_fake_gpus(
        cluster, tmp_path, "spark-gpu-cluster.conf", settings, model, script=tmp_path / "script.py"
    )
    probes = records[records.stage_id == 0]
    assert (len(probes), probes.gpu.nunique()) == (2, 1)
    scoring = records[records.stage.isin(["text", "network"])]
    assert (scoring.stage.nunique(), scoring.stage_id.nunique()) == (2, 1)
    assert scoring.gpu.isin(ADDRESSES).all()


@pytest.mark.skipif(pyspark.__version__.startswith("3."), reason="a DataFrame stage takes a profile from Spark 4.0")
def test_a_mixed_cluster_uses_a_gpu_only_for_training_and_the_network(cluster, harness, encoder_directory):
    settings = ["spark.executor.cores=1", "spark.dynamicAllocation.maxExecutors=1", "spark.cores.max=3"]
    settings += ["spark.executor.instances=1", "spark.scheduler.minRegisteredResourcesRatio=0"]
    arguments = ["--comments", EXAMPLES / "comments.jsonl", f"--set=training.encoder={encoder_directory}"]
    arguments += ["--articles", EXAMPLES / "articles.jsonl", "--output", harness.output, "--set=scoring.device=cuda"]
    records = run_on_fake_gpus(cluster, harness.directory, "spark-mixed-cluster.conf", settings, *arguments)
    assert records[records.stage.isin(["training", "network"])].gpu.isin(ADDRESSES).all()
    scoring = records[records.stage_id > records[records.stage == "training"].stage_id.max()]
    assert set(scoring.stage) >= {"text", "network"}
    assert scoring[scoring.stage == "text"].gpu.isna().all()
    assert harness.read_summary()["inferred"] > 200
