"""Handlers of `newsim init` and `newsim setup`."""

import logging
from argparse import Namespace
from importlib import resources

from newsim.config.settings import Settings

logger = logging.getLogger(__name__)

_JOB_SCRIPT_TEMPLATE = '''"""{purpose} See --help."""

import sys
from pathlib import Path

from newsim.cli import main

sys.exit(main({arguments}, Path(__file__).resolve().parents[1] / "conf/newsim.toml"))
'''


def render_project_files() -> dict[str, str]:
    """Return the content of each file that `newsim init` writes, keyed by relative path."""
    return {
        "conf/newsim.toml": resources.files(__package__).joinpath("settings_template.toml").read_text("utf-8"),
        "jobs/score_comments.py": _JOB_SCRIPT_TEMPLATE.format(
            purpose="Scores new and changed comments.", arguments='["score", *sys.argv[1:]]'
        ),
        "jobs/train_model.py": _JOB_SCRIPT_TEMPLATE.format(
            purpose="Trains a model.", arguments='["train", *sys.argv[1:]]'
        ),
        "jobs/manage.py": _JOB_SCRIPT_TEMPLATE.format(
            purpose="Runs any newsim command on a cluster.", arguments="sys.argv[1:]"
        ),
    }


def init(_: Settings, options: Namespace) -> None:
    for relative_path, content in render_project_files().items():
        path = options.directory / relative_path
        if path.exists():
            logger.info(f"skipped {path}, which already exists")
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, "utf-8")
        logger.info(f"wrote {path}")


def setup(_: Settings, options: Namespace) -> None:
    from newsim.spark.runtime.installation import configure_spark_installation

    logger.info(f"Spark in {configure_spark_installation(options.jar)} is ready")
