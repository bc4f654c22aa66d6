"""The output's tables and views in DuckDB."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
from deltalake import DeltaTable

from newsim.analysis.formats import replace_control_characters
from newsim.analysis.views import load_view_queries
from newsim.artifact.remote import open_filesystem
from newsim.config.paths import is_local_path
from newsim.errors import InputError
from newsim.schema import tables
from newsim.scoring.stored_output import load_live_artifact, open_table, read_state, resolve_location
from newsim.scoring.thresholds import Thresholds

_MAX_ERROR_CHARACTERS = 400


@dataclass(frozen=True)
class QueryResult:
    columns: list[str]
    rows: list[tuple[Any, ...]]

    def to_records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def convert_type(spark_type: str) -> str:
    """Return DuckDB's name of `spark_type`."""
    name = re.sub(r"array<(\w+)>", r"\1[]", spark_type).replace("timestamp", "timestamptz")
    return name.replace("<", "(").replace(">", ")")


class Warehouse:
    """A snapshot of the tables, as they were when it was constructed."""

    def __init__(self, output: str, timezone: str = "Asia/Shanghai", only_comments: bool = False) -> None:
        """With `only_comments`, register comment_relevance alone and no views, which is faster."""
        self.location, self.timezone = resolve_location(output), timezone
        self.connection = duckdb.connect(
            config={"autoinstall_known_extensions": False, "python_enable_replacements": False}
        )
        self.connection.execute("SET TimeZone = ?", [timezone])
        self._has_views = not only_comments
        self.time_range: dict[str, str] = {}
        self.relations: dict[str, duckdb.DuckDBPyRelation] = {}
        self.delta_tables: dict[str, DeltaTable] = {}
        self.register_table(tables.RELEVANCE)
        self.state = read_state(self.delta_tables.get(tables.RELEVANCE), self.location)
        if only_comments:
            return
        for name in tables.COLUMNS.keys() - {tables.RELEVANCE}:
            self.register_table(name)
        for name, query in load_view_queries().items():
            self.connection.execute(f"CREATE TEMPORARY VIEW {name} AS {query}")

    def _scan_table(self, name: str, table: DeltaTable) -> duckdb.DuckDBPyRelation:
        if not is_local_path(self.location):
            return self.connection.from_arrow(table.to_pyarrow_dataset())
        # Arrow's own file system reads without going through Python.
        dataset = table.to_pyarrow_dataset(filesystem=open_filesystem(f"{self.location}/{name}"))
        rows = self.connection.from_arrow(dataset)
        paths = [f"{self.location}/{name}/{path}" for path in dataset.files]
        # DuckDB's reader filters rows several times faster, but each view would open every file, and paths are globs.
        if self._has_views or not paths or any(map(glob.has_magic, paths)):
            return rows
        files = self.connection.read_parquet(paths, union_by_name=True, hive_partitioning=False)
        # The files of an older output may lack a column, which `register_table` then adds, or store another type.
        file_types, table_types = (dict(zip(each.columns, map(str, each.types), strict=True)) for each in (files, rows))
        return files if file_types.items() <= table_types.items() else rows

    def register_table(self, name: str) -> None:
        """Register the latest version of the table `name`.

        A table that does not exist yet is empty, and a column that an older output lacks is null.
        """
        if table := open_table(self.location, name):
            self.delta_tables[name] = table
            rows = self._scan_table(name, table)
        else:
            rows = self.connection.sql("SELECT 1 LIMIT 0")
        present_names = set(map(str.lower, rows.columns))
        missing_columns = [
            f'NULL::{convert_type(data_type)} AS "{column}"'
            for column, data_type in tables.COLUMNS[name].items()
            if column not in present_names
        ]
        selection = ["*"] if table else []
        self.relations[name] = rows.project(", ".join(selection + missing_columns))
        self.connection.register(name, self.relations[name])

    def is_current(self) -> bool:
        """Return whether the comments and the articles have had no commit since they were registered."""
        return all(
            (latest := open_table(self.location, name)) and latest.version() == self.delta_tables[name].version()
            for name in self.delta_tables.keys() & {tables.RELEVANCE, tables.FEATURES}
        )

    def restrict_time_range(self, since: str | None, until: str | None) -> None:
        """Keep only the comments that were created in [`since`, `until`), which are times in the site's time zone."""
        bounds = {name: text for name, text in {"since": since, "until": until}.items() if text is not None}
        rows, microseconds = self.relations[tables.RELEVANCE], {}
        for name, text in bounds.items():
            ((microseconds[name],),) = self.execute_query("SELECT epoch_us(try_cast(? AS TIMESTAMPTZ))", [text]).rows
            if microseconds[name] is None:
                raise InputError(f"--{name}={text} is not a time; write it like 2026-03-05 or 2026-03-05T08:00")
            rows = rows.filter(f"epoch_us(created_at) {'>=' if name == 'since' else '<'} {microseconds[name]}")
        if len(bounds) == 2 and microseconds["since"] >= microseconds["until"]:
            raise InputError(f"--since={since} must be earlier than --until={until}")
        self.connection.register(tables.RELEVANCE, rows)
        self.time_range = bounds

    def get_model_directory(self, model_id: str | None = None) -> str:
        return f"{self.location}/{tables.MODELS_DIRECTORY}/{model_id or self.state.live_model_id}"

    def execute_query(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> QueryResult:
        try:
            cursor = self.connection.execute(sql, parameters)
            return QueryResult([column[0] for column in cursor.description or []], cursor.fetchall())
        except duckdb.Error as error:
            # DuckDB's message may quote a cell.
            cause = replace_control_characters(str(error).partition("\n\n")[0])[:_MAX_ERROR_CHARACTERS]
            raise InputError(f"the query failed: {cause}; SHOW TABLES lists the tables and views") from error

    def get_thresholds(self) -> tuple[float, float] | None:
        """Return the flag threshold and the hiding threshold of the stored verdicts."""
        if thresholds := self.state.thresholds:
            return thresholds["relevant_from"], thresholds["hide_below"]
        # Format 1 has them only in its runs.
        sql = (
            "SELECT threshold, hide_threshold FROM scoring_runs WHERE threshold IS NOT NULL AND status "
            "IN ('succeeded', 'alarm') ORDER BY started_at DESC LIMIT 1"
        )
        return next(iter(self.execute_query(sql).rows), None)

    def read_all_thresholds(self) -> Thresholds:
        if self.state.thresholds:
            return Thresholds(**self.state.thresholds)
        empty_below = load_live_artifact(self.location, self.state).manifest.calibration.threshold
        return Thresholds(*(self.get_thresholds() or (empty_below, 0.0)), empty_below)


def connect(output: str | os.PathLike[str], timezone: str = "Asia/Shanghai") -> duckdb.DuckDBPyConnection:
    """Return a DuckDB connection with the tables and views of the directory `output`, as they are now."""
    return Warehouse(os.fspath(output), timezone).connection
