"""An output directory's tables and live model, opened without a JVM."""

import os
from dataclasses import replace

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError
from pyarrow import fs

from newsim.artifact.directory import ModelArtifact
from newsim.artifact.remote import load_artifact_from_uri, open_filesystem
from newsim.config.paths import is_local_path, strip_hadoop_scheme
from newsim.errors import InputError
from newsim.schema import tables
from newsim.schema.state import OutputState
from newsim.scoring.site_calibration import SiteCalibration


def resolve_location(output_directory: str) -> str:
    location = strip_hadoop_scheme(output_directory).rstrip("/")
    return os.path.abspath(os.path.expanduser(location)) if is_local_path(location) else location


def is_output_directory(location: str) -> bool:
    try:
        selector = fs.FileSelector(tables.RELEVANCE, allow_not_found=True)
        return bool(open_filesystem(location).get_file_info(selector))
    except (DeltaError, OSError, ValueError):  # the caller reports an unreachable location
        return False


def open_table(location: str, name: str) -> DeltaTable | None:
    uri = f"{location}/{name}"
    try:
        return DeltaTable(uri) if not is_local_path(uri) or os.path.isdir(uri) else None
    except TableNotFoundError:
        return None
    except (DeltaError, OSError) as error:
        raise InputError(
            f"cannot open {uri} ({str(error).splitlines()[0]}); check --output and the credentials"
        ) from error


def read_state(relevance: DeltaTable | None, location: str) -> OutputState:
    """Return the state in the table comment_relevance of `location`. Raise InputError if it cannot be used."""
    if relevance is None:
        raise InputError(f"{location} holds no scored comments; check --output, or run the scoring job first")
    properties = relevance.metadata().configuration
    tables.check_format(properties, location)
    return OutputState.from_properties(properties)


def load_live_artifact(location: str, state: OutputState) -> ModelArtifact:
    """Load the live model, with the calibration that `newsim calibrate` stored for it, if any."""
    artifact = load_artifact_from_uri(f"{location}/{tables.MODELS_DIRECTORY}/{state.live_model_id}")
    filesystem, path = open_filesystem(location), f"{tables.CALIBRATIONS_DIRECTORY}/{artifact.model_id}.json"
    if not filesystem.get_file_info(path).is_file:
        return artifact
    with filesystem.open_input_stream(path) as stream:
        calibration = SiteCalibration.model_validate_json(stream.read())
    return replace(artifact, manifest=artifact.manifest.model_copy(update={"calibration": calibration}))
