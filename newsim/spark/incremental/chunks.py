"""Pending comments are scored and committed chunk by chunk, so that a failure loses at most one chunk's work."""

import logging
import math
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from newsim.progress import Progress
from newsim.spark.incremental.classification import IS_STORED
from newsim.spark.incremental.pending import fill_scores, is_inference_required
from newsim.spark.inference.scoring import score_comments
from newsim.spark.runtime.session import compute_partition_count, count_task_slots
from newsim.spark.runtime.task_progress import task_progress
from newsim.spark.storage.journal import RunContext
from newsim.spark.storage.models import DistributedModel

logger = logging.getLogger(__name__)

_COMMENTS_PER_SLOT = 300_000
_CHUNK_INDEX = "_chunk"


@dataclass(frozen=True)
class Chunk:
    rows: DataFrame
    row_count: int
    inference_count: int
    stored_count: int


def _count_rows() -> list[Column]:
    return [F.count("*"), F.count_if(is_inference_required()), F.count_if(IS_STORED)]


def split_into_chunks(run: RunContext, pending: DataFrame) -> list[Chunk]:
    """Split `pending`, oldest first. Each chunk gets its own files, so edits, mostly of recent rows, rewrite few."""
    staged = run.staging.materialize_dataframe(pending, "pending")
    whole = Chunk(staged, *staged.agg(*_count_rows()).collect()[0])
    chunk_size = run.settings.scoring.chunk_size or _COMMENTS_PER_SLOT * count_task_slots(run.spark)
    if whole.row_count <= chunk_size:
        return [whole] if whole.row_count else []
    month = F.trunc("created_on", "month")
    ordered = staged.repartitionByRange(
        math.ceil(whole.row_count / chunk_size), month, "article_id", F.xxhash64("text"), "comment_id"
    )
    staged = run.staging.materialize_dataframe(
        ordered.withColumn(_CHUNK_INDEX, F.spark_partition_id()), "chunks", partition_by=_CHUNK_INDEX
    )
    return [
        Chunk(staged.where(F.col(_CHUNK_INDEX) == index).drop(_CHUNK_INDEX), *counts)
        for index, *counts in sorted(staged.groupBy(_CHUNK_INDEX).agg(*_count_rows()).collect())
    ]


class ChunkScorer:
    """Scores `chunks` one at a time. `articles` has the features, and `threads` the openings, of their articles."""

    def __init__(
        self, run: RunContext, chunks: list[Chunk], articles: DataFrame, threads: DataFrame, model: DistributedModel
    ) -> None:
        self._run, self._articles, self._model = run, articles, model
        self._input_names = ["comment_id", "article_id", "text"]
        if model.artifact.manifest.uses_context:
            self._articles = articles.join(threads.select("article_id", "opening"), "article_id", "inner")
            self._input_names.append("parent_text")
        total_count = sum(chunk.inference_count for chunk in chunks)
        if total_count:
            logger.info(f"scoring {total_count:,} comments" + (f" in {len(chunks)} chunks" if len(chunks) > 1 else ""))
        self._progress = Progress("comments scored", total_count)

    def score_chunk(self, chunk: Chunk) -> DataFrame:
        """Return the rows of `chunk` with their scores. The result is valid until the next call."""
        run = self._run
        if not chunk.inference_count:
            return chunk.rows
        partition_count = compute_partition_count(run.spark, chunk.inference_count)
        comments = chunk.rows.where(is_inference_required()).select(*self._input_names)
        with (
            run.summary.time_stage("inference"),
            task_progress(run.spark, self._progress, chunk.inference_count, partition_count),
        ):
            scores = score_comments(
                comments, self._articles, self._model, run.settings.scoring, partition_count, run.staging
            )
            # Staged, because MERGE reads its source twice and would run the model twice.
            scores = run.staging.materialize_dataframe(scores, "scores")
            inferred_count, devices, engines = scores.agg(
                F.count_if("inferred"), F.collect_set("device"), F.collect_set("engine")
            ).collect()[0]
        run.summary.counts["inferred"] += inferred_count
        run.summary.metadata |= {"device": ",".join(sorted(devices)), "engine": ",".join(sorted(engines))}
        return fill_scores(chunk.rows, scores, ["comment_id"])
