"""Listing the files of a path, a directory or a pattern, and loading them with each row's position."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F

from newsim.errors import InputError
from newsim.spark.runtime.hadoop_path import FileStatus, HadoopPath
from newsim.spark.sources.frames import FILE, OFFSET, ROW, SourceSpec

HEAD_BYTES = 64 * 1024
MAX_LINE_CHARACTERS = 2**25
LINE = "_line"
POSITION_COLUMNS = (FILE, OFFSET, ROW)

_FORMATS = {
    **dict.fromkeys(("csv", "tsv", "tab", "txt"), "csv"),
    **dict.fromkeys(("json", "jsonl", "ndjson", "jl"), "json"),
    **dict.fromkeys(("xlsx", "xlsm", "xls"), "xlsx"),
    "parquet": "parquet",
    "orc": "orc",
}
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|deflate|snappy|lz4|zstd?)$")
# Hidden files, Excel's lock files, checksums, signatures and completion markers.
_IGNORED_NAME = re.compile(
    r"[_.].*|~\$.*|thumbs\.db|desktop\.ini|.*\.(crc|cksum|sig|asc|done|ok|success)"
    r"|(.*\.)?((md5|sha\d+)(sums?)?|checksums?)(\.txt)?",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class SourceFile:
    path: HadoopPath
    size: int
    modified_at: float
    is_explicit: bool  # named by the user, and not found in a directory or by a pattern

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return tuple(re.findall(r"/(\w+)=[^/]*(?=/)", self.path.uri))

    @property
    def is_compressed(self) -> bool:
        return _COMPRESSION_SUFFIX.search(self.path.name) is not None

    def get_format(self, spec: SourceSpec) -> str:
        extension = _COMPRESSION_SUFFIX.sub("", self.path.name.lower()).rpartition(".")[2]
        if file_format := spec.settings.format or _FORMATS.get(extension):
            return file_format
        raise InputError(
            f"cannot tell the format of {self.path} from its name; set {spec.format_setting_name('format')}, "
            "or give a pattern such as directory/*.csv that excludes it"
        )

    def has_changed(self) -> bool:
        status = self.path.get_status()
        return status is None or (status.size, status.modified_at) != (self.size, self.modified_at)

    def read_head(self, spec: SourceSpec, byte_count: int = HEAD_BYTES) -> str:
        """Decode the first `byte_count` bytes. A few invalid bytes are tolerated, because their rows are rejected."""
        try:
            content = self.path.read_bytes(byte_count)
        except Py4JJavaError as error:
            raise InputError(f"cannot read {self.path} ({error.java_exception.getMessage()}); copy it again") from error
        text = codecs.getincrementaldecoder(str(spec.settings.encoding))("replace").decode(content)
        non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
        if text.count("\ufffd") + text.count("\0") > max(3, 0.05 * non_ascii_count):
            raise build_encoding_error(str(self.path), spec)
        return text.removeprefix("\ufeff")


def build_encoding_error(file_name: str, spec: SourceSpec) -> InputError:
    return InputError(
        f"{file_name} is not valid {spec.settings.encoding} text; name its encoding in the setting "
        f"{spec.format_setting_name('encoding')} (Chinese Excel saves gb18030), or save it as UTF-8"
    )


def get_file_sort_key(file_name: str) -> str:
    """Return a key that compares runs of digits as numbers, so that 2026-3-9 precedes 2026-3-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), file_name)


def _walk_files(entry: FileStatus) -> Iterator[FileStatus]:
    if not entry.is_directory:
        yield entry
        return
    for child in entry.path.list_children():
        if child.path.name == "_delta_log":
            raise InputError(f"{entry.path} is a Delta table inside a larger source; give its path alone")
        if not _IGNORED_NAME.fullmatch(child.path.name):
            yield from _walk_files(child)


def list_files(location: HadoopPath, spec: SourceSpec) -> list[SourceFile]:
    """List the non-empty data files of `location`, in the order of `get_file_sort_key`."""
    roots = location.expand_glob()
    if not roots:
        raise InputError(f"the {spec.record.input_name} at {location} do not exist; check the path")
    if roots[0].path.uri != location.uri:
        roots = [root for root in roots if not _IGNORED_NAME.fullmatch(root.path.name)]
    elif not roots[0].is_directory and location.name.startswith(("_", ".")):
        raise InputError(f"Spark skips files whose names start with _ or . such as {location}; rename it")
    files = [
        SourceFile(entry.path, entry.size, entry.modified_at, entry.path.uri == location.uri)
        for root in roots
        for entry in _walk_files(root)
        if entry.size
    ]
    return sorted(files, key=lambda file: get_file_sort_key(file.path.uri))


def get_file_system_options(path: HadoopPath) -> dict[str, str]:
    """Return the Hadoop options for reading `path`: the checksummed local file system rejects a name with a colon."""
    if ":" not in path.name:
        return {}
    return {"fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem", "fs.file.impl.disable.cache": "true"}


def load_files(reader: DataFrameReader, files: Sequence[SourceFile]) -> DataFrame:
    """Load `files` with the POSITION_COLUMNS. Partition discovery is off, because it would read the id 007 as 7."""
    options = {key: value for file in files for key, value in get_file_system_options(file.path).items()}
    rows = reader.options(recursiveFileLookup=True, **options).load([file.path.escaped_uri for file in files])
    return rows.withColumns(
        {
            FILE: F.col("_metadata.file_path"),
            OFFSET: F.col("_metadata.file_block_start"),
            ROW: F.monotonically_increasing_id(),
        }
    )


def load_lines(spark: SparkSession, files: Sequence[SourceFile], encoding: str, line_ending: str = "\n") -> DataFrame:
    """Load the non-empty lines of `files` as the column LINE, each file in order and in one task.

    The CSV reader serves for this because, unlike the text reader, it decodes and it limits a line's length.
    """
    reader = spark.read.format("csv").schema(f"{LINE} string")
    options = {"sep": "\uffff", "quote": "", "escape": "\0", "lineSep": line_ending, "encoding": encoding}
    lines = load_files(reader.options(multiLine=True, maxCharsPerColumn=MAX_LINE_CHARACTERS, **options), files)
    return lines.fillna("", [LINE])


def build_position_columns() -> dict[str, Column]:
    return {name: F.col(name) for name in POSITION_COLUMNS}


def decode_file_name(value: str) -> str:
    """Convert a value of the FILE column, which is a URL-encoded URI for a file, to the name that messages show."""
    return re.sub(r"^file:/+", "/", unquote(value)) if re.match(r"[a-z0-9]+:/", value) else value


def _decode_url(text: Column) -> Column:
    return F.url_decode(F.regexp_replace(F.replace(text, F.lit("+"), F.lit("%2B")), r"%(?!\p{XDigit}{2})", "%25"))


def build_partition_fields(file: SourceFile) -> dict[str, Column]:
    """Return the values of the key=value directories above `file`, which Hive has URL-encoded once more."""
    values = {key: F.regexp_extract(_decode_url(F.col(FILE)), f"/{key}=([^/]*)/", 1) for key in file.partition_keys}
    return {key: F.when(value != "__HIVE_DEFAULT_PARTITION__", _decode_url(value)) for key, value in values.items()}
