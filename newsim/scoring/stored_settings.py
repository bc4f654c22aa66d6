"""The threshold settings that an output keeps between commands."""

from newsim.config.scoring import ScoringSettings
from newsim.schema.state import OutputState

_FLAG_SETTINGS = {"threshold", "false_positive_rate"}
_HIDING_SETTINGS = {"off_topic_share", "hide_precision"}


def merge_threshold_settings(state: OutputState, scoring: ScoringSettings) -> dict[str, float]:
    """Return the stored settings, updated by those given in `scoring`. A given rate replaces a stored threshold."""
    given = scoring.model_dump(include=_FLAG_SETTINGS | _HIDING_SETTINGS, exclude_unset=True, exclude_none=True)
    replaced_names = _FLAG_SETTINGS if given.keys() & _FLAG_SETTINGS else set()
    return {name: value for name, value in state.threshold_settings.items() if name not in replaced_names} | given


def apply_stored_settings(state: OutputState, scoring: ScoringSettings) -> ScoringSettings:
    return scoring.model_copy(update=merge_threshold_settings(state, scoring))
