"""newsim's two tables in the site's MySQL or PostgreSQL: the flags, and how far they follow the change feed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import OperationalError, ProgrammingError, SQLAlchemyError

from newsim.config.settings import PublishSettings
from newsim.errors import NewsimError

# The table comment by which newsim knows its own tables. Changing it would disown the existing ones.
_OWNERSHIP_COMMENT = "Written by newsim"
_CONNECT_TIMEOUT_SECONDS, _STATEMENT_TIMEOUT_SECONDS = 20, 600
_DRIVERS: dict[str, tuple[str, dict[str, Any]]] = {
    "mysql": ("pymysql", {"read_timeout": _STATEMENT_TIMEOUT_SECONDS, "write_timeout": _STATEMENT_TIMEOUT_SECONDS}),
    "postgresql": ("psycopg", {"tcp_user_timeout": _STATEMENT_TIMEOUT_SECONDS * 1000, "client_encoding": "utf8"}),
}


class PublishError(NewsimError):
    """The database is unchanged, and the next run tries again."""


@dataclass(frozen=True)
class PublishState:
    output_directory: str
    last_cursor: str | None
    commit_hash: str  # of the feed's offset, so that a run without changes need not open the feed


def _define_tables(qualified_name: str) -> tuple[sa.Table, sa.Table]:
    schema, _, name = qualified_name.rpartition(".")
    metadata = sa.MetaData(schema=schema or None)
    options: dict[str, Any] = {
        "comment": _OWNERSHIP_COMMENT,
        "mysql_engine": "InnoDB",
        "mysql_charset": "utf8mb4",
        "mysql_collate": "utf8mb4_bin",
    }
    flags = sa.Table(
        name,
        metadata,
        # The hash is the key, since an erased comment has no other, and an id may be too long for one.
        sa.Column("comment_id_hash", sa.String(64), primary_key=True),
        sa.Column("comment_id", sa.Text, nullable=False),
        sa.Column("verdict", sa.String(16), nullable=False),
        sa.Column("safe_to_hide", sa.Boolean, nullable=False),
        sa.Index(f"{name}_comment_id", "comment_id", mysql_length=191, postgresql_using="hash"),
        **options,
    )
    state = sa.Table(
        f"{name}_state",
        metadata,
        sa.Column("commit_hash", sa.String(16), primary_key=True),
        sa.Column("last_cursor", sa.String(32)),
        sa.Column("output_directory", sa.Text, nullable=False),
        **options,
    )
    return flags, state


class FlagDatabase:
    def __init__(self, connection: sa.Connection, table_name: str) -> None:
        """Create the missing tables. Raise PublishError if one of their names is taken by a table of the site."""
        self._connection = connection
        self._flags, self._state = _define_tables(table_name)
        inspector = sa.inspect(connection)
        for table in (self._flags, self._state):
            if (
                inspector.has_table(table.name, table.schema)
                and inspector.get_table_comment(table.name, table.schema)["text"] != _OWNERSHIP_COMMENT
            ):
                raise PublishError(f"newsim did not create the table {table.fullname}; choose another publish.table")
        self._flags.metadata.create_all(connection)

    def read_state(self) -> PublishState | None:
        """Return None if there are no flags, as after the table was dropped or truncated."""
        has_flags = self._connection.execute(sa.select(self._flags.c.comment_id_hash).limit(1)).first()
        row = self._connection.execute(self._state.select()).mappings().first()
        return PublishState(**row) if has_flags and row else None

    def write_state(self, state: PublishState) -> None:
        self._connection.execute(self._state.delete())
        self._connection.execute(self._state.insert(), asdict(state))

    def delete_all_flags(self) -> None:
        self._connection.execute(self._flags.delete())

    def apply_changes(self, changes: Sequence[dict[str, Any]]) -> None:
        """Apply `changes`, which have the columns of the flags, at most one for each comment."""
        hashes = [change["comment_id_hash"] for change in changes]
        self._connection.execute(self._flags.delete().where(self._flags.c.comment_id_hash.in_(hashes)))
        # PostgreSQL cannot store NUL, and one such id must not block all others.
        if rows := [
            row | {"comment_id": row["comment_id"].replace("\0", "\ufffd")} for row in changes if row["verdict"]
        ]:
            self._connection.execute(self._flags.insert(), rows)


def _describe_error(error: Exception, password: str | None) -> str:
    """Only the driver's messages about the connection, the privileges and the schema are known to quote no row."""
    cause = getattr(error, "orig", error)
    if not isinstance(error, OperationalError | ProgrammingError | TypeError | ValueError):
        return type(cause).__name__
    message = str(cause).partition("\n")[0]
    return (message.replace(password, "...") if password else message)[:200]


@contextmanager
def open_flag_database(settings: PublishSettings) -> Iterator[FlagDatabase]:
    """Open one transaction, which is committed on exit. Raise PublishError for any failure of the database."""
    password = os.environ.get(settings.password_env) if settings.password_env else None
    if settings.password_env and password is None:
        raise PublishError(f"the variable {settings.password_env}, named by publish.password_env, is not set")
    is_connected = False
    try:
        url = sa.make_url(str(settings.url))
        driver, options = _DRIVERS[url.drivername]
        engine = sa.create_engine(
            url.set(drivername=f"{url.drivername}+{driver}", password=password),
            connect_args={"connect_timeout": _CONNECT_TIMEOUT_SECONDS, **options},
            poolclass=sa.NullPool,
            hide_parameters=True,
        )
        with engine.begin() as connection:
            is_connected = True
            if url.drivername == "postgresql":
                connection.exec_driver_sql(f"SET LOCAL statement_timeout = '{_STATEMENT_TIMEOUT_SECONDS}s'")
            yield FlagDatabase(connection, settings.table)
    except Exception as error:
        # A driver rejects a wrong parameter of the URL with exceptions of any type.
        if is_connected and not isinstance(error, SQLAlchemyError):
            raise
        raise PublishError(
            f"{_describe_error(error, password)}; check the server, the login and its privileges"
        ) from None
