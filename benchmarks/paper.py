"""Trains the paper's systems and ours through the ordinary commands, and writes the paper's tables.

Finished models and predictions are kept in the work directory, so a second call resumes where the first stopped.
"""

import argparse
import csv
import io
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from benchmarks import without_spark
from newsim import cli
from newsim.artifact.directory import load_artifact
from newsim.cli.logging_setup import log_to_stderr
from newsim.config.scoring import ScoringSettings
from newsim.evaluation.summary import compute_bootstrap_intervals, select_scored_rows, summarise_predictions

BASELINES = ["abcnn", "decomposable_attention", "siagru"]
ABLATIONS = ["body", "title", "title_textrank", "title_lda"]
PARTS = ["systems", "ablations", "few_labels", "bq", "lcqmc"]
METRICS = ["accuracy", "precision", "recall", "f1", "macro_f1", "auc", "reads"]
WITH_INTERVALS = ["accuracy", "auc", "reads"]
# Accuracy on the full training sets, from github.com/zhaogaofeng611/TextMatch; "paper" stands for plain BERT-base.
PUBLISHED = {
    "bq": {"paper": 0.848},
    "lcqmc": {"paper": 0.869, "abcnn": 0.808, "decomposable_attention": 0.807, "siagru": 0.828},
}
FEW_LABELS = 500
SMALL_QUESTION_PAIRS = 2_400
# A cross-encoder reads the body again for each comment, which takes over an hour per ablation on two cores.
SMALL_ABLATION = {"architecture": "article_once", "comments_per_article": 12, "epochs": 1}


@dataclass(frozen=True)
class System:
    name: str
    recipe: str
    training: Path
    labels: Path | None
    settings: dict = field(default_factory=dict)


def run_command(*arguments) -> None:
    """Run a newsim command in this process, so that Spark starts once."""
    with redirect_stdout(io.StringIO()):
        if status := cli.main([str(argument) for argument in arguments]):
            raise SystemExit(status)


