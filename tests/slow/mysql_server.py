"""A real MySQL server on loopback. `mysqld` comes from the PATH; conda-forge's package is mysql-server."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pymysql
import pytest

from tests.slow.processes import find_free_port, is_listening, start_process_group, wait_until

MYSQLD = shutil.which("mysqld")
DRIVER_COORDINATE = "com.mysql:mysql-connector-j:8.4.0"
DATABASE, USER, PASSWORD = "news", "site", "correct-horse-4711"

requires_mysql = pytest.mark.skipif(not MYSQLD, reason="mysqld is not on the PATH")


@dataclass(frozen=True)
class MySqlServer:
    port: int

    @property
    def url(self):
        return f"jdbc:mysql://127.0.0.1:{self.port}/{DATABASE}"

    def connect(self, autocommit=True):
        return pymysql.connect(
            host="127.0.0.1", port=self.port, user=USER, password=PASSWORD, database=DATABASE, autocommit=autocommit
        )

    def execute_sql(self, *statements):
        """Run `statements` in one session, and return the rows of the last as tuples."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())


@contextmanager
def start_mysql_server():
    """Start an empty server in the time zone +08:00, with a permissive sql_mode that accepts zero dates."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory, port = Path(directory_name), find_free_port()
        (directory / "init.sql").write_text(
            f"CREATE DATABASE {DATABASE};\n"
            f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON {DATABASE}.* TO {USER};\n"
        )
        command = [Path(MYSQLD).resolve(), "--no-defaults", "--user=root", f"--datadir={directory}/data"]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
        command += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={directory}/socket", "--mysqlx=OFF"]
        command += ["--default-time-zone=+08:00", "--sql-mode=", "--skip-log-bin", f"--init-file={directory}/init.sql"]
        with start_process_group(command, log := directory / "log") as process:
            wait_until(lambda: "ready for connections" in log.read_text() or process.poll() is not None, 120, 0.2)
            assert is_listening(port), log.read_text()
            yield MySqlServer(port)
