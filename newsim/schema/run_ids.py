"""Run ids, which sort by their start time."""

import secrets
from datetime import datetime, timezone

RUN_ID_PATTERN = r"\d{8}T\d{6}Z-[0-9a-f]{6}"


def create_run_id() -> str:
    return f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
