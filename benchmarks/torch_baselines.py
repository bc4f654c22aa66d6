"""The paper's network through transformers, exported for other runtimes, and as is usual on Spark."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import SparkSession
from pyspark.sql.types import FloatType
from transformers import AutoTokenizer, BertForSequenceClassification

from benchmarks.machine import CORES
from benchmarks.pairs import ENCODER, Pair, build_padded_batches

BATCH_SIZES = (1, 4, 16)
_UDF_BATCH_SIZE = 24


class _Logits(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = BertForSequenceClassification.from_pretrained(ENCODER).eval()

    def forward(self, tokens, mask, types):
        visible = (1.0 - mask[:, None, None, :].float()) * -1e4
        return self.model(input_ids=tokens, attention_mask=visible, token_type_ids=types).logits


def export_cross_encoder(sample: Sequence[Pair]) -> torch.export.ExportedProgram:
    example = tuple(torch.from_numpy(array.copy()) for array in build_padded_batches(sample, 4)[0])
    dimensions = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    return torch.export.export(_Logits(), example, dynamic_shapes=[dimensions] * 3)


def _make_predict():
    torch.set_num_threads(1)
    tokenizer, model = (
        AutoTokenizer.from_pretrained(ENCODER),
        BertForSequenceClassification.from_pretrained(ENCODER).eval(),
    )

    def predict(summaries: np.ndarray, comments: np.ndarray) -> np.ndarray:
        texts = summaries.tolist(), comments.tolist()
        with torch.inference_mode():
            inputs = tokenizer(*texts, padding=True, truncation=True, max_length=200, return_tensors="pt")
            return model(**inputs).logits.softmax(dim=1)[:, 1].numpy()

    return predict


def measure_udf_rate(texts: Sequence[tuple[str, str]]) -> float:
    """Pairs/s of predict_batch_udf on (title + keywords, comment), once Spark has started and loaded the model."""
    spark = SparkSession.builder.master(f"local[{CORES}]").config("spark.ui.showConsoleProgress", False).getOrCreate()
    predict = predict_batch_udf(_make_predict, return_type=FloatType(), batch_size=_UDF_BATCH_SIZE)
    for rows in (texts[: 2 * CORES], texts):
        pairs = spark.createDataFrame(spark.sparkContext.parallelize(rows, CORES), "summary string, comment string")
        pairs = pairs.localCheckpoint()
        started = time.perf_counter()
        pairs.select(predict("summary", "comment")).collect()
    rate = len(texts) / (time.perf_counter() - started)
    spark.stop()
    return rate
