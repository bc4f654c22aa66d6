"""The checks that refuse a whole input, because reading it would lose or garble rows."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, Row, Window
from pyspark.sql import functions as F

from newsim.config.inputs import InputSettings
from newsim.errors import InputError
from newsim.schema import reject_reasons
from newsim.spark.sources.frames import FILE, HINT, ROW, SourceSpec
from newsim.spark.sources.listing import build_encoding_error, decode_file_name
from newsim.spark.sources.validation import REASON, TIME_SHAPES

if TYPE_CHECKING:
    from newsim.spark.sources.ingestion import ValidatedInput

# Values of HINT: the row has too few cells; all its backslashes begin escape sequences; one of them does not.
SHORT_ROW, ESCAPE_SEQUENCE, LITERAL_BACKSLASH = "short_row", "escape_sequence", "literal_backslash"

# Fewer rows than these say too little about their column: a comment may well be "666".
_MIN_NUMBER_COUNT, _MIN_UNREADABLE_TIME_COUNT = 4, 3
_MAX_NUMBER_FRACTION = 0.9
_FATAL_MESSAGES = {
    reject_reasons.SECOND_HEADER: "a second header with other columns is at {position}; save each part as its own file",
    reject_reasons.UNCLOSED_QUOTE: (
        "a quote that never closes takes in the rows after it, at {position}; correct that row, or set "
        "{prefix}quote='' if the file never quotes, or {prefix}escape=backslash if it escapes quotes"
    ),
    reject_reasons.UNQUOTED_LINE_BREAK: (
        "a line break seems to split a cell that is not quoted, at {position}; set {prefix}line_breaks=unquoted to "
        "join such lines, {prefix}line_breaks=quoted to reject them, or {prefix}escape=backslash for a database dump"
    ),
    reject_reasons.MERGED_RECORDS: (
        "a damaged line may hold several records, at {position}; correct that line, or export the file again"
    ),
}
_REMEDIES = {
    reject_reasons.INEXACT_ID: "the ids were rounded as numbers, so export them as text",
    reject_reasons.MALFORMED: "check that every row is whole, and that cells with delimiters or line breaks are quoted",
    reject_reasons.AMBIGUOUS_ARTICLE: "several articles share a title or URL, so give the comments an article_id",
    reject_reasons.FUTURE_TIME: "correct the updated_at values that are in the future",
}


def count_rows(groups: Sequence[Row], column: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for group in groups:
        if group[column]:
            counts[group[column]] += group.row_count
    return counts


def _check_time_columns(file_name: str, groups: Sequence[Row], spec: SourceSpec) -> None:
    for name, shape in TIME_SHAPES.items():
        if shape not in groups[0]:
            continue
        unreadable_count = sum(group[f"{shape}_count"] for group in groups)
        readable_count = sum(group[f"{name}_count"] for group in groups)
        if unreadable_count >= _MIN_UNREADABLE_TIME_COUNT and unreadable_count > readable_count:
            example = next(group[shape] for group in groups if group[shape])
            raise InputError(
                f"{unreadable_count:,} of {unreadable_count + readable_count:,} values of {name} in {file_name} are "
                f"not a time that can be read, such as one of the shape '{example}'; write the year first, set "
                f"{spec.format_setting_name('time_format')} to a pattern such as 'd/M/yyyy H:mm', or ignore the column "
                f"with {spec.format_setting_name(f'columns.{name}')}=''"
            )


def _check_file_format(file_name: str, groups: Sequence[Row], spec: SourceSpec) -> None:
    if count_rows(groups, REASON)[reject_reasons.BAD_ENCODING] > sum(group.row_count for group in groups) / 2:
        raise build_encoding_error(file_name, spec)
    hint_counts = count_rows(groups, HINT)
    if hint_counts[ESCAPE_SEQUENCE] and not hint_counts[LITERAL_BACKSLASH]:
        setting = spec.format_setting_name("escape")
        raise InputError(
            f'{file_name} seems to use backslash escapes such as \\n, \\" or \\N, as MySQL, ClickHouse and Spark write '
            f"them; set {setting}=backslash to decode them, or {setting}=none if its backslashes are text"
        )


def _check_text_column(file_name: str, groups: Sequence[Row], spec: SourceSpec) -> None:
    text_count = sum(group.text_count for group in groups)
    number_count = sum(group.number_count for group in groups)
    if number_count >= max(_MIN_NUMBER_COUNT, _MAX_NUMBER_FRACTION * text_count) and "text" not in spec.column_mapping:
        raise InputError(
            f"{number_count:,} of {text_count:,} texts in {file_name} are numbers, so that column may be a count; "
            f"name the column that holds the text in {spec.format_setting_name('columns.text')}"
        )


def _has_adjacent_short_rows(rows: DataFrame) -> bool:
    gap = F.col(ROW) - F.lag(ROW).over(Window.partitionBy(FILE).orderBy(ROW))
    return not rows.where(F.col(HINT) == SHORT_ROW).select(gap.alias("gap")).where("gap = 1").isEmpty()


def _check_fatal_rejects(validated_input: "ValidatedInput") -> None:
    prefix = validated_input.source.spec.format_setting_name("")
    reason_counts = count_rows(validated_input.statistics, REASON)
    for reason, message in _FATAL_MESSAGES.items():
        if reason_counts[reason]:
            raise InputError(message.format(position=validated_input.describe_first_reject(reason), prefix=prefix))
    # A line break before the last cell leaves two short rows in succession.
    if count_rows(validated_input.statistics, HINT)[SHORT_ROW] > 1 and _has_adjacent_short_rows(validated_input.rows):
        position = validated_input.describe_first_reject(reject_reasons.MALFORMED)
        raise InputError(_FATAL_MESSAGES[reject_reasons.UNQUOTED_LINE_BREAK].format(position=position, prefix=prefix))


def _check_reject_count(validated_input: "ValidatedInput", settings: InputSettings) -> None:
    row_count, rejected_count = validated_input.row_count, validated_input.rejected_count
    if rejected_count > max(settings.max_reject_share * row_count, min(settings.tolerated_rejects, row_count / 2)):
        reason_counts = count_rows(validated_input.statistics, REASON).most_common()
        commonest_reason = reason_counts[0][0]
        raise InputError(
            f"{rejected_count:,} of {row_count:,} {validated_input.source.spec.record.input_name} cannot be used "
            f"({', '.join(f'{reason}: {count:,}' for reason, count in reason_counts)}), "
            f"first at {validated_input.describe_first_reject(commonest_reason)}; "
            f"{_REMEDIES.get(commonest_reason, 'correct them')}, or raise input.max_reject_share"
        )


def check_input(validated_input: "ValidatedInput", settings: InputSettings) -> None:
    """Raise InputError for the most specific cause, if there is one, for which the input must not be used."""
    spec = validated_input.source.spec
    groups_by_file: dict[str, list[Row]] = {}
    for group in validated_input.statistics:
        groups_by_file.setdefault(decode_file_name(group[FILE]), []).append(group)
    for file_name, groups in groups_by_file.items():
        _check_file_format(file_name, groups, spec)
    _check_fatal_rejects(validated_input)
    for file_name, groups in groups_by_file.items():
        _check_text_column(file_name, groups, spec)
        _check_time_columns(file_name, groups, spec)
    _check_reject_count(validated_input, settings)
