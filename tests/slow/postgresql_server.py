"""A real PostgreSQL server on loopback, with the interface of mysql_server.py."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

from tests.slow.mysql_server import DATABASE, PASSWORD, USER
from tests.slow.processes import find_free_port

INITDB = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)

requires_postgresql = pytest.mark.skipif(not INITDB, reason="the PostgreSQL server is not installed")


@dataclass(frozen=True)
class PostgreSqlServer:
    port: int

    def execute_sql(self, *statements, database=DATABASE):
        """Run `statements` in one session, and return the rows of the last as tuples."""
        login = {"user": USER, "password": PASSWORD, "dbname": database}
        with psycopg.connect(host="127.0.0.1", port=self.port, autocommit=True, **login) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []


@contextmanager
def start_postgresql_server():
    server, tools = PostgreSqlServer(find_free_port()), Path(INITDB).resolve().parent
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        Path(directory, "password").write_text(PASSWORD)

        def run_tool(tool, *arguments):
            user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
            subprocess.run([tools / tool, "-D", "data", *arguments], check=True, cwd=directory, user=user, env={})

        run_tool("initdb", "-U", USER, "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync")
        run_tool("pg_ctl", "-l", "data/log", "-o", f"-p {server.port} -h 127.0.0.1 -k {directory}", "-w", "start")
        try:
            server.execute_sql(f"CREATE DATABASE {DATABASE}", database="postgres")
            yield server
        finally:
            run_tool("pg_ctl", "-m", "immediate", "stop")
