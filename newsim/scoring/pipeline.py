"""Comment scoring in two stages that can run on different machines: the text stage, then the network."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from newsim.artifact.directory import ModelArtifact
from newsim.context.cascade import Routing, route_comments
from newsim.context.model import load_context_model
from newsim.engines import Engine
from newsim.features.documents import Article, extract_own_words, extract_parent_words, segment_comment
from newsim.features.featurizer import EncodedArticle, PairFeaturizer
from newsim.model.flat_threads import FlatThreads, flatten_threads
from newsim.scoring.calibration import (
    compute_advert_log_odds,
    compute_scores,
    compute_topic_log_odds,
    predict_looks_empty,
)
from newsim.scoring.prepared_comments import EMPTY_INDEX, PreparedComments


@dataclass(frozen=True)
class Scores:
    """Arrays with one element per input comment. The field names are Spark column names."""

    score: np.ndarray
    looks_empty: np.ndarray
    inferred: np.ndarray  # False for duplicates and for comments that are empty after cleaning.


class TextStage:
    def __init__(self, artifact: ModelArtifact, featurizer: PairFeaturizer) -> None:
        from newsim.model.word_table import load_word_table  # numba is slow to import, and a driver needs none

        self.manifest, self.featurizer, self.context_model = artifact.manifest, featurizer, load_context_model(artifact)
        self.word_table = load_word_table(artifact)

    def open_thread(
        self, article: Article, topics: np.ndarray | None = None, opening: Sequence[str] = ()
    ) -> "ThreadPreparer":
        """`opening` holds the raw texts of the thread's first comments."""
        return ThreadPreparer(self, article, topics, list(map(extract_own_words, opening)))


@dataclass
class ThreadPreparer:
    """Prepares the comments of one article, in any number of calls."""

    stage: TextStage
    article: Article
    topics: np.ndarray | None
    opening: list[str]

    @cached_property
    def _encoded_article(self) -> EncodedArticle:
        return self.stage.featurizer.encode_article(self.article, self.topics)

    def _route_comments(self, texts: list[str], parents: list[str]) -> Routing:
        manifest = self.stage.manifest
        if context_model := self.stage.context_model:
            features = context_model.compute_features(self.article, self.opening, texts, parents)
            return route_comments(manifest.combiners, features)
        return Routing.route_all(len(texts), manifest.calibration.slope, manifest.calibration.intercept)

    def _encode_network_input(self, own_texts: Collection[str]) -> FlatThreads:
        featurizer, config, word_table = self.stage.featurizer, self.stage.manifest.network, self.stage.word_table
        if not own_texts:
            return flatten_threads([], config)
        comments = [segment_comment(own_words, featurizer.segmenter) for own_words in own_texts]
        flat = flatten_threads([featurizer.encode_thread(self._encoded_article, comments)], config)
        return word_table.merge_tokens(flat)[0] if word_table else flat

    def prepare_comments(self, texts: Sequence[str], parent_texts: Sequence[str | None] = ()) -> PreparedComments:
        """`texts` and `parent_texts` are raw and parallel. Each distinct cleaned input is processed once."""
        uses_context = self.stage.manifest.uses_context
        raw_inputs = list(zip(texts, parent_texts or [None] * len(texts), strict=True))
        distinct_inputs: dict[tuple[str, str], int] = {}
        index_of_raw_input = dict.fromkeys(raw_inputs, EMPTY_INDEX)
        for text, parent_text in index_of_raw_input:
            if own_words := extract_own_words(text):
                key = (own_words, extract_parent_words(text, parent_text) if uses_context else "")
                index_of_raw_input[text, parent_text] = distinct_inputs.setdefault(key, len(distinct_inputs))
        indices = np.array([index_of_raw_input[raw_input] for raw_input in raw_inputs], dtype=np.int64)

        own_texts = [own_words for own_words, _ in distinct_inputs]
        routing = self._route_comments(own_texts, [parent for _, parent in distinct_inputs])
        routed_texts: dict[str, int] = {}
        network_indices = [
            routed_texts.setdefault(own_words, len(routed_texts)) if is_routed else EMPTY_INDEX
            for own_words, is_routed in zip(own_texts, routing.is_routed, strict=True)
        ]

        inferred = np.zeros(len(indices), dtype=bool)
        inferred[np.unique(indices, return_index=True)[1]] = True
        # EMPTY_INDEX selects the last element, which is appended for comments that are empty after cleaning.
        return PreparedComments(
            self._encode_network_input(routed_texts),
            np.array([*network_indices, EMPTY_INDEX], dtype=np.int64)[indices],
            np.append(routing.slopes, 0)[indices],
            np.append(routing.intercepts, -np.inf)[indices],
            inferred & (indices != EMPTY_INDEX),
            np.append(routing.advert_slopes, 1)[indices],
            np.append(routing.advert_intercepts, -np.inf)[indices],
        )


def score_threads(engine: Engine, kinds: Sequence[str], prepared: PreparedComments) -> Scores:
    """Run `engine` on `prepared` and return calibrated scores in the order of the original texts."""
    logits, indices = engine.compute_flat_logits(prepared.network_input), prepared.pair_indices
    # EMPTY_INDEX selects the last element, which is appended for comments that skipped the network.
    log_odds = prepared.slopes * np.append(compute_topic_log_odds(logits, kinds), 0)[indices] + prepared.intercepts
    advert_log_odds = np.append(compute_advert_log_odds(logits, kinds), -np.inf)[indices]
    return Scores(
        compute_scores(log_odds, prepared.advert_slopes * advert_log_odds + prepared.advert_intercepts),
        np.append(predict_looks_empty(logits, kinds), False)[indices] | np.isneginf(prepared.intercepts),
        prepared.inferred,
    )
