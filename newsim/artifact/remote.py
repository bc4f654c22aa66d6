"""Reading a directory or a model artifact from a local path or a remote URI, without a JVM."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from newsim.artifact.directory import ModelArtifact, load_artifact
from newsim.config.paths import is_local_path, strip_hadoop_scheme
from newsim.errors import InputError


def open_filesystem(uri: str) -> Any:
    """Return a pyarrow file system whose root is `uri`, an absolute path or a URI that deltalake accepts.

    A remote one uses deltalake's clients, so that tables and models share their settings, and HDFS needs no JVM.
    """
    from deltalake.fs import DeltaStorageHandler
    from pyarrow import fs

    if is_local_path(uri):
        return fs.SubTreeFileSystem(uri, fs.LocalFileSystem())
    return fs.PyFileSystem(DeltaStorageHandler(uri))


@contextmanager
def open_directory(location: str) -> Iterator[tuple[str, Any]]:
    """Yield deltalake's URI for `location`, and its file system. A failure to read raises InputError."""
    from deltalake.exceptions import DeltaError

    uri = strip_hadoop_scheme(location).rstrip("/")
    uri = os.path.abspath(os.path.expanduser(uri)) if is_local_path(uri) else uri
    try:
        yield uri, open_filesystem(uri)
    except (DeltaError, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot read {location} ({cause}); check the address and the credentials") from error


def load_artifact_from_uri(uri: str) -> ModelArtifact:
    if is_local_path(path := strip_hadoop_scheme(uri)):
        return load_artifact(Path(path).expanduser())
    from pyarrow import fs

    download_directory = Path(tempfile.mkdtemp(prefix="newsim-"))
    atexit.register(shutil.rmtree, download_directory, ignore_errors=True)
    with open_directory(uri) as (_, directory):
        for entry in directory.get_file_info(fs.FileSelector("")):
            if entry.is_file:
                with directory.open_input_stream(entry.path) as file:
                    (download_directory / entry.base_name).write_bytes(file.read())
    return load_artifact(download_directory, uri)
