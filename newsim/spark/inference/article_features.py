"""Article feature extraction: cleaned text, keywords and topic weights, computed once per article."""

from collections.abc import Iterable, Iterator

import pandas as pd
from pyspark.sql import DataFrame

from newsim.features.documents import analyse_article
from newsim.spark.inference.worker import get_featurizer
from newsim.spark.storage.models import DistributedModel

_SCHEMA = "article_id string, clean_title string, clean_body string, keywords array<string>, topics array<float>"


def extract_article_features(articles: DataFrame, model: DistributedModel, partition_count: int) -> DataFrame:
    def analyse_batches(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for batch in batches:
            featurizer = get_featurizer(model)
            analysed_articles = [
                analyse_article(*texts, featurizer.segmenter) for texts in zip(batch.title, batch.body, strict=True)
            ]
            yield pd.DataFrame(
                {
                    "article_id": batch.article_id,
                    "clean_title": [article.title for article in analysed_articles],
                    "clean_body": [article.body for article in analysed_articles],
                    "keywords": [list(article.keywords) for article in analysed_articles],
                    "topics": list(featurizer.infer_article_topics(analysed_articles)),
                }
            )

    return (
        articles.select("article_id", "title", "body")
        .repartition(partition_count, "article_id")
        .mapInPandas(analyse_batches, _SCHEMA)
    )
