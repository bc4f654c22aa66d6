"""newsim as a pyspark.ml Transformer."""

from functools import lru_cache
from typing import Any

from pyspark.ml import Transformer
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote

from newsim.artifact.directory import ModelArtifact
from newsim.artifact.remote import load_artifact_from_uri
from newsim.config.scoring import ScoringSettings
from newsim.config.section import validate_section
from newsim.errors import InputError
from newsim.spark.inference.connect import query_task_slots
from newsim.spark.inference.pairs import score_pairs
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.runtime.session import count_task_slots
from newsim.spark.sources.frames import quote_identifier
from newsim.spark.storage.models import fetch_model

_OUTPUT_COLUMNS = ("verdict", "is_relevant", "score", "safe_to_hide")
_JOIN_KEY_COLUMNS = {"article_id": "_newsim_article", "text": "_newsim_text", "parent_text": "_newsim_parent"}


def _create_string_param(name: str, description: str) -> "Param[str]":
    return Param(Params._dummy(), name, description, TypeConverters.toString)


@lru_cache(maxsize=4)
def _fetch_cached_artifact(
    spark: SparkSession, model_directory: str, modification_times: tuple[float, ...]
) -> ModelArtifact:
    """Fetch the model in `model_directory`, cached by `modification_times` so that micro-batches share one fetch."""
    return fetch_model(HadoopPath(spark, model_directory))


class RelevanceScorer(Transformer, DefaultParamsReadable["RelevanceScorer"], DefaultParamsWritable):
    """Adds `verdict`, `is_relevant`, `score` and `safe_to_hide` to rows that hold a comment and its article.

    Each distinct article is processed once. A row with neither title nor body gets `no_article`.
    The model runs during `transform`, so for a stream call it inside `foreachBatch`.
    """

    model = _create_string_param("model", "the model's directory, on any file system that Spark reads")
    titleCol = _create_string_param("titleCol", "the column with the article's title")
    bodyCol = _create_string_param("bodyCol", "the column with the article's body")
    textCol = _create_string_param("textCol", "the column with the comment's text")
    parentTextCol = _create_string_param("parentTextCol", "the column with the text that the comment answers, if any")
    openingCol = _create_string_param("openingCol", "the array column with the texts of the thread's first comments")
    device = _create_string_param("device", "auto, cpu or cuda")
    threshold: "Param[float]" = Param(
        Params._dummy(), "threshold", "overrides the model's relevance threshold", TypeConverters.toFloat
    )

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(titleCol="title", bodyCol="body", textCol="text", device="auto")
        self._set(**params)

    def _get_input_column(self, rows: DataFrame, param: "Param[str]") -> Column:
        """Return the string column named by `param`. One of title and body may be missing if its Param is not set."""
        name = self.getOrDefault(param)
        if name in rows.columns:
            return F.coalesce(F.col(quote_identifier(name)).cast("string"), F.lit(""))
        has_article = any(
            self.getOrDefault(article_param) in rows.columns for article_param in (self.titleCol, self.bodyCol)
        )
        if param is self.textCol or self.isSet(param) or not has_article:
            raise InputError(f"the DataFrame has no column {name} (found: {', '.join(rows.columns)}); set {param.name}")
        return F.lit("")

    def _get_context_column(self, rows: DataFrame, param: "Param[str]", data_type: str, default: Column) -> Column:
        if not self.isDefined(param):
            return default.cast(data_type)
        if (name := self.getOrDefault(param)) not in rows.columns:
            raise InputError(f"the DataFrame has no column {name} (found: {', '.join(rows.columns)}); set {param.name}")
        return F.coalesce(F.col(quote_identifier(name)).cast(data_type), default.cast(data_type))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        if dataset.isStreaming:
            raise InputError("transform does not accept a streaming DataFrame; call transform inside foreachBatch")
        if conflicting_columns := [name for name in dataset.columns if name.lower() in _OUTPUT_COLUMNS]:
            raise InputError(f"the DataFrame already has a column {conflicting_columns[0]}; rename it first")
        if not self.isDefined(self.model):
            raise InputError("the Param model is not set; use RelevanceScorer(model=...)")
        spark, model_directory = dataset.sparkSession, self.getOrDefault(self.model)
        if is_remote():
            artifact, slot_count = load_artifact_from_uri(model_directory), query_task_slots(spark)
        else:
            times = tuple(entry.modified_at for entry in HadoopPath(spark, model_directory).list_children())
            artifact = _fetch_cached_artifact(SparkSession.builder.getOrCreate(), model_directory, times)
            slot_count = count_task_slots(spark)
        overrides = {name: self.getOrDefault(name) for name in ("device", "threshold") if self.isDefined(name)}

        title, body, text = (
            self._get_input_column(dataset, param) for param in (self.titleCol, self.bodyCol, self.textCol)
        )
        opening = self._get_context_column(dataset, self.openingCol, "array<string>", F.array())
        keys = {
            "article_id": F.sha2(F.to_json(F.concat(F.array(title, body), opening)), 256),
            "text": text,
            "parent_text": self._get_context_column(dataset, self.parentTextCol, "string", F.lit("")),
        }
        columns = keys | {"title": title, "body": body, "opening": opening}
        pairs = dataset.select(*(column.alias(name) for name, column in columns.items()))
        articles = (
            pairs.where(F.trim(F.concat("title", "body")) != "")
            .drop("text", "parent_text")
            .dropDuplicates(["article_id"])
        )
        scored_pairs = score_pairs(
            pairs, articles, artifact, validate_section(ScoringSettings, overrides), 2 * slot_count
        )
        keyed_rows = dataset.withColumns({_JOIN_KEY_COLUMNS[name]: column for name, column in keys.items()})
        return keyed_rows.join(
            scored_pairs.withColumnsRenamed(_JOIN_KEY_COLUMNS), list(_JOIN_KEY_COLUMNS.values()), "left"
        ).select(*map(quote_identifier, dataset.columns), *_OUTPUT_COLUMNS)
