"""A site's backend that follows the change feed as docs/publishing.md describes."""

import hashlib
import io
import json
from contextlib import redirect_stdout

from newsim.cli import main


def hash_id(comment_id):
    return hashlib.sha256(comment_id.encode()).hexdigest()


def run_changes(output, *arguments):
    """Return the exit status and the standard output of `newsim changes`."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as stdout:
        status = main(["changes", "--output", str(output), *arguments], output / "no-settings.toml")
    return status, stdout.buffer.getvalue().decode()


def read_changes(output, after=None):
    status, text = run_changes(output, "--format", "json", *(["--after", after] if after else []))
    assert status == 0
    return json.loads(text)


class FeedConsumer:
    def __init__(self, harness):
        self.harness, self.cursor, self.flags = harness, None, {}

    def apply_new_changes(self):
        """Apply and return the changes after the cursor. Assert that the result is the current table."""
        changes = read_changes(self.harness.output, self.cursor)
        for change in changes:
            before = (change["previous_verdict"], change["previous_safe_to_hide"])
            after = (change["verdict"], change["safe_to_hide"])
            assert self.flags.pop(change["comment_id_hash"], (None, None)) == before != after
            assert change["cursor"] > (self.cursor or "")
            assert change["comment_id"] is None or hash_id(change["comment_id"]) == change["comment_id_hash"]
            if change["change_type"] != "removed":
                self.flags[change["comment_id_hash"]] = after
            self.cursor = change["cursor"]
        rows = self.harness.read_rows()
        assert self.flags == {hash_id(row["comment_id"]): (row["verdict"], row["safe_to_hide"]) for row in rows}
        return changes

    def assert_feed_is_recorded(self):
        """Assert that the table flag_changes holds all that the command prints, and that it replays from its start."""
        printed = FeedConsumer(self.harness).apply_new_changes()
        stored = sorted(self.harness.read_rows("flag_changes"), key=lambda row: row["cursor"])
        assert [row | {"changed_at": None} for row in stored] == [row | {"changed_at": None} for row in printed]
