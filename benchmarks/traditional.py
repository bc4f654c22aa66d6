"""How many flags change when an archive is converted to Traditional characters."""

import argparse
from pathlib import Path

import opencc
import pandas as pd

from newsim import load_model
from newsim.text.cleaning import clean_article, clean_comment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument(
        "--archive", type=Path, required=True, help="a directory with articles.jsonl and comments.jsonl"
    )
    options = parser.parse_args()
    articles, comments = (
        pd.read_json(options.archive / f"{name}.jsonl", lines=True, dtype=str) for name in ("articles", "comments")
    )
    pairs = comments.merge(articles, on="article_id")[["title", "body", "text"]]
    model = load_model(options.model)

    def cleaned(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(
            title=rows.title.map(clean_article), body=rows.body.map(clean_article), text=rows.text.map(clean_comment)
        )

    original = cleaned(pairs)
    for script in ("s2t", "s2tw"):
        converted = pairs.map(opencc.OpenCC(script).convert)
        # The model sees only cleaned text, so pairs that clean alike score alike.
        differs = (cleaned(converted) != original).any(axis=1)
        before, after = (model.score_pairs(rows[differs].itertuples(index=False)) for rows in (pairs, converted))
        changed = sum(first.verdict != second.verdict for first, second in zip(before, after, strict=True))
        print(
            f"{script}: {differs.sum():,} of {len(pairs):,} pairs clean differently; "
            f"{changed} flags change ({changed / len(pairs):.2%})"
        )


if __name__ == "__main__":
    main()
