"""Reads the decisions of `newsim override --file`."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from newsim.errors import InputError
from newsim.schema.overrides import OVERRIDE_BY_VERDICT, Decision

# Excel keeps 15 digits of a number, so a longer one may be another comment's id.
_MAX_EXACT_NUMBER = 10**15


def _decode_text(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:  # Chinese Excel saves CSV as GBK
        return content.decode("gb18030")


def _read_records(path: Path) -> Iterable[Any]:
    content, extension = path.read_bytes(), path.suffix.lower()
    if extension == ".xlsx":
        header, *rows = CalamineWorkbook.from_filelike(io.BytesIO(content)).get_sheet_by_index(0).to_python() or [[]]
        return [dict(zip(header, row, strict=True)) for row in rows]
    text = _decode_text(content)
    if text.lstrip().startswith("["):
        return list(json.loads(text))
    if text.lstrip().startswith("{"):
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    delimiter = "\t" if "\t" in text.partition("\n")[0] else ","
    return list(csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True))


def _parse_record(record: Any, given_verdict: str | None, default_note: str | None) -> dict[str, Decision]:
    cells = {str(name).strip().lower(): value for name, value in record.items()} if isinstance(record, dict) else {}
    if "comment_id" not in cells or not (given_verdict or "verdict" in cells):
        raise InputError("the column comment_id or verdict is missing; add it, or give --verdict")
    if not (verdict := given_verdict or str(cells["verdict"] or "").strip().lower()):
        return {}
    if verdict not in OVERRIDE_BY_VERDICT:
        raise InputError(f"verdict must be one of {', '.join(OVERRIDE_BY_VERDICT)}; correct it, or leave it blank")
    comment_id = cells["comment_id"]
    if isinstance(comment_id, float) and comment_id.is_integer() and abs(comment_id) < _MAX_EXACT_NUMBER:
        comment_id = int(comment_id)
    if not isinstance(comment_id, str | int) or not str(comment_id).strip():
        raise InputError("comment_id is empty or a rounded number; store the ids as text")
    return {
        str(comment_id).strip(): Decision(OVERRIDE_BY_VERDICT[verdict], str(cells.get("note") or "") or default_note)
    }


def read_decisions(path: Path, verdict: str | None = None, note: str | None = None) -> dict[str, Decision]:
    """Return the last decision on each comment_id. `verdict` replaces the file's, and `note` fills in a blank one."""
    try:
        records = _read_records(path)
    except (ValueError, csv.Error, CalamineError) as error:
        raise InputError(f"{path} is not valid CSV, JSON or .xlsx; export it again as UTF-8") from error
    decisions: dict[str, Decision] = {}
    for index, record in enumerate(records, start=1):
        try:
            decisions |= _parse_record(record, verdict, note)
        except InputError as error:
            raise InputError(f"nothing was saved, because of record {index:,} of {path}: {error}") from None
    if not decisions:
        raise InputError(f"{path} holds no verdict; give it the columns comment_id and verdict, with a header")
    return decisions
