"""Load settings from a TOML file, then --set pairs, then the named flags."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli

from newsim.config.paths import is_local_path
from newsim.config.section import validate_section
from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.schema.columns import ARTICLES, COMMENTS, LABELS

_PATH_KEYS = ("articles", "comments", "labels", "output", "model", "summary", "dictionary", "stop_words", "from_model")


def _resolve_paths(value: Any, base_directory: Path) -> Any:
    if isinstance(value, list):
        return [_resolve_paths(item, base_directory) for item in value]
    is_path = isinstance(value, str) and value and is_local_path(value)
    return os.path.normpath(base_directory / Path(value).expanduser()) if is_path else value


def _is_blank(value: Any) -> bool:
    return value in ("", []) or (isinstance(value, list) and "" in value)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomli.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the settings file {path}: {error.strerror}; check --config") from error
    except UnicodeDecodeError as error:
        raise InputError(f"the settings file {path} is not UTF-8; save it as UTF-8") from error
    except tomli.TOMLDecodeError as error:
        raise InputError(f"the settings file {path} is not valid TOML: {error}; correct that line") from error
    # A scheduler's working directory is arbitrary, so a file's paths are relative to the file.
    for table in (values, values.get("sample")):
        for key in _PATH_KEYS:
            if isinstance(table, dict) and key in table:
                table[key] = _resolve_paths(table[key], path.parent.absolute())
    return values


def _assign_value(values: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise InputError(f"unknown setting {key}: {section} is a value, not a section")
    values[name] = value


def _parse_pair(pair: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in pair.partition("="))
    if not equals or not key:
        raise InputError(f"--set {pair} is not of the form key=value")
    if not text.startswith(("[", "{")):
        return key, text  # validation converts it to the setting's own type
    try:
        return key, tomli.loads(f"value = {text}")["value"]
    except tomli.TOMLDecodeError as error:
        raise InputError(f'--set {key} is not a TOML list or table; write it like ["a", "b"]') from error


def load_settings(file: Path | None, pairs: Sequence[str] = (), flags: Mapping[str, Any] | None = None) -> Settings:
    values = _read_file(file) if file else {}
    for key, value in [*map(_parse_pair, pairs), *(flags or {}).items()]:
        _assign_value(values, key, value)
    # An unset shell variable must not silently select a default.
    if blank_key := next((key for key in _PATH_KEYS if _is_blank(values.get(key))), None):
        raise InputError(f"{blank_key} is empty; give a path, or leave it out")
    settings = validate_section(Settings, values)
    for record in (ARTICLES, COMMENTS, LABELS):
        source = settings.input.get_source_settings(record)
        if unknown := sorted(source.columns.keys() - record.aliases.keys() - source.keep.keys()):
            raise InputError(
                f"unknown setting input.{record.input_name}.columns.{unknown[0]}; "
                f"write our column on the left ({', '.join(record.aliases)}) and yours on the right"
            )
    return settings
