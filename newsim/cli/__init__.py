"""The `newsim` command, which the job scripts call too."""

import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from newsim.cli.logging_setup import log_to_stderr
from newsim.cli.parser import SETTING_PREFIX, build_parser
from newsim.errors import InputError, NewsimError, describe_failure

logger = logging.getLogger(__name__)


def _run_command(arguments: Sequence[str], default_config: Path) -> int:
    options = build_parser().parse_args(arguments)
    # Imported only now, so that --help is quick.
    from newsim.config.loading import load_settings

    flags = {
        name.removeprefix(SETTING_PREFIX): value
        for name, value in vars(options).items()
        if name.startswith(SETTING_PREFIX) and value is not None
    }
    file = options.config or (default_config if default_config.is_file() else None)
    module, _, function = options.handler.partition(":")
    handler = getattr(importlib.import_module(f"newsim.cli.{module}"), function)
    return int(handler(load_settings(file, options.set, flags), options) or 0)


@log_to_stderr()
def main(arguments: Sequence[str] | None = None, default_config: Path = Path("conf/newsim.toml")) -> int:
    """Run the command in `arguments` and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # regardless of the scheduler's locale
    try:
        return _run_command(sys.argv[1:] if arguments is None else arguments, default_config)
    except NewsimError as error:
        logger.error(f"error: {describe_failure(error)}")
        return error.exit_status
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (PermissionError, FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        logger.error(f"error: cannot use {error.filename}: {error.strerror}; check the path")
        return InputError.exit_status
    except (Exception, KeyboardInterrupt) as error:
        # A traceback may quote a row, so it is printed only on request.
        logger.error(f"error: {describe_failure(error)}", exc_info=bool(os.environ.get("NEWSIM_TRACEBACK")))
        return NewsimError.exit_status
