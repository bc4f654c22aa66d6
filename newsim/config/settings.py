"""The top-level settings, with the sections that have no file of their own."""

import re
from typing import Any

from pydantic import Field, field_validator, model_validator

from newsim.config.inputs import InputSettings
from newsim.config.scoring import ScoringSettings
from newsim.config.section import Fraction, Section

DEFAULT_OUTPUT = "out/tables"


class AlarmSettings(Section):
    empty_input: bool = True
    max_input_age_hours: float | None = Field(default=None, gt=0)
    max_reject_share: Fraction = 0.02
    max_drift: Fraction = 0.1
    min_comments: int = Field(default=1000, ge=1)


class ChangeFeedSettings(Section):
    retention_days: float = Field(default=90, ge=0, allow_inf_nan=False)


class PublishSettings(Section):
    url: str | None = None
    password_env: str | None = None
    table: str = Field(default="newsim_flags", pattern=r"^([A-Za-z0-9_]{1,63}\.)?[A-Za-z0-9_]{1,48}$")

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        if re.search(r"//[^@]*:[^@]*@|[?&][^=&]*pass[^=&]*=", url, re.IGNORECASE):
            raise ValueError("it must not hold a password; name the password's variable in publish.password_env")
        if not re.fullmatch(r"(mysql|postgresql)://[^@/?]+@[^@/?]+/[^@/?]+(\?.*)?", url):
            raise ValueError("write it as mysql://user@host:port/database or postgresql://user@host:port/database")
        return url

    @model_validator(mode="after")
    def _require_url(self) -> "PublishSettings":
        if self.model_fields_set and not self.url:
            raise ValueError("publish.url is missing; give it, or remove the section")
        return self


class SampleSettings(Section):
    articles: str
    comments: str
    output: str


class Settings(Section):
    articles: str | list[str] | None = None
    comments: str | list[str] | None = None
    labels: str | list[str] | None = None
    output: str = DEFAULT_OUTPUT
    model: str | None = None
    summary: str | None = None
    since: str | None = None
    until: str | None = None
    reread: bool = False
    recipe: str = "default"
    dictionary: str | None = None
    stop_words: str | None = None
    from_model: str | None = None
    input: InputSettings = InputSettings()
    scoring: ScoringSettings = ScoringSettings()
    alarms: AlarmSettings = AlarmSettings()
    changes: ChangeFeedSettings = ChangeFeedSettings()
    publish: PublishSettings = PublishSettings()
    training: dict[str, Any] = {}  # checked against the recipe's fields
    sample: SampleSettings | None = None

    def get_locations(self, input_name: str) -> list[str]:
        """Return the locations given for `input_name` (articles, comments or labels), in order."""
        locations = getattr(self, input_name) or []
        return [locations] if isinstance(locations, str) else locations

    def apply_sample_defaults(self) -> "Settings":
        """Use the sample only if no input and no output is named, so that it never mixes with a user's data."""
        if self.sample is None or self.articles or self.comments or "output" in self.model_fields_set:
            return self
        return self.model_copy(update=self.sample.model_dump())
