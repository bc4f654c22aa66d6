import os
import shutil
import subprocess
import tempfile
from datetime import datetime, timezone
from pathlib import Path

import pytest

from newsim.spark.runtime.jars import fetch_jar
from tests.slow.processes import build_submit_command, find_free_port, run_to_completion, start_process_group
from tests.tiny_models import INPUTS, read_jsonl

PASSWORD = "correct-horse-4711"
INITDB = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not INITDB, reason="the PostgreSQL server is not installed")]


@pytest.fixture(scope="module")
def url():
    port, tools = find_free_port(), Path(INITDB).resolve().parent
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        Path(directory, "password").write_text(PASSWORD)

        def run_tool(tool, *arguments, **options):
            user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
            subprocess.run(
                [tools / tool, *arguments],
                check=True,
                cwd=directory,
                user=user,
                env={"PGPASSWORD": PASSWORD},
                **options,
            )

        run_tool("initdb", "-D", "data", "-U", "reader", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8")
        run_tool(
            "pg_ctl", "-D", "data", "-l", "data/log", "-o", f"-p {port} -h 127.0.0.1 -k {directory}", "-w", "start"
        )
        try:
            table = (
                "CREATE TABLE flat (comment_id text, article_id text, text text, "
                "created_at timestamp, title text, body text, n serial)"
            )
            copy = (
                "COPY flat (comment_id, article_id, text, created_at, title, "
                "body) FROM STDIN CSV HEADER ENCODING 'UTF8'"
            )
            run_tool(
                "psql",
                "-h",
                "127.0.0.1",
                "-p",
                str(port),
                "-U",
                "reader",
                "postgres",
                "-c",
                table,
                "-c",
                copy,
                input=(INPUTS / "flat.csv").read_bytes(),
            )
            yield f"jdbc:postgresql://127.0.0.1:{port}/postgres"
        finally:
            run_tool("pg_ctl", "-D", "data", "-m", "immediate", "stop")


def test_a_database_is_read_exactly_and_its_password_goes_nowhere(url, harness):
    driver = ["--driver-class-path", fetch_jar("org.postgresql:postgresql:42.7.4")]
    sources = [
        "--articles",
        f"{url}?user=reader&password={PASSWORD}",
        "--comments",
        url,
        "--set=input.articles.table=flat",
    ]
    login = [
        f"--set=input.comments.{pair}"
        for pair in ("table=flat", "user=reader", "password_env=SECRET", "partition_column=n")
    ]
    command = build_submit_command(*sources, *login, "--model", harness.model, "--output", harness.output, spark=driver)
    run_to_completion(command, harness.directory / "log", SECRET=PASSWORD, TZ="America/Denver")
    rows = harness.read_comments()
    assert {key: row["text"] for key, row in rows.items()} == {
        row["comment_id"]: row["text"] for row in read_jsonl(INPUTS / "comments.jsonl")
    }
    assert rows["0012"]["created_at"] == datetime(2026, 3, 15, 2, tzinfo=timezone.utc)

    with start_process_group(
        [*command, "--set=input.articles.table=absent"], harness.directory / "failed", SECRET=PASSWORD
    ) as process:
        assert process.wait(300) == 2
    assert "absent" in (harness.directory / "failed").read_text()
    assert PASSWORD not in str(harness.read_rows("scoring_runs"))
    assert not [
        file for file in harness.directory.rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()
    ]
