import json

import pytest
from pyarrow import fs

from newsim.spark.runtime.installation import get_spark_home
from newsim.spark.runtime.jars import fetch_jar
from tests.harness import ARTICLES, assert_same_comments, make_comment, read_table_rows
from tests.slow.processes import (
    TOOLS,
    build_submit_command,
    run_to_completion,
)
from tests.slow.s3_server import start_s3_server
from tests.tiny_models import EXAMPLES, ROOT, write_jsonl

pytestmark = pytest.mark.slow

# The AWS SDK version that each Hadoop release was built against.
AWS_SDK_BY_HADOOP_VERSION = {"3.5.0": "software.amazon.awssdk:bundle:2.35.4"}


@pytest.fixture
def object_store(tmp_path):
    """A server with the bucket `news`: its pyarrow file system, spark-submit's options, and the environment."""
    hadoop_version = next((get_spark_home() / "jars").glob("hadoop-client-api-*.jar")).stem.rpartition("-")[2]
    coordinates = [
        f"org.apache.hadoop:hadoop-aws:{hadoop_version}",
        AWS_SDK_BY_HADOOP_VERSION[hadoop_version],
        "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1",
    ]
    jars = ":".join(str(fetch_jar(coordinate)) for coordinate in coordinates)
    with start_s3_server(tmp_path) as (s3, aws_environment):
        s3a_settings = {
            "endpoint": aws_environment["AWS_ENDPOINT_URL"],
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
            "access.key": "test",
            "secret.key": "test",
        }
        s3a_settings["aws.credentials.provider"] = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
        spark_options = [
            "--driver-class-path",
            jars,
            *(part for key, value in s3a_settings.items() for part in ("--conf", f"spark.hadoop.fs.s3a.{key}={value}")),
        ]
        yield s3, spark_options, aws_environment


def test_input_model_and_output_on_s3(object_store, sample_harness, artifact, tmp_path):
    s3, spark_options, aws_environment = object_store
    files = {
        "articles.jsonl": EXAMPLES / "articles.jsonl",
        "comments/day=1/part.jsonl": sample_harness.directory / "input-0.jsonl",
    }
    for name, file in (files | {f"model/{file.name}": file for file in artifact.directory.iterdir()}).items():
        fs.copy_files(str(file), f"news/{name}", destination_filesystem=s3)

    path_arguments = [
        "--articles",
        "s3a://news/articles.jsonl",
        "--comments",
        "s3a://news/comments",
        "--model",
        "s3a://news/model",
    ]
    run_to_completion(
        build_submit_command(*path_arguments, "--output", "s3a://news/out", spark=spark_options),
        tmp_path / "log",
        **aws_environment,
    )

    assert_same_comments(read_table_rows("s3://news/out", storage_options=aws_environment), sample_harness.read_rows())
    sql_command = [
        TOOLS / "newsim",
        "sql",
        "--output",
        "s3a://news/out",
        "--format",
        "json",
        "SELECT waiting FROM freshness",
    ]
    assert json.loads(run_to_completion(sql_command, tmp_path / "sql", **aws_environment)) == [{"waiting": 1}]
    assert artifact.model_id in run_to_completion(
        [TOOLS / "newsim", "explain", "c001", "--output", "s3a://news/out"], tmp_path / "explain", **aws_environment
    )


def test_output_on_cosn_a_scheme_that_delta_does_not_know(object_store, tmp_path):
    """S3A serves as the file system of cosn://, and so has no FileContext implementation under that scheme."""
    _, spark_options, aws_environment = object_store
    spark_options += ["--conf", "spark.hadoop.fs.cosn.impl=org.apache.hadoop.fs.s3a.S3AFileSystem"]
    arguments = ["--articles", write_jsonl(tmp_path / "articles.jsonl", ARTICLES), "--output", "cosn://news/out"]
    arguments += ["--comments", write_jsonl(tmp_path / "comments.jsonl", [make_comment("1")])]
    arguments += ["--model", ROOT / "tests/stored/format-4/model"]
    run_to_completion(build_submit_command(*arguments, spark=spark_options), tmp_path / "log", **aws_environment)
    for command, expected_text in [(["status", "--max-age", "1h"], "succeeded"), (["explain", "1"], "三号线")]:
        command = [TOOLS / "newsim", *command, "--output", "cosn://news/out"]
        assert expected_text in run_to_completion(command, tmp_path / "log", **aws_environment)
