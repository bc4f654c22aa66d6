"""Model directories on any file system, and their distribution to the executors."""

import secrets
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from pyspark import SparkContext, SparkFiles

import newsim
from newsim.artifact.directory import CARD, CONTENT_FILES, MANIFEST, ModelArtifact, load_artifact
from newsim.errors import InputError
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.runtime.session import is_local

_FILES = (*CONTENT_FILES, MANIFEST)
_distributed_resources: set[tuple[str, str]] = set()


def create_scratch_directory(context: SparkContext) -> Path:
    """Create a directory on the driver's disk, which Spark removes when it stops."""
    return Path(tempfile.mkdtemp(dir=context._temp_dir))


def fetch_model(location: HadoopPath) -> ModelArtifact:
    """Copy the model at `location` to the driver and verify it, so that a concurrent training cannot change it."""
    copy = create_scratch_directory(location.spark.sparkContext)
    for entry in location.list_children():
        if entry.path.name in (*_FILES, CARD):
            entry.path.download(copy / entry.path.name)
    return load_artifact(copy, str(location))


def check_replaceable(target: HadoopPath) -> None:
    names = {entry.path.name for entry in target.list_children() if not entry.path.name.startswith(".")}
    if foreign_names := sorted(names - {*_FILES, CARD}) or (sorted(names) if MANIFEST not in names else []):
        raise InputError(
            f"{target} holds {foreign_names[0]}, which is not a model file; choose a new or empty directory as --output"
        )


def publish_model(artifact: ModelArtifact, target: HadoopPath) -> None:
    """Upload `artifact` and rename it to `target`, so that `target` never holds a partial model."""
    suffix = secrets.token_hex(3)
    partial, replaced = (
        target.parent / f".{target.name}.partial-{suffix}",
        target.parent / f".{target.name}.old-{suffix}",
    )
    partial.upload(artifact.directory)
    if target.exists():
        target.rename(replaced)
    partial.rename(target)
    replaced.delete()


def store_model(artifact: ModelArtifact, models: HadoopPath) -> None:
    """Copy `artifact` into `models`, where later runs, `explain` and `rollback` find it."""
    sizes = {entry.path.name: entry.size for entry in (models / artifact.model_id).list_children()}
    if any(sizes.get(name) != artifact.get_path(name).stat().st_size for name in (*artifact.manifest.files, MANIFEST)):
        publish_model(artifact, models / artifact.model_id)


def _register_resource(context: SparkContext, resource_name: str) -> bool:
    """Return whether this is the first call for `resource_name` in the application."""
    key = (context.applicationId, resource_name)
    is_first = key not in _distributed_resources
    _distributed_resources.add(key)
    return is_first


def distribute_code(context: SparkContext) -> None:
    """Send the driver's newsim package to the executors, where it takes precedence over an installed one."""
    if not is_local(context) and _register_resource(context, "code"):
        package = Path(newsim.__file__).parent
        context.addPyFile(
            shutil.make_archive(str(create_scratch_directory(context) / "newsim"), "zip", package.parent, package.name)
        )


@dataclass(frozen=True)
class DistributedModel:
    """A reference that is serialised with each task. The model's files are sent once per executor."""

    artifact: ModelArtifact

    def __hash__(self) -> int:
        return hash(self.artifact.model_id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DistributedModel) and other.artifact.model_id == self.artifact.model_id

    def get_executor_artifact(self) -> ModelArtifact:
        return replace(self.artifact, directory=Path(SparkFiles.getRootDirectory()))


def distribute_model(context: SparkContext, artifact: ModelArtifact) -> DistributedModel:
    distribute_code(context)
    distributed = replace(artifact, prefix=f"{artifact.model_id}-")
    if _register_resource(context, artifact.model_id):
        directory = create_scratch_directory(context)
        for name in artifact.manifest.files:
            link = directory / distributed.get_path(name).name
            link.hardlink_to(artifact.get_path(name))
            context.addFile(link.as_uri())
    return DistributedModel(distributed)
