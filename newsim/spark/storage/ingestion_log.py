"""How far each input has been read: the files in `ingested_files/`, and the offsets of tables.

Each file gets an ingestion sequence number at its first read, and a stored row keeps the number of the file that last
changed it. A file that is read again keeps its number, so it cannot undo what a later file changed.

The log is JSON Lines, because opening and appending to one more Delta table would add seconds to every run.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone
from functools import cached_property

from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.sources.delta_changes import SourceOffset, hash_reader_settings
from newsim.spark.sources.frames import SourceSpec
from newsim.spark.sources.ingestion import ValidatedInput
from newsim.spark.sources.listing import SourceFile
from newsim.spark.storage.output_directory import OutputDirectory, write_atomically


@dataclass(frozen=True)
class _LoggedFile:
    path: str
    size: int | None  # None if the file must be read again
    modified_at: str
    run_id: str
    ingestion_sequence: int
    settings_hash: str
    timezone: str


def _format_modification_time(file: SourceFile) -> str:
    return datetime.fromtimestamp(round(file.modified_at, 3), timezone.utc).isoformat(timespec="milliseconds")


def hash_source_name(source_name: str) -> str:
    return hashlib.sha256(source_name.encode()).hexdigest()[:16]


class IngestionLog:
    """The log of one input."""

    def __init__(self, output: OutputDirectory, spec: SourceSpec, reread: bool, is_snapshot: bool) -> None:
        self._output, self._input_name = output, spec.record.input_name
        self._settings_hash = hash_reader_settings(output.location.spark, spec)
        self._timezone = str(output.location.spark.conf.get("spark.sql.session.timeZone"))
        self._reread = reread or is_snapshot
        self._reads_all_as_new = is_snapshot or not output.relevance.exists()
        self._replayed_paths: set[str] = set()

    @cached_property
    def _log_files(self) -> list[HadoopPath]:
        """The generations of this input's log, oldest first. There are several only after a kill."""
        paths = [entry.path for entry in self._output.ingested_files.list_children()]
        return [path for path in paths if re.fullmatch(rf"{self._input_name}-\d+\.jsonl", path.name)]

    @cached_property
    def _logged_files(self) -> dict[str, _LoggedFile]:
        records = map(json.loads, self._log_files[-1].read_bytes().splitlines()) if self._log_files else []
        return {record["path"]: _LoggedFile(**record) for record in records}

    def select_files(self, files: Sequence[SourceFile]) -> list[SourceFile]:
        """Return the new and changed `files`, and those that the user named. Call it for each location in order."""
        selected_files = []
        for file in files:
            logged = self._logged_files.get(path := str(file.path))
            if logged and (logged.size, logged.modified_at) != (file.size, _format_modification_time(file)):
                # The files that follow a changed one are read as new too, so that they still win over it.
                self._reads_all_as_new = True
            if logged and not self._reads_all_as_new:
                self._replayed_paths.add(path)
                if not (self._reread or file.is_explicit or logged.settings_hash != self._settings_hash):
                    continue
            selected_files.append(file)
        return selected_files

    def is_replayed(self, path: str) -> bool:
        return path in self._replayed_paths

    def has_corrected_times(self, path: str) -> bool:
        """Return whether the file `path` is read again in another time zone, so that its stored times are wrong."""
        return self.is_replayed(path) and self._logged_files[path].timezone != self._timezone

    @cached_property
    def next_sequence(self) -> int:
        return max((logged.ingestion_sequence for logged in self._logged_files.values()), default=0) + 1

    def assign_sequences(self, file_names: list[str]) -> list[int]:
        return [
            self._logged_files[name].ingestion_sequence if self.is_replayed(name) else self.next_sequence + index
            for index, name in enumerate(file_names)
        ]

    def record_files(self, validated_input: ValidatedInput, run_id: str) -> None:
        """Log the files of `validated_input`, once all of their rows have been stored."""
        files = {str(file.path): file for file in validated_input.source.files}
        names = list(dict.fromkeys([*validated_input.file_names, *files]))  # the files without rows are last
        completed_paths = {str(file.path) for file in validated_input.completed_files}
        new_entries = {
            path: _LoggedFile(
                path,
                files[path].size if path in completed_paths else None,
                _format_modification_time(files[path]),
                run_id,
                sequence,
                self._settings_hash,
                self._timezone,
            )
            for path, sequence in zip(names, self.assign_sequences(names), strict=True)
            if path in files
            and not (self.is_replayed(path) and self._logged_files[path].settings_hash == self._settings_hash)
        }
        if not new_entries:
            return
        generation = int(re.findall(r"\d+", self._log_files[-1].name)[0]) + 1 if self._log_files else 1
        lines = [json.dumps(vars(entry), ensure_ascii=False) for entry in (self._logged_files | new_entries).values()]
        log_file = self._output.ingested_files / f"{self._input_name}-{generation:08}.jsonl"
        self._output.before_commit()
        write_atomically(log_file, "\n".join([*lines, ""]).encode())
        for old_file in self._log_files:
            old_file.delete()

    @property
    def _offset_prefix(self) -> str:
        return f"newsim.source.{self._input_name}"

    @cached_property
    def offsets(self) -> dict[str, SourceOffset]:
        """The stored offsets, by the hash of the source's name."""
        return {
            key.rpartition(".")[2]: SourceOffset(**json.loads(value))
            for key, value in self._output.relevance.properties.items()
            if key.startswith(f"{self._offset_prefix}.")
        }

    def get_offset(self, source_name: str) -> SourceOffset | None:
        if offset := self.offsets.get(hash_source_name(source_name)):
            return replace(offset, settings_hash=None) if self._reread else offset
        if format_1_offset := self._output.relevance.properties.get(self._offset_prefix):
            table_id, version, _ = format_1_offset.split(" ")
            return SourceOffset(table_id, int(version))
        return None

    def build_offset_properties(self, validated_input: ValidatedInput) -> dict[str, str]:
        source = validated_input.source
        offsets = {name: read.offset for name, read in source.delta_reads.items()}
        if not validated_input.waiting_names:  # comments that match no article must be read again
            offsets |= {name: read.offset for name, read in source.jdbc_reads.items() if read.offset.watermark}
        return {
            f"{self._offset_prefix}.{hash_source_name(source_name)}": json.dumps(asdict(offset))
            for source_name, offset in offsets.items()
        }
