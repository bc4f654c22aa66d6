import json
import shutil
from datetime import datetime, timedelta, timezone

import pytest
from prometheus_client.parser import text_string_to_metric_families

from newsim.cli import main
from newsim.config.paths import strip_hadoop_scheme
from newsim.errors import InputError
from tests.tiny_models import ROOT

MODEL_ID = "6d3caae4e75e000d"


def run_status(output_directory, *arguments):
    return main(["status", "--output", str(output_directory), *arguments])


def write_journal_entry(output_directory, command, status, age_hours):
    time = datetime.now(timezone.utc) - timedelta(hours=age_hours)
    run_id = f"{time:%Y%m%dT%H%M%SZ}-abcdef"
    record = {"run_id": run_id, "command": command, "status": status, "error": None, "alarms": []}
    record |= {"started_at": time.isoformat(), "finished_at": None if status == "running" else time.isoformat()}
    (output_directory / "_journal").mkdir(parents=True, exist_ok=True)
    (output_directory / f"_journal/{run_id}.json").write_text(
        json.dumps(record | {"comments_read": 7, "inferred": 0, "rejected": 0})
    )
    return run_id


def parse_metrics(text):
    return {
        (sample.name, *(value for name, value in sorted(sample.labels.items()) if name != "output")): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@pytest.mark.parametrize("directory_name", ["format-1", "tables-format-2"])
def test_status_shows_the_models_and_the_runs_of_stored_outputs(directory_name, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    output_directory = shutil.copytree(ROOT / "tests/stored" / directory_name, tmp_path / "输出 tables")
    running_id = write_journal_entry(output_directory, "score", "running", 0)
    (output_directory / "_journal/truncated.json").write_text("{")
    assert run_status(output_directory, "--max-age", "36500d") == 0
    text = capsys.readouterr().out
    assert f"live model: {MODEL_ID}" in text
    assert text.index(running_id) < text.index("succeeded")

    assert run_status(output_directory, "--max-age", "0s", "--format", "prometheus") == 3
    metrics = parse_metrics(capsys.readouterr().out)
    assert metrics["newsim_model_info", MODEL_ID, "live"] == metrics["newsim_last_run_status", "running"] == 1
    assert metrics["newsim_last_run_comments_read",] == 7
    assert metrics["newsim_last_success_timestamp_seconds",] > 0


def test_only_a_successful_scoring_run_satisfies_max_age(tmp_path, capsys):
    write_journal_entry(tmp_path, "score", "alarm", 30)
    write_journal_entry(tmp_path, "score", "failed", 6)
    write_journal_entry(tmp_path, "compact", "succeeded", 1)
    assert run_status(tmp_path, "--max-age", "26h") == 3
    assert "ended 30.0 h ago" in capsys.readouterr().err
    assert run_status(tmp_path, "--max-age", "1.5d") == 0


def test_a_job_that_never_ran_is_an_alarm(tmp_path, capsys):
    assert run_status(tmp_path / "absent", "--max-age", "26h", "--format", "prometheus") == 3
    assert parse_metrics(capsys.readouterr().out) == {("newsim_last_success_timestamp_seconds",): 0}
    assert run_status(tmp_path / "absent") == 2
    assert run_status(tmp_path, "--max-age", "26") == 2
    assert not list(tmp_path.iterdir())


def test_an_object_store_without_its_endpoint_is_refused(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    with pytest.raises(InputError, match=r"reads oss:// .* set AWS_ENDPOINT_URL"):
        strip_hadoop_scheme("oss://news/out")
