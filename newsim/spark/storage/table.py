"""One Delta table of the output."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from delta.tables import DeltaMergeBuilder, DeltaTable
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from newsim.errors import InputError, NewsimError
from newsim.schema import tables
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.sources.frames import quote_identifier

# Delta copies each file's minimum and maximum values into its log, which VACUUM keeps. So: no text and no ids.
_STATISTICS_COLUMNS = ("run_id", "created_at", "created_on", "score", "started_at", "updated_at", "cursor")
_DEFAULT_FILE_RETENTION_HOURS = 7 * 24
_DEFAULT_LOG_RETENTION_HOURS = 30 * 24
_DEFAULT_CHECKPOINT_INTERVAL = 10


def _list_data_file_names(directory: HadoopPath) -> Iterator[str]:
    for entry in directory.list_children():
        if entry.is_directory and entry.path.name != "_delta_log":
            yield from _list_data_file_names(entry.path)
        elif not entry.path.name.startswith("_"):
            yield entry.path.name


class Table:
    """`before_commit` raises if this run may no longer write."""

    def __init__(self, location: HadoopPath, before_commit: Callable[[], None]) -> None:
        self.location, self.name, self._before_commit = location, location.name, before_commit
        self._spark, self.column_types = location.spark, tables.COLUMNS[location.name]
        self._partition_columns = ["model_id"] if self.name == tables.MODEL_SCORES else None
        self._properties: dict[str, str] = {}
        # Read in place of the stored rows. A dry run sets it to see an old format as migrated.
        self.substitute_rows: DataFrame | None = None

    @property
    def _delta_table(self) -> DeltaTable:
        return DeltaTable.forPath(self._spark, self.location.uri)

    @property
    def _sql_name(self) -> str:
        return f"delta.{quote_identifier(self.location.uri)}"

    @property
    def properties(self) -> dict[str, str]:
        """Empty if the table does not exist. Raises InputError for a table of another program or a later format."""
        if not self._properties and self.location.exists() and DeltaTable.isDeltaTable(self._spark, self.location.uri):
            properties = dict(map(tuple, self._spark.sql(f"SHOW TBLPROPERTIES {self._sql_name}").collect()))
            tables.check_format(properties, str(self.location))
            self._properties = properties
        return self._properties

    @property
    def format_properties(self) -> dict[str, str]:
        statistics_columns = [name for name in _STATISTICS_COLUMNS if name in self.column_types]
        return {
            tables.FORMAT_PROPERTY: str(tables.FORMAT_VERSION),
            "delta.dataSkippingStatsColumns": ",".join(statistics_columns),
            "delta.enableDeletionVectors": "false",
        }

    def exists(self) -> bool:
        return bool(self.properties)

    def build_rows(self, records: Sequence[Mapping[str, Any]]) -> DataFrame:
        """Convert JSON-serialisable `records` to this table's columns, without starting a Python worker."""
        fields = ", ".join(f"`{name}`: {data_type}" for name, data_type in self.column_types.items())
        parsed = F.from_json(F.lit(json.dumps(records)), f"array<struct<{fields}>>")
        return self._spark.range(0, 1, 1, 1).select(F.inline(parsed))

    def read(self) -> DataFrame:
        """Return the current rows, or an empty DataFrame if the table does not exist."""
        if self.substitute_rows is not None:
            return self.substitute_rows
        return self._delta_table.toDF() if self.exists() else self.build_rows([]).limit(0)

    def read_version(self) -> int:
        return int(self._delta_table.history(1).collect()[0]["version"])

    def create(self, properties: Mapping[str, str] | None = None) -> None:
        if self.exists():
            return
        self._before_commit()
        builder = DeltaTable.createIfNotExists(self._spark).location(self.location.uri).addColumns(self.read().schema)
        all_properties = self.format_properties | dict(properties or {})
        for key, value in all_properties.items():
            builder = builder.property(key, value)
        (builder.partitionedBy(self._partition_columns) if self._partition_columns else builder).execute()
        self._properties = all_properties

    def set_properties(self, properties: Mapping[str, str]) -> None:
        """Commit those `properties` that differ. They are newsim's own ids and numbers, never users' text."""
        if changed := {key: value for key, value in properties.items() if self.properties.get(key) != value}:
            self._before_commit()
            pairs = ", ".join(f"'{key}' = '{value}'" for key, value in changed.items())
            self._spark.sql(f"ALTER TABLE {self._sql_name} SET TBLPROPERTIES ({pairs})")
            self._properties.update(changed)

    def find_missing_kept_columns(self, kept_types: Mapping[str, str]) -> dict[str, str]:
        """Return the user's pass-through columns that the table lacks. Raise InputError if one conflicts."""
        if not kept_types:
            return {}
        existing = {name.lower(): (name, data_type) for name, data_type in self.read().dtypes}
        for name, data_type in kept_types.items():
            if name.lower() in self.column_types or existing.get(name.lower(), (name, data_type)) != (name, data_type):
                raise InputError(
                    f"{self.name} already has a column {' '.join(existing[name.lower()])}; "
                    f"keep {name} under another name"
                )
        return {name: data_type for name, data_type in kept_types.items() if name.lower() not in existing}

    def add_columns(self, column_types: Mapping[str, str]) -> None:
        self._before_commit()
        columns = ", ".join(f"{quote_identifier(name)} {data_type}" for name, data_type in column_types.items())
        self._spark.sql(f"ALTER TABLE {self._sql_name} ADD COLUMNS ({columns})")

    def add_kept_columns(self, kept_types: Mapping[str, str]) -> None:
        if missing := self.find_missing_kept_columns(kept_types):
            self.add_columns(missing)

    def _select_table_columns(self, rows: DataFrame) -> DataFrame:
        """Select exactly the table's columns from `rows`, with null for those that `rows` lacks."""
        values = {name: quote_identifier(name) for name in rows.columns}
        return rows.selectExpr(
            *(
                f"CAST({values.get(name, 'NULL')} AS {data_type}) AS {quote_identifier(name)}"
                for name, data_type in self.read().dtypes
            )
        )

    def _write(self, rows: DataFrame, mode: str, transaction_id: str | None, **options: str) -> None:
        """Delta ignores a write whose `transaction_id` it has already committed."""
        self._before_commit()
        if transaction_id:
            options |= {"txnAppId": transaction_id, "txnVersion": "0"}
        rows.write.options(**options).save(self.location.uri, "delta", mode, self._partition_columns)

    def append(self, rows: DataFrame, transaction_id: str | None = None) -> None:
        self.create()
        self._write(self._select_table_columns(rows), "append", transaction_id)

    def overwrite(self, rows: DataFrame, transaction_id: str | None = None) -> None:
        """Replace the rows and the schema in one commit."""
        self.create()
        self._write(rows, "overwrite", transaction_id, overwriteSchema="true")

    def replace_partition(self, rows: DataFrame, model_id: str) -> None:
        self.create()
        self._write(self._select_table_columns(rows), "overwrite", None, replaceWhere=f"model_id = '{model_id}'")

    def _merge(self, rows: DataFrame, keys: tuple[str, ...]) -> DeltaMergeBuilder:
        self._before_commit()
        condition = " AND ".join(f"old.{key} = new.{key}" for key in keys)
        return self._delta_table.alias("old").merge(rows.alias("new"), condition)

    def upsert(self, rows: DataFrame, *keys: str) -> None:
        self._merge(self._select_table_columns(rows), keys).whenMatchedUpdateAll().whenNotMatchedInsertAll().execute()

    def delete_keys(self, keys: DataFrame, key: str) -> None:
        """Delete the rows whose `key` is in `keys`, by MERGE, because a DELETE would write the ids into the log."""
        if self.exists():
            self._merge(keys.select(key).distinct(), (key,)).whenMatchedDelete().execute()

    def update(self, condition: Column, values: Mapping[str, Column]) -> None:
        self._before_commit()
        self._delta_table.update(condition, dict(values))

    def delete(self, condition: Column) -> None:
        self._before_commit()
        self._delta_table.delete(condition)

    def compact(self) -> None:
        self._before_commit()
        self._delta_table.optimize().executeCompaction()

    def set_retention(self, retention_hours: int) -> None:
        """Keep old versions readable for `retention_hours`. Delta 4.1 and later ignore the hours given to VACUUM."""
        file_retention = "delta.deletedFileRetentionDuration"
        if retention_hours != _DEFAULT_FILE_RETENTION_HOURS or file_retention in self.properties:
            log_hours = max(retention_hours, _DEFAULT_LOG_RETENTION_HOURS)
            self.set_properties(
                {
                    file_retention: f"interval {retention_hours} hours",
                    "delta.logRetentionDuration": f"interval {log_hours} hours",
                }
            )

    def _has_unreferenced_files(self) -> bool:
        names = set(_list_data_file_names(self.location))
        return bool(names and names - {uri.rpartition("/")[2] for uri in self._delta_table.toDF().inputFiles()})

    def vacuum(self, all_old_versions: bool = False) -> None:
        """Delete the files of the versions older than the table's retention, or of all old versions."""
        # VACUUM runs several Spark jobs even if the current version has every file.
        if self._has_unreferenced_files():
            self._before_commit()
            self._delta_table.vacuum(0.0 if all_old_versions else None)

    def truncate_log(self, properties: Mapping[str, str]) -> None:
        """Write a checkpoint, delete the log entries before it, and then commit `properties`."""
        self._before_commit()
        self._spark.sql(f"ALTER TABLE {self._sql_name} SET TBLPROPERTIES ('delta.checkpointInterval' = '1')")
        self._properties["delta.checkpointInterval"] = "1"
        version = f"{self.read_version():020}"
        log_files = [entry.path for entry in (self.location / "_delta_log").list_children()]
        if not any(file.name.startswith(f"{version}.checkpoint") for file in log_files):
            raise NewsimError(f"Delta wrote no checkpoint for {self.location}; rerun the command")
        for file in log_files:
            if file.name[:20].isdecimal() and file.name[:20] < version:
                file.delete()
        self.set_properties({"delta.checkpointInterval": str(_DEFAULT_CHECKPOINT_INTERVAL), **properties})
