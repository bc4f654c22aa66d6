"""Reading and writing a model directory, which holds safetensors, JSON and text, and no pickle."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from newsim.artifact.manifest import FORMAT_VERSION, Manifest, compute_model_id
from newsim.errors import InputError

MANIFEST = "model.json"
CARD = "README.md"
WEIGHTS = "network.safetensors"
RANGES = "ranges.safetensors"
TOKENIZER = "tokenizer.json"
TOPICS = "topics.safetensors"
WORDS = "words.json"
CONTEXT = "context.safetensors"  # Only in a model that uses context.
CONTENT_FILES = (WEIGHTS, RANGES, TOKENIZER, TOPICS, WORDS, CONTEXT)


@dataclass(frozen=True)
class ModelArtifact:
    """A model directory with its manifest. `prefix` precedes each file name, because SparkFiles has one directory."""

    directory: Path
    manifest: Manifest
    model_id: str
    prefix: str = ""

    def get_path(self, name: str) -> Path:
        return self.directory / f"{self.prefix}{name}"

    def load_activation_ranges(self) -> dict[str, np.ndarray]:
        return load_file(self.get_path(RANGES))


def _compute_checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def write_manifest(model_directory: Path, manifest: Manifest) -> ModelArtifact:
    """Write `manifest`, with each file's SHA-256, to model.json in `model_directory`."""
    names = [name for name in CONTENT_FILES if name != CONTEXT or manifest.uses_context]
    manifest = manifest.model_copy(
        update={"files": {name: _compute_checksum(model_directory / name) for name in names}}
    )
    document = manifest.model_dump(mode="json")
    model_id = compute_model_id(document)
    (model_directory / MANIFEST).write_text(json.dumps({"model_id": model_id, **document}, ensure_ascii=False), "utf-8")
    return ModelArtifact(model_directory, manifest, model_id)


def load_artifact(model_directory: Path, display_path: str | None = None) -> ModelArtifact:
    """Load the manifest in `model_directory` and verify every checksum. Errors name `display_path`, if it is set."""
    location = display_path or model_directory

    def create_corruption_error(cause: str) -> InputError:
        return InputError(f"the model directory {location} is damaged: {cause}; copy it again, or train a new one")

    if not (model_directory / MANIFEST).is_file():
        raise InputError(f"there is no model at {location} (no {MANIFEST}); pass a directory written by `newsim train`")
    try:
        document = json.loads((model_directory / MANIFEST).read_bytes())
        if document["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"the model {location} has format_version {document['format_version']}, "
                f"but at most {FORMAT_VERSION} is supported; upgrade newsim"
            )
        manifest = Manifest.model_validate(document)
    except (ValueError, KeyError, TypeError) as error:
        raise create_corruption_error(f"{MANIFEST} cannot be parsed") from error
    if document.get("model_id") != compute_model_id(document):
        raise create_corruption_error(
            f"{MANIFEST} does not match its model_id (to change the threshold, set scoring.threshold)"
        )
    for name, checksum in manifest.files.items():
        if not (model_directory / name).is_file():
            raise create_corruption_error(f"{name} is missing")
        if _compute_checksum(model_directory / name) != checksum:
            raise create_corruption_error(f"{name} does not match its checksum")
    return ModelArtifact(model_directory, manifest, document["model_id"])
