"""Outputs for tests and benchmarks that start no JVM: a stored output, and generated comments appended to it."""

import shutil
from pathlib import Path

import duckdb
from deltalake import DeltaTable, write_deltalake

STORED = Path(__file__).parents[1] / "stored"
THRESHOLD = 0.4  # of the stored output
_ROWS_PER_FILE = 100_000


def append_rows(output_directory, table_name, sql):
    """Append the result of `sql`, with null in the columns that it lacks."""
    table, connection = DeltaTable(output_directory / table_name), duckdb.connect()
    schema = table.to_pyarrow_dataset().schema
    connection.register("empty", schema.empty_table())
    rows = connection.sql(f"FROM empty UNION ALL BY NAME ({sql})").to_arrow_table()
    write_deltalake(table, rows.select(schema.names).cast(schema), mode="append")


def create_output(output_directory, comment_count, flagged_fraction=0.25):
    """Replace the stored comments with g0, g1 and so on, in threads of 40, with scores spread over each verdict."""
    shutil.copytree(STORED / "tables-format-2", output_directory)
    for table_name in ("comment_relevance", "article_features"):
        DeltaTable(output_directory / table_name).delete()
    shutil.rmtree(output_directory / "overrides")
    (model_directory,) = (output_directory / "models").iterdir()
    han_text = "array_to_string(list_transform(range({}), lambda k: chr(19968 + (hash(i, k) % 3000)::INT)), '')"
    for start in range(0, comment_count, _ROWS_PER_FILE):
        end = min(comment_count, start + _ROWS_PER_FILE)
        append_rows(
            output_directory,
            "comment_relevance",
            f"""SELECT 'g' || i AS comment_id, 'a' || i // 40 AS article_id, 'u' || i % 1000 AS author_id,
                       '地铁' || {han_text.format(28)} AS text,
                       CASE WHEN i % 40 > 30 THEN 'g' || i - 7 END AS parent_id,
                       DATE '2026-03-01' + (i * 30 // {comment_count})::INT AS created_on,
                       (created_on || ' 07:00+08')::TIMESTAMPTZ AS created_at, i * 0.6180339887 % 1 AS quantile,
                       quantile >= {flagged_fraction} AS is_relevant,
                       if(is_relevant, 'relevant', 'off_topic') AS verdict,
                       if(is_relevant, {THRESHOLD} + {1 - THRESHOLD} * quantile,
                          {THRESHOLD / flagged_fraction} * quantile)::DOUBLE AS score,
                       false AS safe_to_hide, false AS looks_empty, '{model_directory.name}' AS model_id
                FROM range({start}, {end}) AS t(i)""",
        )
        append_rows(
            output_directory,
            "article_features",
            f"""SELECT 'a' || i AS article_id, '地铁新闻第' || i || '篇' AS title, {han_text.format(800)} AS body,
                       body AS clean_body, ['地铁'] AS keywords, ['本地', '体育'][i % 2 + 1] AS channel
                FROM range({start // 40}, {-(-end // 40)}) AS t(i)""",
        )
    return output_directory
