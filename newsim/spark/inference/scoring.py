"""Comment scoring as iterator functions over Arrow batches.

In a partition, each article's row is followed by the rows of its comments. An article's text is therefore sent to
Python once per partition, and a large thread is streamed instead of being held in memory.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote

from newsim.config.scoring import ScoringSettings
from newsim.features.documents import Article
from newsim.scoring.chunks import PreparedChunk, read_chunks, score_chunks, write_chunks
from newsim.scoring.pipeline import TextStage
from newsim.spark.inference.resources import get_gpu_profile
from newsim.spark.inference.worker import get_engine, get_featurizer, get_task_cpu_count, get_task_device
from newsim.spark.runtime.session import is_local
from newsim.spark.storage.models import DistributedModel
from newsim.spark.storage.staging import Staging

_SCORES_SCHEMA = "comment_id string, score double, looks_empty boolean, inferred boolean, device string, engine string"
# The arrays travel in one binary value, because the JVM would convert an array column element by element.
_PREPARED_SCHEMA = "comment_ids array<string>, prepared binary"
_COMMENTS_PER_SALT = 512
_MAX_SALTS_PER_PARTITION = 8


def _select_optional(rows: DataFrame, name: str, data_type: str) -> Column:
    return F.col(name) if name in rows.columns else F.lit(None).cast(data_type).alias(name)


@lru_cache(maxsize=1)
def _get_text_stage(model: DistributedModel) -> TextStage:
    return TextStage(model.get_executor_artifact(), get_featurizer(model))


def partition_by_article(comments: DataFrame, articles: DataFrame, partition_count: int) -> DataFrame:
    """Repartition article and comment rows by article_id, each article's row sorted before its comments.

    Large threads are salted by the hash of the text, so duplicate texts stay in one partition and are scored once.
    """
    salt_count = F.least(F.ceil(F.count("*") / _COMMENTS_PER_SALT), F.lit(partition_count * _MAX_SALTS_PER_PARTITION))
    salt_counts = comments.groupBy("article_id").agg(salt_count.alias("salt_count"))
    comment_rows = comments.join(salt_counts, "article_id", "inner").select(
        "article_id",
        F.pmod(F.xxhash64("text"), F.col("salt_count")).alias("salt"),
        "comment_id",
        "text",
        _select_optional(comments, "parent_text", "string"),
    )
    # As JSON, because Spark refills the offsets of a mostly null array column for every row that it adds to a batch.
    opening = _select_optional(articles, "opening", "array<string>")
    article = F.struct("clean_title", "clean_body", "keywords", "topics", opening)
    article_rows = articles.join(salt_counts, "article_id", "inner").select(
        "article_id",
        F.explode(F.sequence(F.lit(0), F.col("salt_count") - 1)).alias("salt"),
        F.to_json(article, {"ignoreNullFields": "false"}).alias("article"),
    )
    rows = comment_rows.unionByName(article_rows, allowMissingColumns=True).repartition(
        partition_count, "article_id", "salt"
    )
    return rows.sortWithinPartitions("article_id", F.col("text").asc_nulls_first(), "comment_id").drop("salt")


@dataclass(frozen=True)
class _Scorer:
    model: DistributedModel
    settings: ScoringSettings
    is_local: bool

    def _prepare_chunks(self, batches: Iterable[pa.RecordBatch]) -> Iterator[PreparedChunk]:
        current_id = thread = None
        for batch in batches:
            texts, parent_texts, end = batch["text"].to_pylist(), batch["parent_text"].to_pylist(), 0
            for article_id, rows in groupby(batch["article_id"].to_pylist()):
                start, end = end, end + len(list(rows))
                if article_id != current_id:
                    current_id, row = article_id, json.loads(batch["article"][start].as_py())
                    thread = _get_text_stage(self.model).open_thread(
                        Article(row["clean_title"], row["clean_body"], tuple(row["keywords"])),
                        np.array(row["topics"], np.float32),
                        row["opening"] or (),
                    )
                start += batch["comment_id"][start:end].null_count  # the article's rows come first
                if thread and start < end:
                    prepared = thread.prepare_comments(texts[start:end], parent_texts[start:end])
                    yield batch["comment_id"][start:end], prepared

    def _score_chunks(self, chunks: Iterator[PreparedChunk]) -> Iterator[pa.RecordBatch]:
        if first_chunk := next(chunks, None):  # an empty partition loads no network
            device = get_task_device(self.settings.device, self.is_local)
            engine = get_engine(self.model, device, self.settings.engine, get_task_cpu_count())
            yield from score_chunks(engine, self.model.artifact.manifest.network.kinds, chain([first_chunk], chunks))

    def run_both_stages(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return self._score_chunks(self._prepare_chunks(batches))

    def run_text_stage(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return write_chunks(self._prepare_chunks(batches))

    def run_network_stage(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return self._score_chunks(read_chunks(batches))


def score_comments(
    comments: DataFrame,
    articles: DataFrame,
    model: DistributedModel,
    settings: ScoringSettings,
    partition_count: int,
    staging: Staging,
) -> DataFrame:
    """Return one score row per comment_id. `articles` must hold the features of every comment's article.

    The context is optional: the column `parent_text` of `comments`, and `opening` of `articles`.
    """
    context = None if is_remote() else comments.sparkSession.sparkContext
    scorer = _Scorer(model, settings, context is not None and is_local(context))
    rows = partition_by_article(comments, articles, partition_count)
    profile = get_gpu_profile(context, settings.device) if context else None
    # In one stage, the tasks that share a GPU overlap their text with each other's network.
    if not (profile or settings.separate_text_stage):
        return rows.mapInArrow(scorer.run_both_stages, _SCORES_SCHEMA)
    prepared = staging.materialize_dataframe(rows.mapInArrow(scorer.run_text_stage, _PREPARED_SCHEMA), "prepared")
    options: dict[str, Any] = {"profile": profile} if profile else {}  # Spark 3.5 has no such parameter
    return prepared.repartition(partition_count).mapInArrow(scorer.run_network_stage, _SCORES_SCHEMA, **options)
