import pytest
from pyarrow import fs

from newsim import load_model
from tests.analysis.outputs import STORED, THRESHOLD
from tests.analysis.test_review import create_client, list_ids, post_decision
from tests.harness import read_table_rows
from tests.slow.s3_server import start_s3_server

pytestmark = pytest.mark.slow


def test_a_decision_is_saved_on_s3_without_a_jvm(tmp_path, monkeypatch):
    stored = STORED / "tables-format-2"
    with start_s3_server(tmp_path) as (s3, aws_environment):
        for name, value in aws_environment.items():
            monkeypatch.setenv(name, value)
        for file in filter(lambda path: path.is_file(), stored.rglob("*")):
            fs.copy_files(str(file), f"news/out/{file.relative_to(stored)}", destination_filesystem=s3)

        assert load_model("s3a://news/out").threshold == THRESHOLD
        client = create_client("s3a://news/out")
        comment_id = list_ids(client, "/sample")[0]
        rows = [row for row in read_table_rows(stored) if row["comment_id"] == comment_id]
        assert post_decision(client, rows, "relevant", is_sample=True).status_code == 200
        assert comment_id not in list_ids(create_client("s3a://news/out"), "/sample")
