"""The `newsim explain` and `newsim check` commands."""

from argparse import Namespace
from typing import Any

from newsim.analysis.context import query_context
from newsim.analysis.formats import replace_control_characters
from newsim.api import Model
from newsim.artifact.remote import load_artifact_from_uri
from newsim.cli.analysis import open_warehouse
from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.scoring.stored_output import load_live_artifact
from newsim.scoring.stored_settings import apply_stored_settings


def _print_explanation(model: Model, pair: dict[str, Any], thresholds: tuple[float, float]) -> None:
    threshold, hide_threshold = thresholds
    fields = {
        "comment": pair["text"],
        "verdict": pair["verdict"] + (" (a moderator's override)" if pair.get("override") is not None else ""),
    }
    if pair["score"] is not None:
        explanation = model.explain(
            title=pair["title"], body=pair["body"], comment=pair["text"], parent=pair["parent"], opening=pair["opening"]
        )
        topics = (f"{topic}: {' '.join(words)}" for topic, words in explanation.shared_topics.items())
        fields |= {
            "score": f"{pair['score']:.3f}",
            "threshold": f"{threshold:.3f}",
            "safe to hide": ("yes" if pair["safe_to_hide"] else "no")
            + (f" (below {hide_threshold:.3f})" if hide_threshold else ""),
            "title": pair["title"],
            "keywords": " ".join(explanation.keywords),
            "own words": explanation.own_words,
            "shared words": " ".join(explanation.shared_words),
            "shared topics": "; ".join(topics),
            "parent": explanation.parent_words,
            "context words": " ".join(explanation.context_words),
        }
    for name, value in (fields | {"model": model.model_id}).items():
        print(f"{name:<14}{replace_control_characters(value or 'none')}")


def explain(settings: Settings, options: Namespace) -> None:
    warehouse = open_warehouse(settings)
    records = warehouse.execute_query(
        "SELECT c.*, a.title, a.body FROM comment_relevance c LEFT JOIN "
        "article_features a USING (article_id) WHERE comment_id = ?",
        [options.comment_id],
    ).to_records()
    if not records:
        raise InputError(f"there is no comment {options.comment_id} in {warehouse.location}; check the id")
    model = Model(load_artifact_from_uri(warehouse.get_model_directory(records[0]["model_id"])), settings.scoring)
    _print_explanation(
        model,
        records[0] | query_context(warehouse, records[0]),
        warehouse.get_thresholds() or (model.threshold, model.hide_threshold),
    )


def check(settings: Settings, options: Namespace) -> None:
    if settings.model:
        model = Model(load_artifact_from_uri(settings.model), settings.scoring)
    else:
        warehouse = open_warehouse(settings)
        scoring = apply_stored_settings(warehouse.state, settings.scoring)
        model = Model(load_live_artifact(warehouse.location, warehouse.state), scoring)
    judgement = model.score(
        title=options.title,
        body=options.body,
        comments=[options.comment],
        parents=[options.parent],
        opening=options.opening,
    )[0]
    pair = {"title": options.title, "body": options.body, "text": options.comment, **vars(judgement)}
    pair |= {"parent": options.parent, "opening": options.opening}
    _print_explanation(model, pair, (model.threshold, model.hide_threshold))
