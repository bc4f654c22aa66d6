"""Run the Spark and Delta operations that the commands use, so that the JVM loads their classes for archiving."""

import tempfile

from delta.tables import DeltaTable
from pyspark.sql import Window
from pyspark.sql import functions as F

from newsim.spark.runtime.session import start_spark


def run_warmup_queries(directory: str) -> None:
    spark = start_spark("UTC")
    rows = spark.range(4).withColumns({"text": F.sha2(F.col("id").cast("string"), 256), "at": F.current_timestamp()})
    for file_format in ("json", "csv", "parquet"):
        rows.write.save(f"{directory}/{file_format}", file_format)
        rows = spark.read.load(f"{directory}/{file_format}", file_format, rows.schema)
    table = DeltaTable.createIfNotExists(spark).location(f"{directory}/delta").addColumns(rows.schema).execute()
    rows.write.save(f"{directory}/delta", "delta", mode="append")
    merge = table.alias("old").merge(rows.alias("new"), "old.id = new.id")
    merge.whenMatchedUpdateAll().whenNotMatchedInsertAll().execute()
    ranked = table.toDF().withColumn("rank", F.row_number().over(Window.partitionBy("id").orderBy("at")))
    joined = ranked.join(rows.groupBy("id").count(), "id", "left").repartition(2, "id").sortWithinPartitions("id")
    joined.mapInPandas(lambda batches: batches, joined.schema).collect()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_warmup_queries(temporary_directory)
