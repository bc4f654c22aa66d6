"""Render a self-contained HTML report of an output directory. It contains no script, and all text is escaped."""

from datetime import date, timedelta
from typing import Any

import jinja2

from newsim.analysis.translations import create_translator
from newsim.analysis.warehouse import Warehouse
from newsim.artifact.directory import ModelArtifact
from newsim.config.scoring import ScoringSettings
from newsim.features.storage import load_topic_model
from newsim.scoring.flag_quality import estimate_flag_quality
from newsim.scoring.stored_output import load_live_artifact
from newsim.scoring.stored_settings import apply_stored_settings

_MAX_PERIODS = 90
_SCORE_BIN_COUNT = 40


def _truncate_date(day: date, unit: str) -> date:
    return {"day": day, "month": day.replace(day=1), "year": day.replace(month=1, day=1)}[unit]


def _count_verdicts_by_period(warehouse: Warehouse) -> tuple[str, list[dict[str, Any]]]:
    """Return the time unit (day, month or year) that fits the chart, and the verdict counts of every period."""
    counts = warehouse.execute_query(
        "SELECT created_on, verdict, count(*) FROM comment_relevance WHERE created_on IS NOT NULL GROUP BY ALL"
    ).rows
    if not counts:
        return "day", []
    first_day = min(row[0] for row in counts)
    days = [first_day + timedelta(offset) for offset in range((max(row[0] for row in counts) - first_day).days + 1)]
    unit = "day" if len(days) <= _MAX_PERIODS else "month" if len(days) <= 30 * _MAX_PERIODS else "year"
    periods: dict[date, dict[str, int]] = {_truncate_date(day, unit): {} for day in days}
    for day, verdict, count in counts:
        period = periods[_truncate_date(day, unit)]
        period[verdict] = period.get(verdict, 0) + count
    label_length = {"day": 10, "month": 7, "year": 4}[unit]
    return unit, [{"label": start.isoformat()[:label_length], "counts": period} for start, period in periods.items()]


def _build_score_histogram(warehouse: Warehouse) -> list[dict[str, Any]]:
    bins: list[dict[str, Any]] = [
        {"label": f"{bin_index / _SCORE_BIN_COUNT:.2f}", "counts": {}} for bin_index in range(_SCORE_BIN_COUNT)
    ]
    sql = f"""SELECT least(floor(score * {_SCORE_BIN_COUNT}), {_SCORE_BIN_COUNT - 1})::INT, verdict, count(*)
              FROM judged_comments WHERE score IS NOT NULL GROUP BY ALL"""
    for bin_index, verdict, count in warehouse.execute_query(sql).rows:
        bins[bin_index]["counts"][verdict] = count
    return bins


def _query_derailed_articles(warehouse: Warehouse) -> list[dict[str, Any]]:
    articles = warehouse.execute_query("SELECT * FROM derailed_articles LIMIT 8").to_records()
    comments = warehouse.execute_query(
        """SELECT article_id, left(text, 200) AS text, score, safe_to_hide FROM comment_relevance
           WHERE verdict = 'off_topic' AND score IS NOT NULL AND list_contains(?::VARCHAR[], article_id)
           QUALIFY row_number() OVER (PARTITION BY article_id ORDER BY score, comment_id) <= 5 ORDER BY score""",
        [[article["article_id"] for article in articles]],
    ).to_records()
    return [
        article | {"comments": [comment for comment in comments if comment["article_id"] == article["article_id"]]}
        for article in articles
    ]


def _query_topic_statistics(warehouse: Warehouse, artifact: ModelArtifact) -> list[dict[str, Any]]:
    topic_model = load_topic_model(artifact)
    topics = warehouse.execute_query(
        """SELECT list_position(topics, list_max(topics)) - 1 AS topic, count(*) AS articles, sum(judged) AS judged,
                  sum(off_topic) / sum(judged) AS off_topic_rate
           FROM article_features JOIN off_topic_by_article USING (article_id)
           WHERE len(topics) = ? GROUP BY ALL ORDER BY judged DESC, topic LIMIT 10""",
        [len(topic_model.alpha)],
    )
    return [topic | {"words": topic_model.get_top_words(topic["topic"])} for topic in topics.to_records()]


def render_report(
    warehouse: Warehouse,
    curve: list[dict[str, float]] | None = None,
    language: str = "en",
) -> str:
    """Return the report's HTML. `curve` holds the precision and recall of the off-topic flag at each threshold."""
    artifact, thresholds = load_live_artifact(warehouse.location, warehouse.state), warehouse.get_thresholds()
    off_topic_share = apply_stored_settings(warehouse.state, ScoringSettings()).off_topic_share
    translate = create_translator(language)
    unit, periods = _count_verdicts_by_period(warehouse)
    totals = warehouse.execute_query(
        "SELECT verdict, count(*), count(*) FILTER (safe_to_hide) FROM comment_relevance GROUP BY ALL"
    ).rows
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("newsim.analysis", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"number": lambda value: f"{value or 0:,}", "percent": lambda value: f"{value:.1%}"}
    return environment.get_template("report.html.j2").render(
        _=translate,
        language=language,
        generated_at=warehouse.execute_query("SELECT now()").rows[0][0],
        timezone=warehouse.timezone,
        time_range=warehouse.time_range,
        model_id=warehouse.get_model_directory().rpartition("/")[2],
        totals={verdict: count for verdict, count, _ in totals},
        safe_to_hide_count=sum(row[2] for row in totals),
        thresholds=thresholds,
        flag_quality=thresholds
        and estimate_flag_quality(artifact.manifest.calibration, thresholds[0], off_topic_share, translate),
        unit=unit,
        periods=periods,
        score_bins=_build_score_histogram(warehouse),
        derailed_articles=_query_derailed_articles(warehouse),
        topics=_query_topic_statistics(warehouse, artifact),
        runs=warehouse.execute_query("SELECT * FROM scoring_runs ORDER BY started_at DESC LIMIT 14").to_records(),
        curve=curve,
    )
