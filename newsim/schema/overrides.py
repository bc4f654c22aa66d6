"""The files of the override queue. Each holds one batch of moderators' decisions as JSON."""

import hashlib
import json
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from newsim.errors import InputError
from newsim.schema.verdicts import OFF_TOPIC, RELEVANT

# The value of the column `override` for each verdict that a moderator may give.
OVERRIDE_BY_VERDICT = {RELEVANT: True, OFF_TOPIC: False, "model": None}
# A decision applies while these are unchanged.
DECISION_KEY = ("comment_id", "article_id", "text_hash")
MAX_NOTE_CHARACTERS = 1000


@dataclass(frozen=True)
class Decision:
    override: bool | None
    note: str | None = None
    # Only in the random sample: the inverse of the probability of drawing the comment, relative to a uniform draw.
    sampling_weight: float | None = None

    def __post_init__(self) -> None:
        note = self.note or ""
        # An unpaired surrogate would make the queue unreadable.
        if len(note) > MAX_NOTE_CHARACTERS or note.encode(errors="ignore").decode() != note:
            raise InputError(f"a note must be valid Unicode of at most {MAX_NOTE_CHARACTERS:,} characters")


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def serialize_overrides(decisions: Mapping[str, Decision], comments: Iterable[Mapping[str, Any]]) -> tuple[str, bytes]:
    """Return the name and the content of a queue file with the decision on each of `comments`.

    `decisions` is keyed by comment_id. `comments` are stored rows with the three ids and `text`.
    """
    decided_at = datetime.now(timezone.utc)
    records = [
        {
            **{name: comment[name] for name in ("comment_id", "article_id", "author_id")},
            **vars(decisions[comment["comment_id"]]),
            "text_hash": hash_text(comment["text"]),
            "decided_at": decided_at.isoformat(),
        }
        for comment in comments
    ]
    return f"{decided_at:%Y%m%dT%H%M%S%fZ}-{secrets.token_hex(3)}.json", json.dumps(records).encode()
