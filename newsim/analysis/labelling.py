"""Selecting the most informative pairs to label, and writing them for Excel and Label Studio."""

import json
import random
import re
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.styles import Alignment, Font
from openpyxl.worksheet.datavalidation import DataValidation

from newsim.analysis.warehouse import Warehouse
from newsim.errors import InputError
from newsim.schema.verdicts import KINDS

WORKBOOK, TASKS, INTERFACE = "labels.xlsx", "label_studio_tasks.json", "label_studio_interface.xml"
_COLUMN_WIDTHS = {"title": 30, "body": 60, "text": 45, "label": 12, "article_id": 14, "comment_id": 14, "origin": 10}
# What XML 1.0 cannot hold. openpyxl's own pattern lacks U+FFFE and U+FFFF.
_ILLEGAL_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# Each order takes one comment from every article before it takes a second from any.
_SORT_ORDERS = {
    "random": "random_key",
    "uncertain": (
        "row_number() OVER (PARTITION BY article_id ORDER BY distance, random_key) + 20 * distance, random_key"
    ),
    "varied": (
        "row_number() OVER (PARTITION BY floor(score * 10) ORDER BY random_key) + row_number() "
        "OVER (PARTITION BY article_id ORDER BY random_key), random_key"
    ),
}


def select_pairs(warehouse: Warehouse, count: int, seed: int) -> list[dict[str, Any]]:
    """Select `count` pairs: a quarter at random, half near the threshold, and a quarter across all scores."""
    threshold = (warehouse.get_thresholds() or (0.5,))[0]
    cumulative_counts = {"random": count // 4, "uncertain": count - count // 4, "varied": count}
    selected_pairs: dict[tuple[str, str], dict[str, Any]] = {}
    for origin, order in _SORT_ORDERS.items():
        candidates = warehouse.execute_query(
            f"""
            WITH pool AS (
                SELECT comment_id, article_id, text, score, abs(score - ?) AS distance,
                       hash(comment_id, ?) AS random_key
                FROM comment_relevance WHERE score IS NOT NULL AND (? OR verdict <> 'empty')
                ORDER BY {"distance" if origin == "uncertain" else "random_key"}, random_key LIMIT ?
            )
            SELECT title, left(coalesce(clean_body, ''), 1000) AS body, text, article_id, comment_id
            FROM pool JOIN article_features USING (article_id) ORDER BY {order}
            """,
            [threshold, seed, origin == "random", 20 * count],
        )
        for pair in candidates.to_records():
            if len(selected_pairs) < cumulative_counts[origin]:
                selected_pairs.setdefault(
                    (pair["article_id"], pair["text"]), pair | {"title": pair["title"] or "", "origin": origin}
                )
    # Grouped by article, so that it is read once, and without scores, which would bias the labels.
    shuffled = random.Random(seed).sample(list(selected_pairs.values()), len(selected_pairs))
    return sorted(shuffled, key=lambda pair: pair["article_id"])


def _write_workbook(pairs: list[dict[str, Any]], path: Path) -> None:
    workbook = Workbook()
    sheet = workbook.worksheets[0]
    for column, (name, width) in enumerate(_COLUMN_WIDTHS.items(), start=1):
        header = sheet.cell(1, column, name)
        header.font = Font(bold=True)
        sheet.column_dimensions[header.column_letter].width = width
        for row, pair in enumerate(pairs, start=2):
            cell = sheet.cell(row, column, _ILLEGAL_XML_CHARACTERS.sub("", pair.get(name, "")))
            cell.data_type, cell.number_format = "s", "@"  # text, even if it starts with =
            cell.alignment = Alignment(wrap_text=name != "body", vertical="top")
    choices = DataValidation(type="list", formula1=f'"{",".join(KINDS)},1,0"', allow_blank=True)
    choices.add(f"D2:D{len(pairs) + 2}")
    sheet.add_data_validation(choices)
    sheet.freeze_panes = "A2"
    workbook.save(path)


def export_pairs(pairs: list[dict[str, Any]], directory: Path) -> None:
    if (directory / WORKBOOK).exists():
        raise InputError(f"{directory / WORKBOOK} exists and may hold labels; choose another directory with --to")
    directory.mkdir(parents=True, exist_ok=True)
    _write_workbook(pairs, directory / WORKBOOK)
    (directory / TASKS).write_text(
        json.dumps([{"data": pair} for pair in pairs], ensure_ascii=False, indent=1), "utf-8"
    )
    choices = "".join(f'<Choice value="{kind}"/>' for kind in KINDS)
    (directory / INTERFACE).write_text(
        '<View><Header value="$title"/><Text name="article" value="$body"/><Header value="Comment"/>'
        '<Text name="comment" value="$text"/><Choices name="label" '
        f'toName="comment" required="true">{choices}</Choices></View>\n'
    )
