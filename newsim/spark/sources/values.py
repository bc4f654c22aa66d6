"""Column expressions that parse text into ids, times and booleans. An invalid value gives null, never an error."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

# A count as sites display it: 12, 1,234, 1.2万, 10万+, (3), 5条. Valid in both Java and Python.
NUMBER_PATTERN = r"^[(（]?-?[0-9][0-9,.]*[万亿千kKwW]?\+?条?[)）]?$"

_TRUE_VALUES = ("1", "1.0", "true", "t", "yes", "y", "是", "真")
_FALSE_VALUES = ("0", "0.0", "false", "f", "no", "n", "否", "假")
_NULL_VALUES = ("", "null", "none", "nan", "nat", "n/a", "na", "\\n", "-")
_FULL_WIDTH, _HALF_WIDTH = "０１２３４５６７８９：／－．＋", "0123456789:/-.+"
_YEAR_FIRST_TIME = (
    r"^(\d{4}) ?[-/.年] ?(\d{1,2}) ?[-/.月] ?(\d{1,2}) ?[日号]?"
    r"(?:[ T]*(\d{1,2})[:时点](\d{1,2})分?(?::?(\d{1,2}(?:\.\d{1,9})?)秒?)?)?"
    r" ?(Z|UTC|GMT|(?:UTC|GMT)?[+-]\d{1,2}(?::?\d{2})?)?$"
)
_MORNING, _AFTERNOON = "(?:上午|凌晨|早上|AM)", "(?:下午|晚上|PM)"
_MONTHS = "JAN,FEB,MAR,APR,MAY,JUN,JUL,AUG,SEP,OCT,NOV,DEC"
_WEEKDAY, _MONTH = r"^(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? +)?", r"([A-Z]{3})[A-Z]*"
_CLOCK_AND_ZONE = r"(\d\d?:\d\d(?::\d\d)?(?: +[AP]M)?(?: +(?:Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d:?\d\d))?)"
# Each pattern's replacement puts the year first, and the month's name where its number belongs.
_NAMED_MONTH_TIMES = {
    rf"{_WEEKDAY}{_MONTH} +(\d\d?) {_CLOCK_AND_ZONE} (\d{{4}})$": "$4-$1-$2 $3",  # Weibo's API, asctime
    rf"{_WEEKDAY}(\d\d?) {_MONTH} (\d{{4}}) {_CLOCK_AND_ZONE}(?: \(.*\))?$": "$3-$2-$1 $4",  # RFC 2822
    rf"{_WEEKDAY}{_MONTH} (\d\d?),? (\d{{4}}),? {_CLOCK_AND_ZONE}(?: \(.*\))?$": "$3-$1-$2 $4",  # JavaScript, Gson
}


def cast_to_text(column: Column, data_type: T.DataType) -> Column:
    if isinstance(data_type, T.ArrayType):
        return F.array_join(column.cast("array<string>"), "\n")
    if isinstance(data_type, T.TimestampType):
        return F.date_format(column, "yyyy-MM-dd HH:mm:ss.SSSSSSXXX")
    if isinstance(data_type, T.FloatType | T.DoubleType | T.DecimalType):
        # A whole number is written as an integer if its type represents every digit.
        exact_below = {T.FloatType: 2**24, T.DoubleType: 2**53}.get(type(data_type), 2**63 - 1)
        integer = F.when(F.abs(column) < exact_below, F.when(column % 1 == 0, column.cast("bigint").cast("string")))
        return F.coalesce(integer, F.when(~F.isnan(column), column.cast("string")))
    return column.cast("string")


def join_paragraphs(text: Column) -> Column:
    """Join a list of paragraphs, which arrives as JSON text when other rows of its column are plain strings."""
    return F.coalesce(F.when(text.startswith('["'), F.array_join(F.from_json(text, "array<string>"), "\n")), text)


def trim_to_null(text: Column) -> Column:
    """Trim `text`, and return null if it is then empty or is the null marker of database dumps."""
    trimmed = F.btrim(text, F.lit(" \t\r\n\u00a0\u3000\ufeff\u200b"))
    return F.when(~trimmed.isin("", "\\N"), trimmed)


def has_value(text: Column) -> Column:
    return F.coalesce(~F.lower(trim_to_null(text)).isin(*_NULL_VALUES), F.lit(False))


def has_time_value(text: Column) -> Column:
    """Whether `text` is neither blank nor a placeholder such as MySQL's 0000-00-00."""
    return has_value(text) & ~text.rlike(r"^[0\-:. ]*$")


