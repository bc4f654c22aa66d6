"""A benchmark's archive, read and encoded without Spark."""

import gzip
import json
import random
from pathlib import Path

from newsim.context.features import OPENING_SIZE
from newsim.features.documents import analyse_article, analyse_comment
from newsim.schema.network_input import EncodedThread
from newsim.scoring.pipeline import TextStage
from newsim.scoring.prepared_comments import PreparedComments


def find_file(directory: Path, name: str) -> Path:
    """Return the JSON Lines file `name`, which a whole archive has in compressed form."""
    return next(directory.glob(f"{name}.jsonl*"))


def read_rows(path: Path) -> list[dict]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return list(map(json.loads, file))


def read_threads(directory: Path, name: str = "comments") -> list[tuple[dict, list[dict]]]:
    """Return the articles in a random order, each with its rows of the file `name`."""
    threads = {article["article_id"]: (article, []) for article in read_rows(find_file(directory, "articles"))}
    for comment in read_rows(find_file(directory, name)):
        threads[comment["article_id"]][1].append(comment)
    for article, rows in threads.values():  # the context, which the job joins in Spark
        texts = {row["comment_id"]: row["text"] for row in rows if "comment_id" in row}
        for row in rows:
            row["parent_text"] = texts.get(row.get("parent_id"))
        article["opening"] = [r["text"] for r in sorted(rows, key=lambda r: r.get("created_at") or "")[:OPENING_SIZE]]
    return random.Random(0).sample(list(threads.values()), len(threads))


def prepare_threads(stage: TextStage, threads) -> list[PreparedComments]:
    """Run the scoring job's text stage, and before it the analysis of each article."""
    chunks = []
    for article, rows in threads:
        analysed = analyse_article(article["title"], article["body"], stage.featurizer.segmenter)
        thread = stage.open_thread(analysed, opening=article["opening"])
        chunks.append(thread.prepare_comments([row["text"] for row in rows], [row["parent_text"] for row in rows]))
    return chunks


def encode_threads(featurizer, threads) -> list[EncodedThread]:
    """Encode every distinct non-empty comment for the network. No context model clears any of them."""
    encoded_threads = []
    for article, rows in threads:
        encoded = featurizer.encode_article(analyse_article(article["title"], article["body"], featurizer.segmenter))
        comments = (analyse_comment(text, featurizer.segmenter) for text in dict.fromkeys(r["text"] for r in rows))
        distinct = {comment.text: comment for comment in comments if comment.text}
        encoded_threads.append(featurizer.encode_thread(encoded, list(distinct.values())))
    return encoded_threads
