"""What inference needs from a Spark Connect session, which has neither a SparkContext nor a JVM in this process."""

import shutil
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import newsim
from newsim.artifact.directory import ModelArtifact
from newsim.spark.storage.models import DistributedModel

_MAX_TASK_SLOTS = 2**16


def query_task_slots(spark: SparkSession) -> int:
    """Return the server's default parallelism, which is the partition count of a range."""
    return spark.range(_MAX_TASK_SLOTS).select(F.spark_partition_id()).distinct().count()


@cache
def _upload_code(spark: SparkSession) -> None:
    package = Path(newsim.__file__).parent
    with tempfile.TemporaryDirectory() as directory:
        spark.addArtifact(shutil.make_archive(f"{directory}/newsim", "zip", package.parent, package.name), pyfile=True)


@cache
def _upload_model_files(spark: SparkSession, model: DistributedModel) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for name in model.artifact.manifest.files:
            target = Path(directory, model.artifact.get_path(name).name)
            spark.addArtifact(str(shutil.copy(model.artifact.directory / name, target)), file=True)


def upload_model(spark: SparkSession, artifact: ModelArtifact) -> DistributedModel:
    """Send newsim's code and the files of `artifact` to the executors, once for each session."""
    model = DistributedModel(replace(artifact, prefix=f"{artifact.model_id}-"))
    _upload_code(spark)
    _upload_model_files(spark, model)
    return model
