"""Scores new and changed comments. See --help."""

import sys
from pathlib import Path

from newsim.cli import main

sys.exit(main(["score", *sys.argv[1:]], Path(__file__).resolve().parents[1] / "conf/newsim.toml"))
