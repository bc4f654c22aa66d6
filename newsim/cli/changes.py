"""newsim changes."""

import sys
from argparse import Namespace

from newsim.analysis.change_feed import COLUMNS, read_changes
from newsim.analysis.formats import FORMATS
from newsim.config.settings import Settings

_HEADER_LINE_COUNTS = {"table": 2, "csv": 1}


def print_changes(settings: Settings, options: Namespace) -> None:
    """Print page by page, since the feed from its start has a row for every comment."""
    pages = read_changes(settings.apply_sample_defaults().output, settings.input.timezone, options.after)
    format_rows, is_json = FORMATS[options.format], options.format == "json"
    sys.stdout.flush()
    text = format_rows(COLUMNS, next(pages, []))
    for page in pages:
        sys.stdout.buffer.write((text.removesuffix("]\n") + ", " if is_json else text).encode())
        text = format_rows(COLUMNS, page)
        text = text.removeprefix("[") if is_json else text.split("\n", _HEADER_LINE_COUNTS[options.format])[-1]
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
