"""newsim inspect: how each input will be read, shown on a sample and without writing anything."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from newsim.analysis.formats import format_table, replace_control_characters
from newsim.cli.spark_session import open_spark_session
from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.spark.sources.inspection import InputReport, inspect_sources

_MAX_CELL_CHARACTERS = 30


def _print_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print("".join(f"  {line}\n" for line in format_table(columns, rows).splitlines()))


def _shorten_cell(value: str | None) -> str | None:
    return value if value is None or len(value) <= _MAX_CELL_CHARACTERS else f"{value[:_MAX_CELL_CHARACTERS]}..."


def _print_report(report: InputReport) -> None:
    print(f"== {report.input_name} ==\n")
    for layout in report.layouts:
        print(replace_control_characters(f"{layout.source_name}: {layout.format_description}"))
        _print_table(["column", "read from"], [(name, ", ".join(keys)) for name, keys in layout.column_mapping.items()])
        used_names = {key for keys in layout.column_mapping.values() for key in keys}
        if unused_names := [name for name in layout.source_columns if name not in used_names and name.strip()]:
            print(replace_control_characters(f"  not read: {', '.join(unused_names[:40])}"), end="\n\n")
    if report.examples:
        print("first rows:")
        _print_table(list(report.examples[0]), [list(map(_shorten_cell, row.values())) for row in report.examples])
    if report.rejects:
        print("rejected rows:")
        _print_table(["reason", "rows", "first at"], report.rejects)
    for finding in report.findings:
        print(finding)
    if report.refusal:
        print(replace_control_characters(f"refused: {report.refusal}"))
    print()


def inspect_inputs(settings: Settings, options: Namespace) -> None:
    """Print a report per input. Like the job, exit with status 2 if one is refused."""
    with open_spark_session(settings) as spark:
        reports = inspect_sources(spark, settings.apply_sample_defaults())
    for report in reports:
        _print_report(report)
    if refusal := next((report.refusal for report in reports if report.refusal), None):
        raise InputError(refusal)
