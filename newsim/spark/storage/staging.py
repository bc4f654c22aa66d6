"""Results that are computed once and read several times."""

from dataclasses import dataclass

from pyspark.sql import DataFrame

from newsim.spark.runtime.hadoop_path import HadoopPath

# Dictionaries and statistics cost more to build than they save in a file that is soon deleted.
_PARQUET_OPTIONS = dict.fromkeys(
    ["parquet.enable.dictionary", "parquet.column.statistics.enabled", "parquet.size.statistics.enabled"], "false"
)


@dataclass(frozen=True)
class Staging:
    """Materialises DataFrames as files in `directory`, which outlive a lost executor, or else as local checkpoints."""

    directory: HadoopPath | None = None

    def materialize_dataframe(self, rows: DataFrame, name: str, partition_by: str | None = None) -> DataFrame:
        if self.directory is None:
            return rows.localCheckpoint()
        target = self.directory / name
        rows.write.options(**_PARQUET_OPTIONS).parquet(target.uri, mode="overwrite", partitionBy=partition_by)
        return rows.sparkSession.read.schema(rows.schema).parquet(target.escaped_uri)
