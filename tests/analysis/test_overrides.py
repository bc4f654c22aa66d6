"""`newsim override` on a local output, which starts no JVM."""

import json
import shutil
import subprocess
import sys

import pytest
from deltalake import DeltaTable
from openpyxl import Workbook

from newsim.analysis.override_files import read_decisions
from newsim.errors import InputError
from newsim.schema.overrides import Decision
from tests.analysis.outputs import STORED
from tests.harness import CliHarness


def test_a_file_is_applied_without_java_and_its_missing_ids_are_listed(local_harness):
    file, before = local_harness.directory / "decisions.csv", local_harness.read_comments()
    file.write_text("comment_id,verdict,note\ng0,relevant,秘密\ngone,relevant,\ng1,off_topic,\ng2,,\n", "utf-8-sig")
    command = [sys.executable, "-m", "newsim", "override", "--output", local_harness.output, "--file", file]
    assert subprocess.run(command, env={"PATH": ""}, capture_output=True, check=True).stdout == b"gone\n"
    assert local_harness.read_comments() == before | {
        "g0": before["g0"] | {"override": True, "verdict": "relevant", "is_relevant": True},
        "g1": before["g1"] | {"override": False, "verdict": "off_topic", "is_relevant": False, "safe_to_hide": True},
    }
    assert {row["comment_id"]: row["note"] for row in local_harness.read_rows("overrides")} == {
        "g0": "秘密",
        "g1": None,
    }
    assert local_harness.run("override", "--file", file, "--verdict", "model") == 0
    assert local_harness.read_comments() == before

    # An erasure keeps the Delta logs, so they must hold no id and no note.
    logs = "".join(log.read_text("utf-8") for log in local_harness.output.glob("*/_delta_log/*.json"))
    assert [word for word in ("秘密", "g0", "g1") if word in logs] == []
    assert not any((local_harness.output / "_override_queue").iterdir())
    protocol = DeltaTable(local_harness.output / "overrides").protocol()
    assert (protocol.min_reader_version, protocol.min_writer_version) == (1, 2)


def test_a_stored_output_keeps_its_earlier_decisions(tmp_path):
    harness = CliHarness(tmp_path, None)
    shutil.copytree(STORED / "tables-format-2", harness.output)
    before = harness.read_comments()
    assert harness.run("override", "c5", "--verdict", "relevant", "--note", "误判") == 0
    assert harness.read_comments() == before | {
        "c5": before["c5"] | {"override": True, "verdict": "relevant", "is_relevant": True, "safe_to_hide": False}
    }
    assert {(row["override"], row["note"]) for row in harness.read_rows("overrides")} == {(False, None), (True, "误判")}


@pytest.mark.parametrize("arguments", [[], ["g0"], ["gone", "--verdict=model"], ["--file=missing.csv"]])
def test_wrong_arguments_exit_2_and_save_nothing(local_harness, arguments):
    assert local_harness.run("override", *arguments) == 2
    assert not (local_harness.output / "_override_queue").exists()


def test_each_format_gives_the_same_decisions(tmp_path):
    rows = [["comment_id", "verdict", "note"], ["007", "relevant", "误判"], [12, "off_topic", ""]]
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    (tmp_path / "gbk.tsv").write_text("\n".join("\t".join(map(str, row)) for row in rows), "gbk")
    (tmp_path / "array.json").write_text(json.dumps(records))
    (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, records)))
    workbook = Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "sheet.xlsx")
    expected = {"007": Decision(True, "误判"), "12": Decision(False)}
    assert [read_decisions(file) for file in tmp_path.iterdir()] == [expected] * 4


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("comment_id,verdict\nc1,relevant\nc2,spam\n", "record 2 .* verdict must be"),
        ("id,verdict\nc1,relevant\n", "comment_id or verdict is missing"),
        ('{"comment_id": 1.2e18, "verdict": "model"}', "rounded number"),
        ('[{"comment_id": ', "not valid"),
        ("", "holds no verdict"),
    ],
)
def test_a_bad_file_is_refused_whole(tmp_path, content, expected_message):
    (tmp_path / "decisions.csv").write_text(content)
    with pytest.raises(InputError, match=expected_message):
        read_decisions(tmp_path / "decisions.csv")
