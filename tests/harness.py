"""A user's directories, driven through the command line and read back with deltalake."""

import json
import os
import re
from contextlib import contextmanager
from itertools import count

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from newsim import load_model
from newsim.cli import main
from newsim.config.loading import load_settings
from newsim.schema.columns import COMMENTS
from newsim.schema.tables import COMMENT_OUTCOMES
from newsim.spark.commands.inputs import open_input
from newsim.spark.sources.ingestion import ingest_source
from newsim.spark.storage.lease import Lease
from newsim.spark.storage.staging import Staging
from tests.tiny_models import write_jsonl

os.environ["NEWSIM_TRACEBACK"] = "1"

ARTICLES = [
    {
        "article_id": "metro",
        "title": "青川市地铁三号线明年五月开通",
        "body": "线路连接火车南站与大学城，票价起步两元。",
    },
    {"article_id": "frost", "title": "寒潮来袭 果农连夜抢收柑橘", "body": "县农业局调集三十辆冷藏车支援。"},
]
INJECTION_TEXT = "=1+1 <script>document.title='ran'</script> \x1b[31m'); DROP TABLE x; --"
# These say when and from which file a row was written, so they differ between any two histories.
_PROVENANCE_COLUMNS = ("run_id", "scored_at", "ingestion_sequence")


def make_comment(comment_id, text="三号线终于要开了", article_id="metro", **columns):
    return {"comment_id": comment_id, "article_id": article_id, "text": text, **columns}


def ingest_file(spark, path, *pairs, record=COMMENTS):
    settings = load_settings(None, pairs, {record.input_name: str(path)})
    return ingest_source(open_input(spark, settings, record), Staging(), settings.input)


def read_table_rows(directory, name="comment_relevance", **options):
    return DeltaTable(f"{directory}/{name}", **options).to_pyarrow_dataset().to_table().to_pylist()


def read_all_content(directory):
    """Return everything that the files under `directory` hold, with Parquet decoded. Models are left out."""
    files = [file for file in directory.rglob("*") if file.is_file() and "models" not in file.parts]
    return "".join(
        file.read_text("utf-8", "ignore") + (str(pq.read_table(file).to_pylist()) if file.suffix == ".parquet" else "")
        for file in files
    )


def index_comments(rows):
    """Index `rows` by comment_id, which must be unique."""
    by_id = {
        row["comment_id"]: {name: value for name, value in row.items() if name not in _PROVENANCE_COLUMNS}
        for row in rows
    }
    assert len(by_id) == len(rows)
    return by_id


def assert_same_comments(rows, expected_rows):
    actual, expected = index_comments(rows), index_comments(expected_rows)
    assert actual.keys() == expected.keys()
    for key, row in expected.items():
        assert actual[key] == row | {"score": pytest.approx(row["score"], abs=1e-5)}


def get_thread_order(row):
    number = re.search("[0-9]+$", row["comment_id"])
    return row["created_at"] is None, row["created_at"], number is None, number and int(number[0]), row["comment_id"]


class CliHarness:
    def __init__(self, directory, model):
        self.directory, self.model, self.output = directory, model, directory / "输出 tables"
        self._input_indices = count()

    def write_input(self, rows):
        """Write `rows` to a new file and return its path. A path is returned as it is."""
        return (
            write_jsonl(self.directory / f"input-{next(self._input_indices)}.jsonl", rows)
            if isinstance(rows, list)
            else rows
        )

    def run(self, command, *arguments):
        return main(
            [*command.split(), "--output", str(self.output), *map(str, arguments)], self.directory / "no-settings.toml"
        )

    def score(self, articles=None, comments=None, *arguments, status=0):
        """Run the scoring job and return its summary. Only the first run names the model."""
        inputs = {"--articles": articles, "--comments": comments}
        flags = [part for flag, rows in inputs.items() if rows is not None for part in (flag, self.write_input(rows))]
        if self.model and not (self.output / "comment_relevance").exists():
            flags += ["--model", self.model]
        assert self.run("score", *flags, *arguments) == status
        summary = self.read_summary()
        if status in (0, 3):
            assert summary["comments_read"] == sum(summary[name] for name in COMMENT_OUTCOMES)
        return summary

    @contextmanager
    def interrupt_before_commit(self, check_count):
        """Let a command pass `check_count` lease checks, one before each commit, and then stop it with status 4.

        Like a killed command, it can then clean up nothing.
        """
        check_indices, check = count(1), Lease.check

        def check_or_expire(lease):
            if next(check_indices) > check_count:
                lease._renewed_at = float("-inf")
            check(lease)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Lease, "check", check_or_expire)
            yield

    def read_summary(self):
        return json.loads((self.output / "last_run.json").read_text("utf-8"))

    def read_rows(self, name="comment_relevance"):
        return read_table_rows(self.output, name)

    def read_comments(self):
        return index_comments(self.read_rows())

    def assert_equals(self, other):
        assert_same_comments(self.read_rows(), other.read_rows())

    def assert_scores_are_current(self):
        """Check each stored score against the Python API, given the stored article, parent and opening."""
        rows, articles = self.read_rows(), {row["article_id"]: row for row in self.read_rows("article_features")}
        (model_id,) = {row["model_id"] for row in rows}
        model = load_model(self.output / "models" / model_id)
        assert all(row["score"] is None for row in rows if row["article_id"] not in articles)
        for article_id, article in articles.items():
            thread = sorted((row for row in rows if row["article_id"] == article_id), key=get_thread_order)
            texts = {row["comment_id"]: row["text"] for row in thread}
            judgements = model.score(
                title=article["title"],
                body=article["body"],
                comments=texts.values(),
                parents=[
                    texts.get(row["parent_id"]) if row["parent_id"] != row["comment_id"] else None for row in thread
                ],
                opening=list(texts.values())[:20],
            )
            expected_scores = {key: judgement.score for key, judgement in zip(texts, judgements, strict=True)}
            assert {row["comment_id"]: row["score"] for row in thread} == pytest.approx(expected_scores, abs=1e-5)

    def read_versions(self):
        return {log.parent.name: DeltaTable(log.parent).version() for log in self.output.glob("*/_delta_log")}
