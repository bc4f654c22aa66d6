"""Run the documentation's code blocks and the notebooks against the output of `make demo`."""

import re
import shlex
import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from newsim.cli import main
from newsim.config.loading import load_settings
from tests.tiny_models import ROOT

DOC_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_code_blocks(language):
    return [
        block
        for page in DOC_PAGES
        for block in re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    ]


@pytest.fixture
def checkout(sample_harness, tmp_path, monkeypatch):
    for directory in ("conf", "examples", "notebooks"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    shutil.copytree(sample_harness.output, tmp_path / "out/demo")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_documented_commands_exit_with_zero(checkout):
    command_lines = [
        line for block in extract_code_blocks("sh") for line in block.splitlines() if line.startswith("newsim ")
    ]
    assert len(command_lines) > 8
    for line in command_lines:
        assert main(shlex.split(line, comments=True)[1:]) == 0, line


def test_documented_python_examples_run(checkout, capsys):
    namespace = {}
    for block in extract_code_blocks("python"):
        exec(block, namespace)
    assert "safe_to_hide" in capsys.readouterr().out


def test_documented_settings_load(tmp_path):
    for block in extract_code_blocks("toml"):
        (tmp_path / "settings.toml").write_text(block, "utf-8")
        assert load_settings(tmp_path / "settings.toml").model_fields_set


def test_relative_link_targets_exist():
    for page in DOC_PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize(
    "notebook_name", ["1_method", "2_analysis", pytest.param("3_training", marks=pytest.mark.slow)]
)
def test_notebook_runs_and_plots_without_missing_glyphs(checkout, notebook_name):
    notebook = nbformat.read(checkout / f"notebooks/{notebook_name}.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": checkout / "notebooks"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any("Glyph" in output.get("text", "") for output in outputs)
