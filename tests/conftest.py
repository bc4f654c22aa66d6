import os
import shutil
import statistics

import pytest
import torch
from hypothesis import settings

from newsim.artifact.directory import CARD, write_manifest
from newsim.spark.runtime.session import start_spark
from newsim.training.model_card import render_model_card
from tests.harness import INJECTION_TEXT, CliHarness, make_comment
from tests.tiny_models import EXAMPLES, read_jsonl, train_tiny_model, write_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")
torch.set_num_threads(1)  # Threading overhead exceeds the gain on tiny networks.


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    directory = tmp_path_factory.mktemp("spark")
    # The JVM time zone differs from the site's, to expose any use of it. The C1 compiler suits short queries.
    java_options = (
        "-Duser.timezone=America/Denver -XX:TieredStopAtLevel=1 "
        f"-XX:ReservedCodeCacheSize=512m -XX:+UseSerialGC -Dderby.system.home={directory}"
    )
    submit_options = (
        f"--master local[2] --driver-memory 3g --driver-java-options '{java_options}' "
        f"--conf spark.sql.warehouse.dir={directory}"
    )
    os.environ["PYSPARK_SUBMIT_ARGS"] = (
        f"{submit_options} --conf spark.sql.shuffle.partitions=2 "
        "--conf spark.sql.codegen.wholeStage=false pyspark-shell"
    )
    session = start_spark("Asia/Shanghai")
    del os.environ["PYSPARK_SUBMIT_ARGS"]
    return session


@pytest.fixture(scope="session")
def encoder_directory(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def deep_encoder_directory(tmp_path_factory):
    """An encoder with enough layers for a student with word embeddings and early exits."""
    return write_encoder(tmp_path_factory.mktemp("deep-encoder"), layers=4)


@pytest.fixture(scope="session")
def artifact(tmp_path_factory, encoder_directory):
    """A tiny model whose threshold flags about half of the sample, so that both verdicts are frequent."""
    trained_artifact = train_tiny_model(
        tmp_path_factory.mktemp("model"), encoder_directory, epochs=6, archive_pairs=0, reminder_pairs=0
    )
    calibration = trained_artifact.manifest.calibration
    median_calibration = calibration.model_copy(
        update={"threshold": round(statistics.median(calibration.relevant_scores), 3)}
    )
    recalibrated_artifact = write_manifest(
        trained_artifact.directory, trained_artifact.manifest.model_copy(update={"calibration": median_calibration})
    )
    (recalibrated_artifact.directory / CARD).write_text(render_model_card(recalibrated_artifact), "utf-8")
    return recalibrated_artifact


@pytest.fixture(scope="session")
def paper_artifact(tmp_path_factory, encoder_directory):
    return train_tiny_model(tmp_path_factory.mktemp("paper"), encoder_directory, "paper")


@pytest.fixture
def harness(spark, tmp_path, artifact):
    return CliHarness(tmp_path, artifact.directory)


@pytest.fixture(scope="session")
def sample_harness(spark, tmp_path_factory, artifact):
    """A read-only harness with the scored sample, a comment without an article, an injection string and a reject."""
    scored_harness = CliHarness(tmp_path_factory.mktemp("sample"), artifact.directory)
    extra_comments = [
        make_comment("waits", article_id="late", created_at="2026-03-20 23:30"),
        make_comment("007", INJECTION_TEXT, "a03"),
        make_comment(None),
    ]
    scored_harness.score(EXAMPLES / "articles.jsonl", [*read_jsonl(EXAMPLES / "comments.jsonl"), *extra_comments])
    return scored_harness


@pytest.fixture
def sample_copy(sample_harness, harness):
    shutil.copytree(sample_harness.output, harness.output)
    return harness
