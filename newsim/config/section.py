"""The base class of every settings section, and its validation."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from newsim.errors import InputError

SectionT = TypeVar("SectionT", bound=BaseModel)
Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


def _list_setting_names(section: type[BaseModel], prefix: str) -> list[str]:
    names = []
    for name, field in section.model_fields.items():
        default_type = type(field.default)
        names += (
            _list_setting_names(default_type, f"{prefix}{name}.")
            if issubclass(default_type, BaseModel)
            else [prefix + name]
        )
    return names


def validate_section(section: type[SectionT], values: Mapping[str, Any], prefix: str = "") -> SectionT:
    """Build `section` from `values`, or raise InputError naming the first invalid key, with `prefix` prepended."""
    try:
        return section.model_validate(values)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
        key = prefix + ".".join(map(str, error["loc"]))
        if error["type"] != "extra_forbidden":
            raise InputError(f"invalid value for setting {key}: {error['msg'].removeprefix('Value error, ')}") from None
        names = _list_setting_names(section, prefix)
        suffix_matches = [name for name in names if name.endswith(f".{error['loc'][-1]}")]
        suggestions = suffix_matches or difflib.get_close_matches(key, names)
        remedy = f"did you mean {suggestions[0]}?" if suggestions else "conf/newsim.toml lists the valid keys"
        raise InputError(f"unknown setting {key}; {remedy}") from None
