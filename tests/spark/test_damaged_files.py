"""The readers' invariant: damage to a file loses no other comment, unless the input is refused."""

import csv
import gzip
import io
import json
import random

import pandas as pd
import pytest

from newsim.errors import InputError
from tests.spark.readers import collect_values, read_input

COLUMNS = ["comment_id", "article_id", "text", "created_at"]
DAMAGES = ("truncate", "append", "truncate and append", "corrupt")


def generate_comments(rng, start_index, characters):
    return [
        (
            f"c{index}",
            f"a{index % 3}",
            "".join(["好", *rng.choices(characters, k=rng.randint(0, 12)), "对"]),
            "2026-03-05",
        )
        for index in range(start_index, start_index + 30)
    ]


def encode_csv(comment, delimiter=","):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerow(comment)
    return buffer.getvalue()


def encode_json(comment, **options):
    return json.dumps(dict(zip(COLUMNS, comment, strict=True)), ensure_ascii=False, **options)


# Each format's prefix, record encoder, separator and suffix.
TEXT_FORMATS = {
    "c.csv": (encode_csv(COLUMNS), encode_csv, "", ""),
    "c.tsv": (encode_csv(COLUMNS, "\t"), lambda comment: "\t".join(comment) + "\n", "", ""),
    "c.jsonl": ("", lambda comment: encode_json(comment) + "\n", "", ""),
    "c.json": ('{"data": [\n', lambda comment: encode_json(comment, indent=1), ",\n", "]}\n"),
}
BINARY_FORMATS = ("c.jsonl.gz", "c.parquet", "c.orc", "c.xlsx")


def encode_file(name, comments):
    """Return the file's bytes, and the byte range that each comment depends on."""
    if name in TEXT_FORMATS:
        prefix, encode_record, separator, suffix = TEXT_FORMATS[name]
        content, ranges = prefix.encode(), {}
        for comment in comments:
            content += separator.encode() * bool(ranges)
            record = encode_record(comment).encode()
            ranges[comment] = range(len(content), len(content) + len(record))
            content += record
        return content + suffix.encode(), ranges
    frame, buffer = pd.DataFrame(comments, columns=COLUMNS), io.BytesIO()
    if name == "c.jsonl.gz":
        buffer.write(gzip.compress(encode_file("c.jsonl", comments)[0], mtime=0))
    else:
        {"c.parquet": frame.to_parquet, "c.orc": frame.to_orc, "c.xlsx": frame.to_excel}[name](buffer, index=False)
    return buffer.getvalue(), dict.fromkeys(comments, range(0))


def check_damaged_file(spark, path, damage, seed):
    rng = random.Random(f"{path.name} {damage} {seed}")
    characters = '地铁 ,"{}[]:😢a1' + ("" if path.name == "c.tsv" else "\n\t")
    content, ranges = encode_file(path.name, generate_comments(rng, 0, characters))
    index = rng.randrange(len(content) // 4, len(content))
    if damage == "corrupt":
        content = content[:index] + rng.choice([b"\n", b'"', b",", b"\xff", b"}", b"x"]) + content[index + 1 :]
        survivors = {comment for comment, byte_range in ranges.items() if index not in byte_range}
    elif "truncate" in damage:
        content = content[:index]
        survivors = {comment for comment, byte_range in ranges.items() if byte_range.stop <= index}
    else:
        survivors = set(ranges)
    if "append" in damage:
        appended_content, appended_ranges = encode_file(path.name, generate_comments(rng, 100, characters))
        content, survivors = content + appended_content, survivors | set(appended_ranges)
    path.write_bytes(content)
    try:
        validated_input = read_input(spark, path)
    except InputError as refusal:
        assert path.name in str(refusal)
        assert not (damage == "append" and path.name in TEXT_FORMATS)
        return
    actual = set(collect_values(validated_input, *COLUMNS[:3]))
    missing = {comment[:3] for comment in survivors} - actual
    # Parquet as pandas writes it has no checksum, so a changed byte can change a value unnoticed.
    is_unchecked = damage == "corrupt" and path.suffix in (".parquet", ".orc")
    assert validated_input.row_count == len(survivors) if is_unchecked else not missing


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", [*TEXT_FORMATS, *BINARY_FORMATS])
def test_surviving_comments_are_read_or_the_file_is_refused(spark, tmp_path, name, damage):
    check_damaged_file(spark, tmp_path / name, damage, 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 6))
@pytest.mark.parametrize("damage", ["truncate and append", "corrupt"])
@pytest.mark.parametrize("name", ["c.csv", "c.tsv", "c.jsonl"])
def test_line_formats_with_more_seeds(spark, tmp_path, name, damage, seed):
    check_damaged_file(spark, tmp_path / name, damage, seed)
