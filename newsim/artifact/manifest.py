"""The schema of model.json: a model's configuration, calibration, training metadata and file checksums."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, model_validator

from newsim.schema.network_input import InputSpec, NetworkConfig

FORMAT_VERSION = 5


class Calibration(BaseModel):
    """Platt scaling parameters, the most accurate threshold, and the validation scores."""

    slope: float = 1.0
    intercept: float = 0.0
    threshold: float = 0.5
    # Sorted scores, from which the thresholds are derived for any settings.
    relevant_scores: list[float] = []
    off_topic_scores: list[float] = []
    advert_scores: list[float] = []  # of synthetic adverts
    # If false, the first two lists hold the scores of posted comments (some off topic) and of sampled negatives.
    is_labelled: bool = True


class Combiner(BaseModel):
    """Combines the context model with the network, for comments with at least `min_opening_size` others as context."""

    min_opening_size: int
    # The first stage is a linear function of the context features plus a layer of tanh units. Each list of weights
    # over the features ends with its intercept. Format 4 has no units, and reads only the leading features.
    feature_weights: list[float]
    hidden_weights: list[list[float]] = []
    output_weights: list[float] = []
    # The lowest and the highest values seen in training, to which the features are clipped.
    feature_bounds: list[list[float]] = []
    # A comment whose first-stage log-odds reach this skips the network. With None, no comment does.
    clear_from: float | None = None
    # The slope and intercept that calibrate the first-stage log-odds of a cleared comment.
    cleared_weights: tuple[float, float] = (1.0, 0.0)
    # The second stage: the weights of the network's and the first stage's log-odds, and the intercept.
    weights: tuple[float, float, float] = (1.0, 0.0, 0.0)
    # Added to the log-odds of each comment group, so that no group has a much higher false positive rate.
    group_offsets: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    # The weights of the network's advert log-odds and of the linear detector's margin.
    advert_weights: tuple[float, float] = (1.0, 0.0)


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    network: NetworkConfig
    inputs: InputSpec
    calibration: Calibration = Calibration()
    # In ascending order of `min_opening_size`. Empty for a model without a context model.
    combiners: list[Combiner] = []
    training: dict[str, Any] = {}
    files: dict[str, str] = {}

    @model_validator(mode="after")
    def _migrate_calibration(self) -> "Manifest":
        if self.format_version < 4:
            self.calibration.is_labelled = bool(self.training.get("labels"))
        return self

    @property
    def uses_context(self) -> bool:
        return bool(self.combiners)


def compute_model_id(document: dict[str, Any]) -> str:
    """Hash the stored JSON `document`, not the parsed Manifest, so that later releases compute the same model_id."""
    content = {key: value for key, value in document.items() if key != "model_id"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
