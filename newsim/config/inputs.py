"""The [input] section."""

import codecs
from typing import Annotated, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from newsim.config.section import Fraction, Section
from newsim.schema.columns import LABELS, RecordType

Format = Literal["delta", "parquet", "orc", "json", "csv", "xlsx"]


def _validate_encoding(name: str) -> str:
    try:
        codec = codecs.lookup(name).name
    except LookupError:
        raise ValueError("not an encoding; try utf-8, gb18030, big5 or utf-16") from None
    # GB18030 contains the two older standards, and files labelled with them often use its other characters.
    return {"gbk": "gb18030", "gb2312": "gb18030", "utf-8-sig": "utf-8"}.get(codec, codec)


def _validate_timezone(name: str) -> str:
    if name not in available_timezones():
        raise ValueError("not a time zone; try Asia/Shanghai or UTC")
    return name


Encoding = Annotated[str, AfterValidator(_validate_encoding)]
StringList = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class SourceSettings(Section):
    format: Format | None = None
    encoding: Encoding | None = None
    columns: dict[str, str] = {}
    keep: dict[Annotated[str, Field(pattern=r"^\w+$")], Literal["string", "bigint", "double", "boolean"]] = {}
    header: list[str] | None = None
    quote: str | None = Field(default=None, max_length=1)
    escape: Literal["backslash", "none"] | None = None
    line_breaks: Literal["quoted", "unquoted"] | None = None
    records: StringList | None = None
    time_format: str | None = None
    id_scope: Literal["global", "article"] | None = None
    sheet: str | None = None
    table: str | None = None
    user: str | None = None
    password_env: str | None = None
    partition_column: str | None = None
    lookback_hours: float = Field(default=24, ge=0, le=100_000)


class InputSettings(Section):
    encoding: Encoding = "utf-8"
    timezone: Annotated[str, AfterValidator(_validate_timezone)] = "Asia/Shanghai"
    max_reject_share: Fraction = 0.1
    tolerated_rejects: int = Field(default=10, ge=0)
    snapshot: bool = False
    max_delete_share: Fraction = 0.1
    tolerated_deletions: int = Field(default=100, ge=0)
    articles: SourceSettings = SourceSettings()
    comments: SourceSettings = SourceSettings()
    labels: SourceSettings = SourceSettings()

    def get_source_settings(self, record: RecordType) -> SourceSettings:
        source: SourceSettings = getattr(self, record.input_name)
        # Labels refer to comments, so both must scope their ids alike.
        id_scope = source.id_scope or (self.comments.id_scope if record is LABELS else None)
        return source.model_copy(update={"encoding": source.encoding or self.encoding, "id_scope": id_scope})