def is_rounded_number(identifier: Column) -> Column:
    """Whether `identifier` has a form that a spreadsheet or a float column gives to a number."""
    return identifier.rlike(r"^\d(\.\d+[eE]\+?|[eE]\+)\d{1,2}$|^\d+\.0$")


def strip_zero_fraction(identifier: Column) -> Column:
    """Convert 5.0 to 5, for integers that a double represents exactly."""
    return F.regexp_replace(identifier, r"^(-?\d{1,15})\.0+$", "$1")


def parse_boolean(text: Column, true_values: tuple[str, ...] = (), false_values: tuple[str, ...] = ()) -> Column:
    word = F.lower(trim_to_null(text))
    return F.when(word.isin(*_TRUE_VALUES, *true_values), True).when(word.isin(*_FALSE_VALUES, *false_values), False)


def mask_time(text: Column) -> Column:
    """Return the shape of `text` for a message: digits become 9, and letters other than units of time become a."""
    return F.regexp_replace(
        F.regexp_replace(F.substring(text, 1, 40), r"\p{N}", "9"), r"[^9 :/.,+\-年月日时分秒钟小今昨天前]", "a"
    )


def _move_year_first(value: Column) -> Column:
    """Rewrite a time that names its month in English, or has no separators, in the form 2026-3-5 8:01."""
    named = value
    for pattern, replacement in _NAMED_MONTH_TIMES.items():
        named = F.regexp_replace(named, pattern, replacement)
    month = F.when(value.rlike("[A-Z]{3}"), F.find_in_set(F.substring(named, 6, 3), F.lit(_MONTHS)))
    return F.when(month > 0, F.overlay(named, month.cast("string"), 6, 3)).otherwise(
        F.regexp_replace(
            F.regexp_replace(value, r"^((?:19|20)\d\d)(\d\d)(\d\d)$", "$1-$2-$3"),
            r"^((?:19|20)\d\d)(\d\d)(\d\d)[ T]?(\d\d)(\d\d)(\d\d)$",
            "$1-$2-$3 $4:$5:$6",
        )
    )


def _parse_epoch(value: Column) -> Column:
    """Parse seconds or milliseconds since 1970."""
    return F.when(
        value.rlike(r"^\d{9,10}(\.\d+)?$"), F.timestamp_micros((value.cast("decimal(18,6)") * 10**6).cast("bigint"))
    ).when(
        value.rlike(r"^([12]\d{12}|[3-9]\d{11})(\.0)?$"), F.timestamp_millis(value.cast("decimal(18,1)").cast("bigint"))
    )


def _parse_normalized_time(value: Column) -> Column:
    without_period = F.btrim(F.regexp_replace(value, rf"(?:\s|{_MORNING}|{_AFTERNOON})+", " "))
    # An absent group matches as "", so each gets a leading zero, which is then dropped where it is redundant.
    standard = F.regexp_replace(
        F.regexp_replace(without_period, _YEAR_FIRST_TIME, "$1-$2-$3 0$4:0$5:0$6$7"), r"([ :])0(\d\d)", "$1$2"
    )
    hour_offset = (
        F.when(value.rlike(_AFTERNOON) & standard.rlike(r" (0\d|1[01]):"), 12)
        .when(value.rlike(_MORNING) & standard.contains(" 12:"), -12)
        .otherwise(0)
    )
    return _parse_epoch(value).when(
        without_period.rlike(_YEAR_FIRST_TIME) & without_period.rlike("^(19|20|21)"),
        F.try_to_timestamp(standard) + F.make_dt_interval(hours=hour_offset),
    )


def parse_timestamp(text: Column) -> Column:
    """Parse a time whose year comes first or whose month is named, or an epoch. The default zone is the session's."""
    # The three commonest forms skip the other patterns, which cost many times as much.
    is_weibo = text.rlike(r"^\w{3} [A-Z][a-z]{2} \d\d \d\d:\d\d:\d\d [+-]\d{4} (19|20)\d\d$")
    is_iso = text.rlike(r"^(19|20)\d\d-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?$")
    value = F.upper(
        F.translate(F.btrim(F.substring(text, 1, 80), F.lit(" \t\r\n\u00a0\u3000")), _FULL_WIDTH, _HALF_WIDTH)
    )
    # transform() binds each intermediate value to a variable; else every use of it would repeat its expression.
    parsed = F.transform(F.transform(F.array(value), _move_year_first), _parse_normalized_time)[0]
    return (
        F.when(is_iso, F.try_to_timestamp(text))
        .when(is_weibo, F.try_to_timestamp(F.substring(text, 5, 26), F.lit("MMM dd HH:mm:ss Z yyyy")))
        .when(text != "", F.coalesce(_parse_epoch(text), parsed))
    )
