import shutil

import pytest

from tests.analysis.outputs import create_output
from tests.harness import CliHarness


@pytest.fixture(scope="session")
def generated_output(tmp_path_factory):
    return create_output(tmp_path_factory.mktemp("generated") / "output", 400)


@pytest.fixture
def local_harness(generated_output, tmp_path):
    """A harness on 400 generated comments, for commands that need no JVM."""
    harness = CliHarness(tmp_path, None)
    shutil.copytree(generated_output, harness.output)
    return harness
