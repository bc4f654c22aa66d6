"""Test the installed package in a new virtual environment whose Spark has no Delta jars."""

import json
import os
import subprocess
import sys

import pytest

from tests.slow.processes import TOOLS, run_to_completion
from tests.tiny_models import EXAMPLES, ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("install_source", ["wheel", "git"])
def test_installed_package_trains_and_scores(install_source, tmp_path, encoder_directory):
    def run_uv(*arguments):
        subprocess.run([TOOLS / "uv", *arguments, "--quiet"], check=True, cwd=tmp_path)

    package = f"newsim @ git+{ROOT.as_uri()}"
    if install_source == "wheel":
        run_uv("build", ROOT, "--out-dir", "dist")
        package = next(tmp_path.glob("dist/*.whl"))
    run_uv("venv", "--python", sys.executable, "env")
    run_uv("pip", "install", "--python", "env/bin/python", package)

    def run_newsim(*arguments, **extra_environment):
        environment = {
            "NEWSIM_JARS": str(tmp_path / "jars"),
            "PYSPARK_PYTHON": "",
            "PATH": os.defpath,
            "PYTHONDONTWRITEBYTECODE": "",
        }
        return run_to_completion(
            [tmp_path / "env/bin/newsim", *arguments], tmp_path / "log", **environment, **extra_environment
        )

    run_newsim("init")
    input_arguments = ["--articles", EXAMPLES / "articles.jsonl", "--comments", EXAMPLES / "comments.jsonl"]
    assert "fetching delta" in run_newsim(
        "train", *input_arguments, "--output", "model", f"--set=training.encoder={encoder_directory}"
    )
    offline_environment = {"NEWSIM_MAVEN_REPOSITORY": (tmp_path / "missing_repository").as_uri(), "HF_HUB_OFFLINE": "1"}
    assert "INFO" not in run_newsim("score", *input_arguments, "--model", "model", **offline_environment)
    assert json.loads(run_newsim("sql", "--format", "json", "SELECT comments FROM freshness")) == [{"comments": 248}]
    run_newsim("report")
    assert (tmp_path / "jobs/score_comments.py").is_file()
