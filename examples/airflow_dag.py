"""Nightly scoring on YARN from Airflow 3, with retries for transient failures only.

docs/clusters.md shows how to create env, env.tar.gz and jars in NEWSIM_HOME.
"""

import os
import subprocess
from datetime import timedelta
from glob import glob

import pendulum
from airflow.exceptions import AirflowFailException
from airflow.sdk import dag, task

NEWSIM_HOME = "/opt/newsim"
NON_RETRYABLE_EXIT_CODES = {2: "the input or the settings are invalid", 3: "the run finished, but an alarm fired"}
# The schedule is in the time zone of the start date.
START_DATE = pendulum.datetime(2026, 1, 1, tz="Asia/Shanghai")


@dag(schedule="30 2 * * *", start_date=START_DATE, catchup=False, max_active_runs=1)
def comment_relevance():
    @task(task_id="score", retries=3, retry_delay=timedelta(minutes=10))
    def score_comments():
        command = [
            *("spark-submit", "--master", "yarn", "--deploy-mode", "client"),
            *("--load-spark-defaults", "--properties-file", f"{NEWSIM_HOME}/conf/spark-cpu-cluster.conf"),
            *("--archives", f"{NEWSIM_HOME}/env.tar.gz#environment"),
            *("--jars", ",".join(glob(f"{NEWSIM_HOME}/jars/*.jar"))),
            *(f"{NEWSIM_HOME}/jobs/score_comments.py", "--config", "/etc/newsim.toml"),
        ]
        interpreters = {
            "PYSPARK_DRIVER_PYTHON": f"{NEWSIM_HOME}/env/bin/python",
            "PYSPARK_PYTHON": "./environment/bin/python",
        }
        result = subprocess.run(command, env=os.environ | interpreters, check=False)
        if result.returncode in NON_RETRYABLE_EXIT_CODES:
            reason = NON_RETRYABLE_EXIT_CODES[result.returncode]
            raise AirflowFailException(f"{reason}; see last_run.json in the output directory")
        result.check_returncode()

    score_comments()


comment_relevance()
