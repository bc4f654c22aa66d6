"""The Python API: scoring without Spark, with the same features and engines as the Spark job."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from newsim.artifact.directory import ModelArtifact
from newsim.artifact.remote import load_artifact_from_uri
from newsim.config.scoring import ScoringSettings
from newsim.config.section import validate_section
from newsim.context.features import OPENING_SIZE
from newsim.engines import Engine, load_engine
from newsim.errors import InputError
from newsim.features.documents import analyse_article
from newsim.features.storage import load_featurizer
from newsim.schema import tables
from newsim.schema.columns import MAX_CHARACTERS
from newsim.schema.verdicts import NO_ARTICLE, RELEVANT
from newsim.scoring.explanation import Explanation, explain_pair
from newsim.scoring.pipeline import TextStage, score_threads
from newsim.scoring.prepared_comments import concatenate_prepared_comments
from newsim.scoring.stored_output import (
    is_output_directory,
    load_live_artifact,
    open_table,
    read_state,
    resolve_location,
)
from newsim.scoring.stored_settings import apply_stored_settings
from newsim.scoring.thresholds import Thresholds, select_thresholds
from newsim.scoring.verdicts import decide_verdict, is_safe_to_hide

# A title, a body and the texts of the thread's opening.
_ThreadKey = tuple[str, str, tuple[str, ...]]


@dataclass(frozen=True)
class Judgement:
    verdict: str
    is_relevant: bool
    score: float
    safe_to_hide: bool


def _validate_text(field_name: str, text: str | None) -> str:
    """Return `text`, or "" for None, after checking its type and the length limit of `field_name`."""
    if not isinstance(text or "", str):
        raise InputError(f"{field_name} must be str or None, got {type(text).__name__}")
    if len(text or "") > MAX_CHARACTERS[field_name]:
        raise InputError(
            f"{field_name} has {len(text or ''):,} characters; the limit is {MAX_CHARACTERS[field_name]:,}"
        )
    return text or ""


def _validate_texts(parameter_name: str, texts: Iterable[str | None]) -> list[str]:
    if isinstance(texts, str):
        raise InputError(f"{parameter_name} must be an iterable of str, got str; pass a list")
    return [_validate_text("text", text) for text in texts]


def _read_text_column(frame: pd.DataFrame, column_name: str | None, field_name: str) -> list[str]:
    if column_name is None:
        return [""] * len(frame)
    if column_name not in frame:
        raise InputError(f"the DataFrame has no column {column_name}; pass the column's name as a *_column argument")
    column = frame[column_name].astype(object)
    return [_validate_text(field_name, text) for text in column.where(column.notna(), None)]


class Model:
    """A loaded relevance model. Create one with `load_model`."""

    def __init__(self, artifact: ModelArtifact, settings: ScoringSettings) -> None:
        self._artifact, self._settings, self._featurizer = artifact, settings, load_featurizer(artifact)
        thresholds = select_thresholds(artifact.manifest.calibration, settings)
        self.model_id: str = artifact.model_id
        self.threshold: float = thresholds.relevant_from
        self.hide_threshold: float = thresholds.hide_below

    @cached_property
    def _engine(self) -> Engine:
        return load_engine(self._artifact, self._settings.device, self._settings.engine)

    @cached_property
    def _text_stage(self) -> TextStage:
        return TextStage(self._artifact, self._featurizer)

    def score(
        self,
        *,
        title: str | None = None,
        body: str | None = None,
        comments: Iterable[str],
        parents: Iterable[str | None] | None = None,
        opening: Iterable[str] = (),
    ) -> list[Judgement]:
        """Score `comments` against the article with `title` and `body`.

        The context is optional. `parents` has the text that each comment answers, or None. `opening` has the texts
        of the thread's first comments, of which 20 are read.
        """
        texts = _validate_texts("comments", comments)
        parent_texts = [""] * len(texts) if parents is None else _validate_texts("parents", parents)
        if len(parent_texts) != len(texts):
            raise InputError(f"parents has {len(parent_texts):,} items but comments has {len(texts):,}; pass one each")
        opening_texts = tuple(_validate_texts("opening", opening)[:OPENING_SIZE])
        thread_key = (_validate_text("title", title), _validate_text("body", body), opening_texts)
        return self._score_comments((thread_key, *each) for each in zip(texts, parent_texts, strict=True))

    def score_pairs(self, pairs: Iterable[tuple[str | None, str | None, str]]) -> list[Judgement]:
        """Score (title, body, comment) triples without context, in input order. Each article is processed once."""
        return self._score_comments(
            ((_validate_text("title", title), _validate_text("body", body), ()), _validate_text("text", text), "")
            for title, body, text in pairs
        )

    def score_dataframe(
        self,
        frame: pd.DataFrame,
        *,
        text_column: str = "text",
        title_column: str | None = None,
        body_column: str | None = None,
        parent_text_column: str | None = None,
        opening_column: str | None = None,
    ) -> pd.DataFrame:
        """Return a copy of `frame` with the fields of Judgement as columns. A row without an article is `no_article`.

        The optional columns default to `title`, `body`, `parent_text` and `opening`, where `frame` has them.
        """
        title_column, body_column, parent_text_column, opening_column = (
            given_name or (name if name in frame else None)
            for name, given_name in zip(
                ("title", "body", "parent_text", "opening"),
                (title_column, body_column, parent_text_column, opening_column),
                strict=True,
            )
        )
        if not (title_column or body_column):
            raise InputError("the DataFrame has no column title or body; pass title_column or body_column")
        if opening_column and opening_column not in frame:
            raise InputError(f"the DataFrame has no column {opening_column}; check opening_column")
        openings = [
            () if texts is None or pd.isna(texts) is True else tuple(_validate_texts("opening", texts)[:OPENING_SIZE])
            for texts in (frame[opening_column] if opening_column else [None] * len(frame))
        ]
        titles, bodies = _read_text_column(frame, title_column, "title"), _read_text_column(frame, body_column, "body")
        texts, parent_texts = (_read_text_column(frame, name, "text") for name in (text_column, parent_text_column))
        indices = [index for index in range(len(frame)) if (titles[index] + bodies[index]).strip()]
        judgements = self._score_comments(
            ((titles[index], bodies[index], openings[index]), texts[index], parent_texts[index]) for index in indices
        )
        dtypes = {"verdict": object, "is_relevant": "boolean", "score": float, "safe_to_hide": "boolean"}
        results = pd.DataFrame(list(map(vars, judgements)), indices, list(dtypes)).astype(dtypes)
        results = results.reindex(range(len(frame))).fillna({"verdict": NO_ARTICLE, "safe_to_hide": False})
        return frame.assign(**{name: column.array for name, column in results.astype({"safe_to_hide": bool}).items()})

    def _score_comments(self, comments: Iterable[tuple[_ThreadKey, str, str]]) -> list[Judgement]:
        threads: dict[_ThreadKey, list[tuple[int, str, str]]] = {}
        for index, (thread_key, text, parent_text) in enumerate(comments):
            threads.setdefault(thread_key, []).append((index, text, parent_text))
        if any(not (title + body).strip() for title, body, _ in threads):
            raise InputError("title and body are both empty for an article; pass at least one")
        chunks, input_indices = [], list[int]()
        for (title, body, opening), rows in threads.items():
            indices, texts, parent_texts = zip(*rows, strict=True)
            article = analyse_article(title, body, self._featurizer.segmenter)
            chunks.append(self._text_stage.open_thread(article, opening=opening).prepare_comments(texts, parent_texts))
            input_indices += indices
        scores = score_threads(
            self._engine, self._artifact.manifest.network.kinds, concatenate_prepared_comments(chunks)
        )
        input_order = np.argsort(input_indices).astype(int)
        return list(
            map(self._create_judgement, scores.score[input_order].tolist(), scores.looks_empty[input_order].tolist())
        )

    def _create_judgement(self, score: float, looks_empty: bool) -> Judgement:
        thresholds = Thresholds(self.threshold, self.hide_threshold, self._artifact.manifest.calibration.threshold)
        verdict = decide_verdict(score, looks_empty, thresholds)
        return Judgement(verdict, verdict == RELEVANT, score, is_safe_to_hide(verdict, score, thresholds))

    def explain(
        self,
        *,
        title: str | None = None,
        body: str | None = None,
        comment: str,
        parent: str | None = None,
        opening: Iterable[str] = (),
    ) -> Explanation:
        """Return the features of one pair, without running the network or importing torch."""
        title, body, comment, parent = map(
            _validate_text, ("title", "body", "text", "text"), (title, body, comment, parent)
        )
        return explain_pair(
            self._featurizer, title, body, comment, parent, _validate_texts("opening", opening)[:OPENING_SIZE]
        )


def load_model(folder: str | os.PathLike[str], **settings: str | float) -> Model:
    """Load the model directory `folder`, or the live model of the output directory `folder` with its thresholds.

    `settings` are keys of [scoring], such as device="cpu" or threshold=0.4.
    """
    location, scoring = resolve_location(os.fspath(folder)), validate_section(ScoringSettings, settings)
    if not is_output_directory(location):
        return Model(load_artifact_from_uri(os.fspath(folder)), scoring)
    state = read_state(open_table(location, tables.RELEVANCE), location)
    return Model(load_live_artifact(location, state), apply_stored_settings(state, scoring))
