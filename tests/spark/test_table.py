from deltalake import DeltaTable

from newsim.schema import tables
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.storage.table import Table


def test_vacuum_runs_only_when_a_partition_has_an_unreferenced_file(spark, tmp_path):
    directory, lease_checks = tmp_path / tables.MODEL_SCORES, []
    table = Table(HadoopPath(spark, str(directory)), lambda: lease_checks.append(True))
    rows = table.build_rows([{"comment_id": "1", "model_id": "a"}])
    table.append(rows)
    lease_checks.clear()
    table.vacuum(all_old_versions=True)
    assert not lease_checks

    table.replace_partition(rows, "a")
    assert len(list(directory.glob("model_id=a/*.parquet"))) == 2
    table.vacuum(all_old_versions=True)
    assert list(map(str, directory.glob("model_id=a/*.parquet"))) == DeltaTable(directory).file_uris()
