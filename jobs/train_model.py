"""Trains a model. See --help."""

import sys
from pathlib import Path

from newsim.cli import main

sys.exit(main(["train", *sys.argv[1:]], Path(__file__).resolve().parents[1] / "conf/newsim.toml"))
