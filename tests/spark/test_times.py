import random
from datetime import datetime, timedelta, timezone
from email.utils import format_datetime
from zoneinfo import ZoneInfo

from pyspark.sql import functions as F

from newsim.spark.sources.values import parse_timestamp

SHANGHAI = ZoneInfo("Asia/Shanghai")
FORMS = [
    lambda t: f"{t:%Y-%m-%d %H:%M:%S}",
    lambda t: f"{t:%Y-%m-%dT%H:%M}",
    lambda t: t.isoformat(),
    lambda t: f"{t.astimezone(ZoneInfo('UTC')):%Y-%m-%dT%H:%M:%S}.000Z",
    lambda t: f"{t.astimezone(ZoneInfo('America/New_York')):%Y-%m-%d %H:%M:%S %z}",
    lambda t: f" {t.year}/{t.month}/{t.day} {t.hour}:{t:%M} ",
    lambda t: f"{t.year}.{t.month}.{t.day}  {t:%H:%M}",
    lambda t: f"{t.year}年{t.month}月{t.day}日 {t:%H:%M}",
    lambda t: f"{t.year}年{t.month}月{t.day}日{t.hour}时{t.minute}分",
    lambda t: f"{t:%Y/%m/%d} {'下午' if t.hour >= 12 else '上午'}{t:%I}：{t:%M}",
    lambda t: f"{t:%Y-%m-%d %I:%M:%S %p}",
    lambda t: f"{t:%Y%m%d%H%M%S}",
    lambda t: f"{t:%a %b %d %H:%M:%S %z %Y}",
    lambda t: t.ctime(),
    format_datetime,
    lambda t: format_datetime(t.astimezone(timezone.utc), usegmt=True),
    lambda t: f"{t.day} {t:%b %Y %H:%M %z} (CST)",
    lambda t: f"{t:%a %b %d %Y %H:%M:%S GMT%z} (中国标准时间)",
    lambda t: f"{t:%b %d, %Y %I:%M:%S %p}",
    lambda t: str(int(t.timestamp())),
    lambda t: str(t.timestamp()),
    lambda t: str(int(t.timestamp()) * 1000),
]


def parse_times(spark, texts):
    rows = spark.createDataFrame([(text,) for text in texts], "text string")
    return [row[0] for row in rows.select(F.unix_seconds(parse_timestamp(F.col("text")))).collect()]


def test_random_times_read_back_in_every_form(spark):
    rng = random.Random(0)
    times = [datetime(1995, 1, 1, tzinfo=SHANGHAI) + timedelta(minutes=rng.randrange(40 * 525_600)) for _ in range(60)]
    expected = {form(time): int(time.timestamp()) for time in times for form in FORMS}
    midnight = int(datetime(2026, 3, 5, tzinfo=SHANGHAI).timestamp())
    expected |= dict.fromkeys(["2026-03-05", "2026/3/5", "20260305", "2026年3月5日"], midnight)
    assert dict(zip(expected, parse_times(spark, expected), strict=True)) == expected


def test_an_ambiguous_time_is_not_guessed(spark):
    ambiguous = [
        "01/02/2026",
        "01月22日 17:09",
        "26-03-05",
        "2026",
        "2026-13-01",
        "2026-02-30 08:00:00",
        "0000-00-00 00:00:00",
        "46086.33",
        "昨天",
        "Thu Mar 05 08:01:00 CST 2026",
        "Thu Xyz 05 08:01:00 +0800 2026",
        "0",
        "",
    ]
    assert parse_times(spark, ambiguous) == [None] * len(ambiguous)


def test_no_text_makes_the_parser_raise(spark):
    rng = random.Random(1)
    pieces = ["2026", "-", "/", "03", "99", " ", ":", "T", "+", "年", ".", "PM", "9" * 12, "Z", "\n"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 12))) for _ in range(3000)]
    assert all(seconds is None or -3e9 < seconds < 1e10 for seconds in parse_times(spark, texts))
