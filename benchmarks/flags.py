"""Score whole archives from nothing with the default settings, and measure the flags against held-back labels.

A finished output in the work directory is reused, so delete it to train again.
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from deltalake import DeltaTable

from benchmarks.job import build_job_command
from newsim import load_model
from newsim.config.scoring import ScoringSettings
from newsim.context.features import SHORT_COMMENT_CHARACTERS
from newsim.evaluation.flags import compute_flag_metrics
from newsim.evaluation.metrics import compute_auc
from newsim.evaluation.summary import compute_bootstrap_intervals

SITES = ["forum", "daily"]
PARTS = ["train", "dev", "test"]
COMMENT_COLUMNS = ["comment_id", "article_id", "parent_id", "created_at", "text"]


def read_jsonl(path: Path) -> pd.DataFrame:
    return pd.read_json(path, lines=True, dtype=False, convert_dates=False)


def read_labels(site_directory: Path, parts: list[str]) -> pd.DataFrame:
    return pd.concat([read_jsonl(site_directory / f"labels-{part}.jsonl") for part in parts], ignore_index=True)


def write_comments(site_directory: Path, path: Path) -> None:
    """Write the archive with the sampled negatives added as rows, and without their originals."""
    comments, labels = read_jsonl(site_directory / "comments.jsonl.gz"), read_labels(site_directory, PARTS)
    negatives = labels[labels.origin != "own"]
    rows = pd.concat([comments[~comments.text.isin(negatives.text)], negatives])
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.filter(COMMENT_COLUMNS).to_json(path, orient="records", lines=True, force_ascii=False)


def score_archive(site_directory: Path, work_directory: Path, base_model: Path | None = None) -> pd.DataFrame:
    """With `base_model`, first continue its training on the labels of the part `train`."""
    comments, output, done_marker = (work_directory / name for name in ("comments.jsonl", "tables", "done"))
    if not done_marker.exists():
        write_comments(site_directory, comments)
        inputs = ["--articles", site_directory / "articles.jsonl.gz", "--comments", comments]
        if base_model:
            model, labels = work_directory / "model", site_directory / "labels-train.jsonl"
            options = ["--recipe", "pruned", "--from-model", base_model, "--labels", labels, "--output", model]
            subprocess.run(build_job_command(*inputs, *options, script_name="train_model.py"), check=True)
            inputs += ["--model", model]
        subprocess.run(build_job_command(*inputs, "--output", output), check=True)
        done_marker.touch()
    columns = ["comment_id", "verdict", "score", "safe_to_hide", "model_id"]
    return DeltaTable(output / "comment_relevance").to_pyarrow_dataset().to_table(columns=columns).to_pandas()


def compute_metrics(rows: pd.DataFrame) -> dict[str, float | None]:
    relevant, off_topic = rows[rows.label], rows[rows.kind == "off_topic"]
    groups = {
        "replies": relevant.parent_id.notna(),
        "short comments": relevant.text.str.len() <= SHORT_COMMENT_CHARACTERS,
        "criticism": relevant.tone == "criticism",
        "praise": relevant.tone == "praise",
    }
    flag_metrics = compute_flag_metrics(rows, ScoringSettings().off_topic_share)
    return {
        "false positive rate": flag_metrics["false_positive_rate"],
        "recall": flag_metrics["recall"],
        "precision at 4%": flag_metrics["precision"],
        "recall at 1%": (off_topic.score < np.quantile(relevant.score, 0.01)).mean(),
        "AUC, relevant against off topic": compute_auc(relevant.score.to_numpy(), off_topic.score.to_numpy()),
        **{
            f"false positive rate on {name}": (relevant.verdict[mask] == "off_topic").mean()
            for name, mask in groups.items()
        },
    }


def format_count(matches: pd.Series) -> str:
    return f"{matches.sum():,} of {len(matches):,}"


def get_model_directory(work_directory: Path, scored: pd.DataFrame) -> Path:
    return work_directory / "tables/models" / scored.model_id.iloc[0]


def measure_site(site: str, options: argparse.Namespace) -> dict[str, str]:
    data_directory, work_directory, parts = options.data, options.work / site, options.parts
    scored = score_archive(data_directory / site, work_directory)
    if options.labelled:
        base_model, work_directory = get_model_directory(work_directory, scored), work_directory / "labelled"
        scored = score_archive(data_directory / site, work_directory, base_model)
    labels = read_labels(data_directory / site, parts)
    labels = labels.reindex(columns=labels.columns.union(["parent_id", "tone"])).astype({"label": bool})
    rows = labels.merge(scored, on="comment_id")
    metrics = compute_metrics(rows)
    intervals = compute_bootstrap_intervals(rows, lambda indices: compute_metrics(rows.iloc[indices]))
    cells = {
        name: "{:.3f} ({:.3f} to {:.3f})".format(metrics[name], *intervals[name]) if name in intervals else ""
        for name in metrics
    }
    own_off_topic = rows[(rows.kind == "off_topic") & (rows.origin == "own")]
    cells["the site's own off-topic comments flagged"] = format_count(own_off_topic.verdict == "off_topic")
    cells["relevant comments `safe_to_hide`"] = format_count(rows.safe_to_hide[rows.label])
    if parts == ["test"]:
        articles, probes = (read_jsonl(data_directory / f"netease/{name}.jsonl") for name in ("articles", "labels"))
        adverts = probes[probes.origin.str.startswith("advert")].merge(articles, on="article_id")
        model = load_model(get_model_directory(work_directory, scored))
        judgements = model.score_pairs(zip(adverts.title, adverts.body, adverts.text, strict=True))
        cells["the probes' adverts `safe_to_hide`"] = format_count(pd.Series([j.safe_to_hide for j in judgements]))
    cells["the whole archive flagged"] = format_count(scored.verdict == "off_topic")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory that holds forum, daily and netease")
    parser.add_argument("--work", type=Path, default=Path("out/flags"))
    parser.add_argument("--sites", nargs="+", choices=SITES, default=SITES)
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=["test"], help="use train and dev to compare ideas"
    )
    parser.add_argument("--labelled", action="store_true", help="continue training on the labels of the part train")
    options = parser.parse_args()
    columns = {site: measure_site(site, options) for site in options.sites}
    table = pd.DataFrame(columns)
    lines = [["", *(f"`{site}`" for site in table)], ["---"] * (len(columns) + 1), *table.itertuples()]
    print("".join(f"| {' | '.join(line)} |\n" for line in lines))


if __name__ == "__main__":
    main()
