"""The calibrations that `newsim calibrate` stores in an output, one for each model. They hold no text and no ids."""

from newsim.artifact.manifest import Calibration
from newsim.schema.tables import CALIBRATIONS_DIRECTORY
from newsim.scoring.site_calibration import SiteCalibration
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.storage.output_directory import OutputDirectory, write_atomically


def _get_file(output: OutputDirectory, model_id: str) -> HadoopPath:
    return output.location / CALIBRATIONS_DIRECTORY / f"{model_id}.json"


def read_calibration(output: OutputDirectory, model_id: str, default: Calibration | None = None) -> Calibration:
    """Return the site's calibration of `model_id`, else `default`, else the stored model's own."""
    if (file := _get_file(output, model_id)).exists():
        return SiteCalibration.model_validate_json(file.read_bytes())
    return default or output.read_manifest(model_id).calibration


def replace_calibration(output: OutputDirectory, model_id: str, calibration: SiteCalibration | None) -> None:
    output.before_commit()
    (file := _get_file(output, model_id)).delete()
    if calibration:
        write_atomically(file, calibration.model_dump_json().encode())
