"""A connection to a database from the Spark driver. The password is kept out of every message."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from newsim.config.paths import redact_credentials
from newsim.errors import InputError


def _describe_error(error: Exception, url: str, password: str | None) -> str:
    message = str(error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error).splitlines()[0]
    secrets = re.findall(r"(?i)(?:password|pwd)=([^&;]+)", url) + re.findall(r"[:/]([^:/@]+)@", url)
    for secret in filter(None, [url, password, *secrets]):
        message = message.replace(secret, "...")
    return message[:200]


@dataclass(frozen=True)
class Database:
    spark: SparkSession
    url: str = field(repr=False)
    login: Mapping[str, str] = field(repr=False)  # `user` and `password`, unless `url` has them

    def _find_driver(self) -> Any:
        """Search the application's class loader, because DriverManager does not see the jars of --jars."""
        jvm: Any = self.spark._jvm
        for driver in jvm.java.util.ServiceLoader.load(jvm.java.lang.Class.forName("java.sql.Driver")).iterator():
            if driver.acceptsURL(self.url):
                return driver
        raise InputError(
            f"no JDBC driver accepts {redact_credentials(self.url)}; "
            "pass its jar to spark-submit --jars, or install it with `newsim setup --jar group:artifact:version`"
        )

    def build_spark_options(self) -> dict[str, str]:
        """Return the options that connect Spark's JDBC reader or writer."""
        return {"url": self.url, "driver": self._find_driver().getClass().getName(), **self.login}

    @contextmanager
    def connect(self, operation: str) -> Iterator[Any]:
        """Yield a java.sql.Connection. A failure in the context raises InputError as "cannot `operation`"."""
        jvm: Any = self.spark._jvm
        properties = jvm.java.util.Properties()
        properties.update(self.login)
        try:
            connection = self._find_driver().connect(self.url, properties)
            try:
                yield connection
            finally:
                connection.close()
        except (Py4JJavaError, PySparkException) as error:
            cause = _describe_error(error, self.url, self.login.get("password"))
            raise InputError(f"cannot {operation} ({cause}); check the address, the login and the table") from None
