"""The `newsim status` command."""

import logging
import re
import time
from argparse import Namespace
from zoneinfo import ZoneInfo

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from newsim.analysis.formats import format_table
from newsim.analysis.status import OutputStatus, read_output_status
from newsim.config.paths import redact_credentials
from newsim.config.settings import Settings
from newsim.errors import EXIT_ALARM, InputError

logger = logging.getLogger(__name__)

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DISPLAYED_RUN_COUNT = 10
_RUN_COUNTS = ("comments_read", "inferred", "rejected")
_RUN_STATUSES = ("running", "succeeded", "alarm", "failed", "killed")


def _parse_duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text)):
        raise InputError(f"--max-age={text} is not a duration; write a number and s, m, h or d, such as 26h")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def _get_model_roles(status: OutputStatus) -> dict[str, str]:
    roles = {status.state.previous_model_id: "previous", status.state.live_model_id: "live"}
    return {model_id: roles.get(model_id, "stored") for model_id in status.model_ids}


def _format_text(status: OutputStatus, timezone: str) -> str:
    last_success = status.find_last_scoring_run(only_successful=True)
    rows = [
        [
            *(run[name] for name in ("run_id", "command", "status")),
            run["started_at"].astimezone(ZoneInfo(timezone)),
            *(run[name] for name in _RUN_COUNTS),
            run["error"] or "; ".join(run["alarms"] or []),
        ]
        for run in status.runs[:_DISPLAYED_RUN_COUNT]
    ]
    return "\n".join(
        [
            f"live model: {status.state.live_model_id or 'none'}",
            f"last successful scoring run: {last_success['run_id'] if last_success else 'none'}\n",
            format_table(["model_id", "role"], list(_get_model_roles(status).items())),
            format_table(["run_id", "command", "status", "started_at", *_RUN_COUNTS, "message"], rows),
        ]
    )


def _format_metrics(status: OutputStatus, output_directory: str, succeeded_at: float) -> str:
    registry = CollectorRegistry()

    def create_gauge(name: str, description: str, *label_names: str) -> Gauge:
        # The label keeps the series of several outputs apart in one collector.
        return Gauge(name, description, ["output", *label_names], namespace="newsim", registry=registry)

    def set_gauge(name: str, description: str, value: float) -> None:
        create_gauge(name, description).labels(output_directory).set(value)

    set_gauge("last_success_timestamp_seconds", "End of the last successful scoring run, or 0.", succeeded_at)
    models = create_gauge("model_info", "A stored model. Its role is live, previous or stored.", "model_id", "role")
    for model_id, role in _get_model_roles(status).items():
        models.labels(output_directory, model_id, role).set(1)
    if run := status.find_last_scoring_run():
        set_gauge("last_run_start_timestamp_seconds", "Start of the last scoring run.", run["started_at"].timestamp())
        statuses = create_gauge("last_run_status", "1 for the status of the last scoring run.", "status")
        for name in _RUN_STATUSES:
            statuses.labels(output_directory, name).set(name == run["status"])
        for name in _RUN_COUNTS:
            set_gauge(f"last_run_{name}", f"scoring_runs.{name} of the last scoring run.", run[name] or 0)
        if run["finished_at"]:
            duration = run["finished_at"] - run["started_at"]
            set_gauge("last_run_duration_seconds", "Duration of the last scoring run.", duration.total_seconds())
    return generate_latest(registry).decode()


def print_status(settings: Settings, options: Namespace) -> int:
    max_age_seconds = None if options.max_age is None else _parse_duration(options.max_age)
    output_directory = settings.apply_sample_defaults().output
    status = read_output_status(output_directory)
    if not (status.runs or status.model_ids) and max_age_seconds is None and options.format == "text":
        raise InputError(f"{output_directory} holds no runs; check --output, or run the scoring job first")
    last_success = status.find_last_scoring_run(only_successful=True)
    succeeded_at = last_success["finished_at"].timestamp() if last_success else 0
    if options.format == "prometheus":
        print(_format_metrics(status, redact_credentials(output_directory), succeeded_at), end="")
    else:
        print(_format_text(status, settings.input.timezone), end="")
    age_seconds = time.time() - succeeded_at
    if max_age_seconds is None or (last_success and age_seconds <= max_age_seconds):
        return 0
    if last_success:
        logger.warning(
            f"alarm: the last successful scoring run ended {age_seconds / 3600:,.1f} h ago, "
            f"which exceeds --max-age={options.max_age}"
        )
    else:
        logger.warning(f"alarm: no scoring run into {output_directory} has succeeded")
    return EXIT_ALARM
