"""Applies `input.comments.id_scope=article` to an output: once given, it holds for all stored and later comments."""

import logging

from pyspark.sql import Column
from pyspark.sql import functions as F

from newsim.config.settings import Settings
from newsim.errors import InputError
from newsim.spark.sources.frames import scope_id
from newsim.spark.storage.change_feed import clear_absent_ids
from newsim.spark.storage.output_directory import Operation, OutputDirectory

logger = logging.getLogger(__name__)


def apply_stored_id_scope(settings: Settings, output: OutputDirectory) -> Settings:
    if not output.state.has_article_scoped_ids:
        return settings
    if settings.input.comments.id_scope == "global":
        raise InputError(
            f"the comment ids in {output.location} are scoped by article; "
            "leave out input.comments.id_scope=global, or choose another --output"
        )
    comments = settings.input.comments.model_copy(update={"id_scope": "article"})
    return settings.model_copy(update={"input": settings.input.model_copy(update={"comments": comments})})


def _build_scoped_ids() -> dict[str, Column]:
    return {name: scope_id(F.col("article_id"), F.col(name)) for name in ("comment_id", "parent_id")}


def preview_scoped_ids(output: OutputDirectory) -> None:
    """Make comment_relevance read as if its ids had been scoped, without writing to it."""
    output.relevance.substitute_rows = output.relevance.read().withColumns(_build_scoped_ids())


def scope_stored_ids(output: OutputDirectory) -> None:
    """Complete a SCOPE_IDS operation. Each step leaves an id that is already scoped as it is."""
    logger.info(f"prefixing the comment ids in {output.location} with their article ids")
    scoped_ids = _build_scoped_ids()
    articles = output.relevance.read().select("comment_id", "article_id")
    saved_scores = output.model_scores.read().join(articles, "comment_id", "left")
    scoped_id = F.coalesce(scoped_ids["comment_id"], "comment_id")
    output.model_scores.overwrite(
        saved_scores.withColumn("comment_id", scoped_id).select(*output.model_scores.column_types)
    )
    if output.overrides.exists():
        output.overrides.overwrite(output.overrides.read().withColumn("comment_id", scoped_ids["comment_id"]))
    output.begin_operation(Operation.UPDATE)
    output.relevance.overwrite(output.relevance.read().withColumns(scoped_ids))
    output.commit_state(output.state.model_copy(update={"has_article_scoped_ids": True}))
    clear_absent_ids(output)  # an erasure by the scoped id would not find the unscoped one
    output.finish_operation(Operation.SCOPE_IDS)
