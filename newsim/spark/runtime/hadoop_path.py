"""Files through Hadoop, so that local directories, HDFS and S3 behave alike."""

import copy
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from newsim.config.paths import is_local_path
from newsim.errors import InputError
from newsim.spark.runtime.session import is_local

# Matches Hadoop's FileStatus.toString(), which transfers a whole listing in one py4j call.
_STATUS_PATTERN = re.compile(
    r"\{path=(.*?); isDirectory=(true|false)(?:; length=(\d+))?.*?; modification_time=(-?\d+)", re.DOTALL
)


@dataclass(frozen=True)
class FileStatus:
    path: "HadoopPath"
    is_directory: bool
    size: int
    modified_at: float  # by the file system's clock, in seconds


class HadoopPath:
    def __init__(self, spark: SparkSession, text: str) -> None:
        self.spark = spark
        self._jvm = cast(Any, spark._jvm)
        configuration = spark._jsparkSession.sessionState().newHadoopConf()
        try:
            if is_local_path(text) and is_local(spark.sparkContext):
                text = self._resolve_local_path(text, configuration)
            path = self._jvm.org.apache.hadoop.fs.Path(text)
            self._fs = path.getFileSystem(configuration)
        except Py4JJavaError as error:
            raise InputError(
                f"Spark cannot open {text} ({error.java_exception.getMessage()}); "
                "check the address, and that the jars for its file system are installed"
            ) from error
        self.uri: str = self._fs.makeQualified(path).toString()

    def _resolve_local_path(self, text: str, configuration: Any) -> str:
        """Return a file: URI, so that local mode agrees with the commands without Spark whatever fs.defaultFS is."""
        path, default_uri = os.path.abspath(os.path.expanduser(text)), configuration.get("fs.defaultFS").rstrip("/")
        if not (default_uri.startswith("file:") or os.path.exists(path)):
            default_path = self._jvm.org.apache.hadoop.fs.Path(default_uri + path)
            if default_path.getFileSystem(configuration).exists(default_path):
                raise InputError(f"{text} has no scheme; write {default_uri}{path}, or file://{path} for this machine")
        return f"file:{path}"

    @property
    def _path(self) -> Any:
        return getattr(self._jvm, "org.apache.hadoop.fs.Path")(self.uri)

    def _with_uri(self, uri: str) -> "HadoopPath":
        other = copy.copy(self)
        other.uri = f"{uri}/" if re.fullmatch(r"[^/]*(//[^/]*)?", uri) else uri  # a root directory needs its slash
        return other

    def __truediv__(self, name: str) -> "HadoopPath":
        return self._with_uri(f"{self.uri.removesuffix('/')}/{name}")

    def __str__(self) -> str:
        return self.uri.removeprefix("file:")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "HadoopPath":
        return self._with_uri(self.uri.rpartition("/")[0])

    @property
    def local_path(self) -> Path | None:
        return Path(str(self)) if self.uri.startswith("file:") else None

    @property
    def escaped_uri(self) -> str:
        """The URI with glob characters escaped, because Spark's file readers treat every path as a pattern."""
        return re.sub(r"([\[\]{}*?\\])", r"\\\1", self.uri)

    def exists(self) -> bool:
        return bool(self._fs.exists(self._path))

    def _convert_status(self, status: Any) -> FileStatus:
        path = self._with_uri(status.getPath().toString())
        return FileStatus(path, status.isDirectory(), status.getLen(), status.getModificationTime() / 1000)

    def _convert_statuses(self, statuses: Any) -> list[FileStatus]:
        entries = [
            FileStatus(self._with_uri(uri), is_directory == "true", int(size or 0), int(milliseconds) / 1000)
            for uri, is_directory, size, milliseconds in _STATUS_PATTERN.findall(
                self._jvm.org.apache.commons.lang3.ArrayUtils.toString(statuses)
            )
            if uri.startswith(self.uri)
        ]
        # A file system may format its statuses differently, and then each is asked for its fields.
        return entries if len(entries) == len(statuses) else list(map(self._convert_status, statuses))

    def get_status(self) -> FileStatus | None:
        """Return the status of this file or directory, or None if it does not exist."""
        if self.local_path is None:
            return self._convert_status(self._fs.getFileStatus(self._path)) if self.exists() else None
        try:
            status = self.local_path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return FileStatus(self, stat.S_ISDIR(status.st_mode), status.st_size, status.st_mtime_ns // 10**6 / 1000)

    def list_children(self) -> list[FileStatus]:
        """List this directory, sorted by name, with a constant number of calls to the JVM."""
        status = self.get_status()
        if status is None or not status.is_directory:
            return [status] if status else []
        if self.local_path is None:
            entries = self._convert_statuses(self._fs.listStatus(self._path))
        else:
            # Hadoop's local statuses start a process per file when they are formatted. It also hides its checksums.
            names = [name for name in os.listdir(self.local_path) if not re.fullmatch(r"\..*\.crc", name)]
            entries = [entry for name in names if (entry := (self / name).get_status())]
        return sorted(entries, key=lambda entry: entry.path.uri)

    def expand_glob(self) -> list[FileStatus]:
        """Return this path if it exists, else its matches as a pattern.

        Hadoop's own `globStatus` fails on any directory that holds a name with a colon.
        """
        if status := self.get_status():
            return [status]
        if not (wildcard := re.search(r"[\[{*?]", self.uri)):
            return []
        base_uri = self.uri[: self.uri.rindex("/", 0, wildcard.start())]
        hadoop = self._jvm.org.apache.hadoop.fs
        matches = []
        for pattern in hadoop.GlobExpander.expand(self.uri[len(base_uri) + 1 :]):
            entries = [FileStatus(self._with_uri(base_uri), True, 0, 0)]
            for component in pattern.split("/"):
                regex = re.compile(hadoop.GlobPattern.compile(component).pattern())
                children = (child for entry in entries if entry.is_directory for child in entry.path.list_children())
                entries = [child for child in children if regex.fullmatch(child.path.name)]
            matches += entries
        return matches

    @contextmanager
    def _open_stream(self) -> Iterator[Any]:
        """Open a Java stream, which decompresses if the name has a codec's extension."""
        codec_factory = getattr(self._jvm, "org.apache.hadoop.io.compress.CompressionCodecFactory")
        codec = codec_factory(self._fs.getConf()).getCodec(self._path)
        stream = self._get_raw_file_system().open(self._path)
        try:
            yield codec.createInputStream(stream) if codec else stream
        finally:
            stream.close()

    def read_bytes(self, limit: int = 2**31 - 9) -> bytes:
        """Return the first `limit` bytes after decompression."""
        with self._open_stream() as stream:
            bounded = getattr(self._jvm, "org.apache.commons.io.input.BoundedInputStream")(stream, limit)
            return bytes(getattr(self._jvm, "org.apache.commons.io.IOUtils").toByteArray(bounded))

    def count_bytes(self, limit: int) -> int:
        """Return the size after decompression, up to `limit`, in constant memory."""
        with self._open_stream() as stream:
            return int(getattr(self._jvm, "org.apache.commons.io.IOUtils").skip(stream, limit))

    def count_bytes_to_line_end(self, offset: int, limit: int) -> int:
        """Return the distance from `offset` in an uncompressed file to the next line, reading about `limit` at most."""
        with self._open_stream() as stream:
            stream.seek(offset)
            hadoop = self._jvm.org.apache.hadoop
            return int(hadoop.util.LineReader(stream).readLine(hadoop.io.Text(), 0, limit))

    def write_bytes(self, content: bytes) -> None:
        stream = self._get_raw_file_system().create(self._path, True)
        try:
            stream.write(bytearray(content))
        finally:
            stream.close()

    def _get_raw_file_system(self) -> Any:
        """Return a file system that neither reads nor writes Hadoop's checksum files on a local disk."""
        return self._fs.getRawFileSystem() if self.uri.startswith("file:") else self._fs

    def delete(self) -> None:
        self._fs.delete(self._path, True)

    def rename(self, target: "HadoopPath") -> None:
        if not self._fs.rename(self._path, target._path):
            raise OSError(f"cannot rename {self} to {target}")

    def download(self, target: Path) -> None:
        self._fs.copyToLocalFile(False, self._path, self._jvm.org.apache.hadoop.fs.Path(f"file:{target}"), True)

    def upload(self, source: Path) -> None:
        """Copy `source` here as streams, because S3A's directory copy can retry forever on other S3 servers."""
        hadoop, configuration = self._jvm.org.apache.hadoop.fs, self._fs.getConf()
        local = hadoop.FileSystem.getLocal(configuration).getRawFileSystem()
        hadoop.FileUtil.copy(
            local, hadoop.Path(f"file:{source}"), self._get_raw_file_system(), self._path, False, configuration
        )
