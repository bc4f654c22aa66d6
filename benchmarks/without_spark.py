"""Training and evaluation through the library, for a machine without Spark. The archive must fit in memory."""

from pathlib import Path

import pandas as pd

from benchmarks.archive import read_rows, read_threads
from newsim import load_model
from newsim.features.documents import analyse_article, analyse_comment, extract_own_words
from newsim.text.segmentation import Lexicon, get_segmenter
from newsim.training.data.corpus import Corpus, Example
from newsim.training.recipes import resolve_recipe
from newsim.training.trainer import TrainingTask, train


def read_corpus(archive: Path, labels: Path | None, lexicon: Lexicon) -> Corpus:
    """Read the whole archive. Unlike the training job, this neither samples it nor resolves conflicting labels."""
    segmenter = get_segmenter(lexicon)
    corpus = Corpus({}, {}, {})
    for article, rows in read_threads(archive):
        article_id = str(article["article_id"])
        corpus.articles[article_id] = analyse_article(article.get("title"), article.get("body"), segmenter)
        corpus.openings[article_id] = list(map(extract_own_words, article["opening"]))
        comments = dict.fromkeys(analyse_comment(row["text"], segmenter, row["parent_text"]) for row in rows)
        if non_empty := [comment for comment in comments if comment.text]:
            corpus.comments[article_id] = non_empty
    for row in read_rows(labels) if labels else []:
        if (comment := analyse_comment(row["text"], segmenter)).text:
            example = Example(comment, bool(int(row["label"])), row.get("kind"))
            corpus.labels.setdefault(str(row["article_id"]), []).append(example)
    return corpus


def train_model(archive: Path, labels: Path | None, recipe: str, settings: dict, model: Path) -> None:
    lexicon, partial = Lexicon.from_user_word_lists(), model.with_suffix(".partial")
    task = TrainingTask(recipe, resolve_recipe(recipe, settings), lexicon, "auto", model.parent / "checkpoints")
    partial.mkdir(parents=True, exist_ok=True)
    train(read_corpus(archive, labels, lexicon), task, partial)
    partial.rename(model)


def predict_labels(model: Path, archive: Path, threshold: float) -> pd.DataFrame:
    """Return the rows that `newsim evaluate --predictions` writes."""
    articles = {row["article_id"]: (row.get("title"), row.get("body")) for row in read_rows(archive / "articles.jsonl")}
    labels = [{"kind": None, "origin": None, **row} for row in read_rows(archive / "labels.jsonl")]
    judgements = load_model(model, threshold=threshold).score_pairs(
        (*articles[row["article_id"]], row["text"]) for row in labels
    )
    rows = [row | vars(judgement) for row, judgement in zip(labels, judgements, strict=True)]
    return pd.DataFrame(rows).astype({"label": int})
