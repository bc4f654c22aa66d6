"""After any history of commands, the tables follow the documented rules, and the change feed follows the tables."""

import random
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from tests.archive_model import ARTICLE_COLUMNS, ArchiveModel
from tests.feed_consumer import FeedConsumer
from tests.harness import read_all_content
from tests.tiny_models import write_jsonl

TEXTS = ["地铁很方便", "柑橘降价了", "低价出售手机", "女排太棒了", "票价两元"]
ID_COUNT, ARTICLE_COUNT = 150, 5
EVENTS = [
    "night",
    "killed_night",
    "replay",
    "override",
    "erase",
    "killed_erase",
    "promote",
    "threshold",
    "repeat_ids",
    "compact",
]


def get_article_id(comment_id):
    # Half of the comments are in one thread, which is thus longer than an opening.
    number = int(comment_id[3:])
    return f"art{number // 2 % ARTICLE_COUNT * (number % 2)}"


def format_times(row):
    shanghai = ZoneInfo("Asia/Shanghai")
    return row | {
        name: f"{value.astimezone(shanghai):%Y-%m-%d %H:%M:%S}"
        for name, value in row.items()
        if isinstance(value, datetime)
    }


class ArchiveSimulator:
    """A site that exports dated files. Ids come from a small pool, so that each file edits and deletes many."""

    def __init__(self, harness, artifacts, seed):
        self.harness, self.rng, self.expected = harness, random.Random(seed), ArchiveModel()
        self.artifacts, self.threshold = artifacts, None  # the live model is first
        self.consumer = FeedConsumer(harness)
        self._file_indices, self._text_indices = count(1), count()
        self._comment_files, self._texts, self._day = {}, defaultdict(list), 0

    def _draw_time(self):
        """Times overlap between days and often tie."""
        return str(datetime(2026, 3, 1) + timedelta(days=self._day + self.rng.randint(-2, 1)))

    def _draw_comment(self, column_names):
        rng, number = self.rng, self.rng.randrange(ID_COUNT)
        comment_id = f"cmt{number:03}"
        row = {"comment_id": comment_id, "article_id": get_article_id(comment_id)}
        optional_values = {
            "created_at": str(datetime(2026, 2, 1) + timedelta(hours=number * 37 % 50)),
            "updated_at": self._draw_time() if number % 3 else None,
            "author_id": f"usr{number % 30:02}",
            "parent_id": f"cmt{rng.randrange(ID_COUNT):03}",
            "likes": rng.randrange(3),
        }
        row |= {name: None if rng.random() < 0.15 else optional_values[name] for name in column_names}
        if (draw := rng.random()) < 0.15:
            return row | {"deleted": True}
        if draw < 0.18:
            return row  # has no text
        texts = self._texts[comment_id]
        if not texts or rng.random() < 0.6:
            texts.append(f"{rng.choice(TEXTS)}第{next(self._text_indices):05}条")
        return row | {"text": rng.choice(texts[-2:])}

    def _write_files(self, comments):
        self._day += 1
        name = f"day-{next(self._file_indices)}.jsonl"
        articles = [
            {
                "article_id": f"art{number}",
                self.rng.choice(["title", "body"]): self.rng.choice(TEXTS),
                "updated_at": self._draw_time(),
                "deleted": number > 0 and self.rng.random() < 0.15,
            }
            for number in self.rng.sample(range(ARTICLE_COUNT), 2)
        ]
        write_jsonl(self.harness.directory / "articles" / name, articles)
        self._comment_files[write_jsonl(self.harness.directory / "comments" / name, comments)] = comments
        self.expected.apply_articles(articles)
        self.expected.apply_comments(comments)

    def _export_days(self):
        for _ in range(self.rng.randint(2, 3)):
            names = [
                n for n in ("created_at", "updated_at", "author_id", "parent_id", "likes") if self.rng.random() < 0.7
            ]
            self._write_files([self._draw_comment(names) for _ in range(ID_COUNT)])
        with list(self._comment_files)[-1].open("a") as file:
            file.write('{"comment_id": "cmt001", "text": "这一行\n')

    def _score(self, *arguments, comments=None, status=0):
        directory = self.harness.directory
        settings = ["input.comments.keep.likes=bigint", "input.max_delete_share=1", "alarms.min_comments=100000"]
        flags = [f"--set={setting}" for setting in settings]
        return self.harness.score(
            directory / "articles", comments or directory / "comments", *flags, *arguments, status=status
        )

    def run_night(self):
        self._export_days()
        self._score()

    def run_killed_night(self):
        """The next night has new files too, and so must finish the killed one's work unaided."""
        self._export_days()
        with self.harness.interrupt_before_commit(self.rng.randint(3, 7)):
            self._score(status=4)
        self.consumer.apply_new_changes()
        self.run_night()

    def run_replay(self):
        file = self.rng.choice(list(self._comment_files)[:-1])
        self.expected.apply_comments(self._comment_files[file], is_replay=True)
        assert self._score(comments=file)["inferred"] == 0

    def run_override(self):
        verdict, decision = self.rng.choice([("relevant", True), ("off_topic", False)])
        comment_ids = self.rng.sample(sorted(self.expected.comments.rows), 40)
        assert self.harness.run("override", *comment_ids, "--verdict", verdict) == 0
        for comment_id in comment_ids:
            self.expected.override(comment_id, decision)

    def _choose_erasure(self):
        ids = (
            self.rng.choice(sorted(self.expected.comments.rows)),
            f"usr{self.rng.randrange(30):02}",
            f"art{self.rng.randrange(1, ARTICLE_COUNT)}",
        )
        self.expected.erase(*ids)
        erased_ids = self.expected.erased["comment_id"]
        contents = {*ids, *erased_ids}
        for comment_id, texts in self._texts.items():
            if self.expected.get_stored_id(get_article_id(comment_id), comment_id) in erased_ids:
                contents.update(texts)
        return ["--comment", ids[0], "--author", ids[1], "--article", ids[2]], contents

    def _assert_erased(self, contents):
        stored_content = read_all_content(self.harness.output)
        assert [content for content in contents if content in stored_content] == []

    def run_erase(self):
        flags, contents = self._choose_erasure()
        assert self.harness.run("erase", *flags) == 0
        self._assert_erased(contents)

    def run_killed_erase(self):
        flags, contents = self._choose_erasure()
        with self.harness.interrupt_before_commit(self.rng.randint(5, 9)):
            assert self.harness.run("erase", *flags) == 4
        self.consumer.apply_new_changes()
        self.run_night()
        self._assert_erased(contents)

    def run_promote(self):
        self.artifacts.reverse()
        assert self.harness.run("promote", "--model", self.artifacts[0].directory) == 0

    def run_rollback(self):
        self.artifacts.reverse()
        assert self.harness.run("rollback") == 0

    def run_compact(self):
        assert self.harness.run("compact", "--retain-hours", 0, "--set=changes.retention_days=0") == 0

    def run_threshold(self):
        self.threshold = round(self.rng.uniform(0.3, 0.9), 3)
        self._score("--threshold", self.threshold)

    def run_repeat_ids(self):
        stored_ids = [key for key, row in self.expected.comments.rows.items() if row["created_at"]]
        comments = [
            {"comment_id": key, "article_id": "art0", "text": "沙发", "created_at": "2026-01-01 00:00:00"}
            for key in stored_ids
            if get_article_id(key) != "art0"
        ][:3]
        self.expected.scope_ids(get_article_id)
        for rows in self._comment_files.values():  # a new setting makes the run read every file again
            self.expected.apply_comments(rows, is_replay=True)
        self._write_files(comments)
        assert "id_scope=article" in self._score(status=2)["error"]
        self._score("--set", "input.comments.id_scope=article")

    def assert_tables_match(self):
        rows, articles = self.harness.read_comments(), self.harness.read_rows("article_features")
        actual_articles = {row["article_id"]: [format_times(row)[name] for name in ARTICLE_COLUMNS] for row in articles}
        assert actual_articles == {key: list(row.values()) for key, row in self.expected.articles.rows.items()}
        actual = {key: self.expected.normalize_row(format_times(row)) for key, row in rows.items()}
        assert actual == self.expected.get_expected_comments()
        assert {row["model_id"] for row in rows.values()} == {self.artifacts[0].model_id}
        self.harness.assert_scores_are_current()
        self.consumer.apply_new_changes()
        for row in rows.values():
            if row["override"] is not None:
                assert row["is_relevant"] == row["override"]
            elif self.threshold and row["verdict"] in ("relevant", "off_topic"):
                assert row["is_relevant"] == (row["score"] >= self.threshold)


def run_history(harness, artifacts, seed, events):
    simulator = ArchiveSimulator(harness, artifacts, seed)
    for event in ["night", *events]:
        getattr(simulator, f"run_{event}")()
        simulator.assert_tables_match()
        if event != "override":  # which runs without Spark, so that only `newsim changes` has its changes yet
            simulator.consumer.assert_feed_is_recorded()


def test_a_short_history_follows_the_rules(harness, artifact):
    run_history(harness, [artifact], 0, ["override", "killed_night", "replay", "killed_erase"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_a_random_history_follows_the_rules(harness, artifact, paper_artifact, seed):
    events = random.Random(seed).sample(EVENTS, len(EVENTS))
    run_history(harness, [artifact, paper_artifact], seed, [*events, "promote", "rollback"])
