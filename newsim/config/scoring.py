"""The [scoring] section."""

from typing import Literal

from pydantic import Field

from newsim.config.section import Section


class ScoringSettings(Section):
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    engine: Literal["auto", "reference"] = "auto"
    threshold: float | None = Field(default=None, gt=0, lt=1)
    false_positive_rate: float = Field(default=0.01, gt=0, lt=1)
    off_topic_share: float = Field(default=0.04, gt=0, lt=1)
    hide_precision: float = Field(default=0.9, gt=0, le=1)
    separate_text_stage: bool | None = None
    chunk_size: int | None = Field(default=None, ge=1)
    rescore: bool = False
    rescore_limit: int = Field(default=50_000, ge=0)
    lock_wait_seconds: float = Field(default=60, ge=0)
