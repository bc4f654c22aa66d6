import json
import shutil

import pytest

from newsim.artifact.directory import CARD, CONTENT_FILES, MANIFEST, load_artifact
from newsim.errors import InputError


@pytest.fixture
def model_directory(artifact, tmp_path):
    return shutil.copytree(artifact.directory, tmp_path / "model")


def test_copied_directory_loads_as_same_model(artifact, model_directory):
    loaded_artifact = load_artifact(model_directory)
    assert (loaded_artifact.model_id, loaded_artifact.manifest.network) == (
        artifact.model_id,
        artifact.manifest.network,
    )
    assert artifact.model_id in (model_directory / CARD).read_text("utf-8")


@pytest.mark.parametrize("name", [*CONTENT_FILES, MANIFEST])
def test_error_names_truncated_or_missing_file(model_directory, name):
    (model_directory / name).write_bytes((model_directory / name).read_bytes()[:-9])
    with pytest.raises(InputError, match=f"damaged: {name}"):
        load_artifact(model_directory)
    (model_directory / name).unlink()
    with pytest.raises(InputError, match=name):
        load_artifact(model_directory)


@pytest.mark.parametrize(
    ("manifest_update", "message"),
    [({"format_version": 99}, "upgrade newsim"), ({"training": {}}, "does not match its model_id")],
)
def test_modified_or_newer_manifest_is_rejected(model_directory, manifest_update, message):
    (model_directory / MANIFEST).write_text(
        json.dumps(json.loads((model_directory / MANIFEST).read_bytes()) | manifest_update)
    )
    with pytest.raises(InputError, match=message):
        load_artifact(model_directory)
