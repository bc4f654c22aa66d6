"""Collation of example groups into network input."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from newsim.features.documents import analyse_article
from newsim.features.featurizer import EncodedArticle, PairFeaturizer
from newsim.model.packing import Batch, pack_threads
from newsim.schema.network_input import EncodedThread, NetworkConfig
from newsim.training.data.corpus import Corpus
from newsim.training.data.sampler import ExampleGroup

# A body of at least this many characters gets no distractors, and each distractor is truncated to it.
_LONG_BODY_CHARACTERS = 600


@dataclass(frozen=True)
class BatchCollator:
    corpus: Corpus
    featurizer: PairFeaturizer
    config: NetworkConfig
    device: torch.device

    def encode_threads(self, groups: Sequence[ExampleGroup]) -> list[EncodedThread]:
        return [
            self.featurizer.encode_thread(self._encode_article(group), [example.comment for example in group.examples])
            for group in groups
        ]

    def collate_batch(self, groups: Sequence[ExampleGroup]) -> Batch:
        return pack_threads(self.encode_threads(groups), self.config, self.device)

    def _encode_article(self, group: ExampleGroup) -> EncodedArticle:
        """Encode the group's article, with its body shuffled among the bodies of the distractor articles."""
        articles = self.corpus.articles
        article = articles[group.article_id]
        if group.distractor_article_ids and article.title and len(article.body) < _LONG_BODY_CHARACTERS:
            bodies = [
                article.body,
                *(
                    articles[distractor_id].body[:_LONG_BODY_CHARACTERS]
                    for distractor_id in group.distractor_article_ids
                ),
            ]
            random.Random(" ".join(group.distractor_article_ids)).shuffle(bodies)
            article = analyse_article(article.title, " ".join(bodies), self.featurizer.segmenter)
        return self.featurizer.encode_article(article)