def write_jsonl(rows: pd.DataFrame, file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    rows.to_json(file, orient="records", lines=True, force_ascii=False)
    return file


def convert_to_archive(questions: Path, directory: Path, max_pairs: int | None = None) -> int:
    """Question pairs, with the first question as a title and the second as a comment. Returns their number."""
    pairs = pd.read_csv(questions, sep="\t", quoting=csv.QUOTE_NONE, dtype=str, keep_default_na=False)
    if max_pairs and max_pairs < len(pairs):
        pairs = pairs.sample(max_pairs, random_state=0)
    pairs = pairs.assign(
        article_id=pairs.text_a.factorize()[0], comment_id=range(len(pairs)), title=pairs.text_a, text=pairs.text_b
    )
    write_jsonl(pairs[["article_id", "title"]].drop_duplicates(), directory / "articles.jsonl")
    write_jsonl(pairs[["comment_id", "article_id", "text"]], directory / "comments.jsonl")
    write_jsonl(pairs[["article_id", "text", "label"]], directory / "labels.jsonl")
    return len(pairs)


def train_system(system: System, model: Path, uses_spark: bool) -> None:
    if not uses_spark:
        with log_to_stderr():
            without_spark.train_model(system.training, system.labels, system.recipe, system.settings, model)
        return
    run_command(
        *("train", "--recipe", system.recipe, "--output", model),
        *("--articles", system.training / "articles.jsonl", "--comments", system.training / "comments.jsonl"),
        *(["--labels", system.labels] if system.labels else []),
        *(f"--set=training.{key}={value}" for key, value in system.settings.items()),
    )


def evaluate_system(system: System, test: Path, work: Path, uses_spark: bool) -> tuple[dict, pd.DataFrame]:
    model, predictions = work / system.name, work / f"{system.name}-{test.name}.jsonl"
    if not model.exists():
        train_system(system, model, uses_spark)
    # Published tables give accuracy, so this is the most accurate threshold on the validation set.
    threshold = load_artifact(model).manifest.calibration.threshold
    if not predictions.exists() and uses_spark:
        inputs = ("--articles", test / "articles.jsonl", "--labels", test / "labels.jsonl")
        options = ("--predictions", predictions, f"--set=scoring.threshold={threshold}")
        run_command("evaluate", "--model", model, *inputs, *options)
    elif not predictions.exists():
        write_jsonl(without_spark.predict_labels(model, test, threshold), predictions)
    rows = pd.read_json(predictions, lines=True, dtype=False)
    return summarise_predictions(rows, ScoringSettings().off_topic_share), select_scored_rows(rows)


def format_accuracy_gain(rows: pd.DataFrame, reference: pd.DataFrame) -> str:
    """Both are resampled by the same articles, which gives a far narrower interval than either has alone."""
    gains = (rows.label == rows.is_relevant).to_numpy(float) - (reference.label == reference.is_relevant).to_numpy()
    low, high = compute_bootstrap_intervals(rows, lambda indices: {"gain": gains[indices].mean()})["gain"]
    return f"{100 * gains.mean():+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def format_table(
    title: str, systems: list[System], test: Path, work: Path, published: dict, options: argparse.Namespace
) -> str:
    systems = [
        replace(system, settings=system.settings | ({"encoder": options.encoder} if options.encoder else {}))
        for system in systems
        if not options.systems or system.name in options.systems
    ]
    if not systems:
        return ""
    results, rows = {system.name: evaluate_system(system, test, work, options.spark) for system in systems}, []
    for name, (metrics, predictions) in results.items():
        row = {"system": f"`{name}`"}
        for metric in (metric for metric in METRICS if metrics[metric] is not None):
            interval = " ({:.3f} to {:.3f})".format(*metrics["intervals"][metric]) * (metric in WITH_INTERVALS)
            row[metric] = f"{metrics[metric]:.3f}{interval}"
        if "paper" in results:
            row["points over `paper`"] = (
                "" if name == "paper" else format_accuracy_gain(predictions, results["paper"][1])
            )
        rows.append(row | ({"published accuracy": str(published.get(name, ""))} if published else {}))
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def list_news_systems(part: str, data: Path, work: Path, small: bool) -> list[System]:
    training = data / "weibo/train"
    labels = training / "labels.jsonl"
    if part == "few_labels":
        few = pd.read_json(labels, lines=True, dtype=False).sample(FEW_LABELS, random_state=0)
        label_files = {"no_labels": None, f"{FEW_LABELS}_labels": write_jsonl(few, work / "labels.jsonl")}
        return [System(name, "accurate", training, file) for name, file in label_files.items()]
    if part == "ablations":
        return [System(name, name, training, labels, SMALL_ABLATION if small else {}) for name in [*ABLATIONS, "paper"]]
    labelled_systems = [System(name, name, training, labels) for name in [*BASELINES, "paper", "accurate", "default"]]
    first_run = System("pruned", "pruned", training, None)
    return [*labelled_systems, first_run, replace(first_run, name="pruned_with_labels", labels=labels)]


def build_tables(part: str, options: argparse.Namespace) -> list[str]:
    data, work, small = options.data, options.work / part, options.small
    if part not in PUBLISHED:
        systems, tests = (
            list_news_systems(part, data, work, small),
            {"Weibo": "weibo/test", "NetEase probes": "netease"},
        )
        return [
            format_table(f"{part}: {title}", systems, data / test, work, {}, options) for title, test in tests.items()
        ]
    source = next(file for file in (data / part / "train.tsv", data / part / "dev.tsv") if file.exists())
    count = convert_to_archive(source, work / "train", SMALL_QUESTION_PAIRS if small else None)
    convert_to_archive(data / part / "test.tsv", work / "test")
    limits = {"max_articles": count, "max_comments": count}
    systems = [
        System(name, name, work / "train", work / "train/labels.jsonl", limits) for name in [*BASELINES, "paper"]
    ]
    title = f"{part.upper()}, trained on {count:,} pairs of {source.name}"
    return [format_table(title, systems, work / "test", work, PUBLISHED[part], options)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the directory that holds weibo, netease, bq and lcqmc"
    )
    parser.add_argument("--work", type=Path, default=Path("out/paper"), help="use another one with --small")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--small", action="store_true", help="cheaper ablations and fewer question pairs, for a CPU")
    parser.add_argument("--systems", nargs="+", help="only these rows of each table, such as paper")
    parser.add_argument("--encoder", help="a directory that holds bert-base-chinese, for a machine without a network")
    parser.add_argument("--no-spark", dest="spark", action="store_false", help="call the trainer and the API directly")
    options = parser.parse_args()
    for part in options.parts:
        text = "\n".join(build_tables(part, options))
        (options.work / f"{part}.md").write_text(text, "utf-8")
        print(text, flush=True)


if __name__ == "__main__":
    main()
