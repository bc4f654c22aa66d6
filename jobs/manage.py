"""Runs any newsim command on a cluster. See --help."""

import sys
from pathlib import Path

from newsim.cli import main

sys.exit(main(sys.argv[1:], Path(__file__).resolve().parents[1] / "conf/newsim.toml"))
