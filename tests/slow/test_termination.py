import json
import os
import signal

import pytest

from tests.harness import make_comment
from tests.slow.processes import TOOLS, build_submit_command, start_process_group, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("launcher", "send_signal"), [("spark-submit", os.kill), ("spark-submit", os.killpg), ("newsim", os.kill)]
)
def test_sigterm_is_logged_and_recorded(sample_copy, launcher, send_signal):
    harness, log = sample_copy, sample_copy.directory / "log"
    arguments = ["--comments", harness.write_input([make_comment("new")]), "--output", harness.output]
    command = [TOOLS / "newsim", "score", *arguments] if launcher == "newsim" else build_submit_command(*arguments)
    with start_process_group(command, log) as process:
        wait_until(lambda: b'"running"' in (harness.output / "last_run.json").read_bytes() or process.poll())
        send_signal(process.pid, signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM, log.read_text()
    assert "newsim: error: the command was terminated by SIGTERM" in log.read_text()
    (journal_entry,) = (harness.output / "_journal").iterdir()
    summary = harness.read_summary()
    assert (summary["status"], summary) == ("killed", json.loads(journal_entry.read_bytes()))


def test_an_override_keeps_the_summary_of_the_last_run(sample_copy):
    summary = sample_copy.read_summary()
    assert (
        sample_copy.run("override", "c001", "--verdict", "off_topic", "--set", f"summary={sample_copy.directory}/s")
        == 0
    )
    assert sample_copy.read_comments()["c001"]["override"] is False
    assert sample_copy.read_summary() == summary
    assert not (sample_copy.directory / "s").exists()
