"""The decisions that an output keeps between runs, stored as table properties of comment_relevance."""

import json
from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict
from typing_extensions import Self

_LIVE_MODEL_PROPERTY = "newsim.model_id"
_PREVIOUS_MODEL_PROPERTY = "newsim.previous_model_id"
_STATE_PROPERTY = "newsim.state"


class OutputState(BaseModel):
    """One commit changes all fields, so a killed run leaves either the old state or the new one."""

    model_config = ConfigDict(frozen=True)

    live_model_id: str | None = None
    previous_model_id: str | None = None
    # Models that `promote` or `rollback` replaced. A scoring run that still names one uses the live model.
    replaced_model_ids: tuple[str, ...] = ()
    # The scoring settings that the user gave, and the thresholds that they yield for the live model.
    threshold_settings: dict[str, float] = {}
    thresholds: dict[str, float] = {}
    has_article_scoped_ids: bool = False

    @classmethod
    def from_properties(cls, properties: Mapping[str, str]) -> Self:
        return cls(
            live_model_id=properties.get(_LIVE_MODEL_PROPERTY),
            previous_model_id=properties.get(_PREVIOUS_MODEL_PROPERTY) or None,
            **json.loads(properties.get(_STATE_PROPERTY, "{}")),
        )

    def to_properties(self) -> dict[str, str]:
        return {
            _LIVE_MODEL_PROPERTY: self.live_model_id or "",
            _PREVIOUS_MODEL_PROPERTY: self.previous_model_id or "",
            _STATE_PROPERTY: self.model_dump_json(exclude={"live_model_id", "previous_model_id"}),
        }

    def make_live(self, model_id: str, command: str) -> Self:
        """Return the state after `command` has made `model_id` the live model."""
        if self.live_model_id in (None, model_id):
            return self.model_copy(update={"live_model_id": model_id})
        replaced_ids = {*self.replaced_model_ids, *([] if command == "score" else [self.live_model_id])} - {model_id}
        return self.model_copy(
            update={
                "live_model_id": model_id,
                # A repeated rollback must not return to the model that the first one replaced.
                "previous_model_id": None if command == "rollback" else self.live_model_id,
                "replaced_model_ids": tuple(sorted(map(str, replaced_ids))),
            }
        )
