import re

import pytest

from newsim.cli.project import render_project_files
from newsim.config.loading import load_settings
from newsim.config.settings import Settings
from newsim.errors import InputError
from tests.tiny_models import ROOT

DEFAULT_CONFIG_PATH = ROOT / "conf/newsim.toml"


def test_precedence_is_flags_then_set_overrides_then_config_file(tmp_path):
    config_path = tmp_path / "settings.toml"
    config_path.write_bytes(
        '\ufeffarticles = "a.csv"\r\ncomments = "s3a://b/c"\r\nmodel = "m"\r\n[scoring]\r\nthreshold = 0.3\r\n'.encode()
    )
    settings = load_settings(
        config_path,
        ["scoring.threshold=0.4", "model=007", 'input.comments.header=["a", "b"]', "output=x"],
        {"output": "y"},
    )
    assert (settings.articles, settings.comments) == (str(tmp_path / "a.csv"), "s3a://b/c")
    assert (settings.scoring.threshold, settings.model, settings.output) == (0.4, "007", "y")
    assert settings.input.comments.header == ["a", "b"]


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("scoring.treshold=1", "unknown setting scoring.treshold; did you mean scoring.threshold"),
        ("encoding=gbk", "did you mean input.encoding"),
        ("scoring.threshold=2", "invalid value for setting scoring.threshold"),
        ("input.timezone=Beijing", "not a time zone"),
        ("input.encoding=ansi-chinese", "not an encoding"),
        ("input.comments.columns.留言=text", "our column on the left"),
        ("output=", "output is empty"),
        ("threshold", "key=value"),
    ],
)
def test_invalid_setting_error_names_the_cause(override, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_settings(None, [override])


def test_sample_defaults_are_ignored_when_any_input_is_configured():
    assert load_settings(DEFAULT_CONFIG_PATH).apply_sample_defaults().comments == str(ROOT / "examples/comments.jsonl")
    user_settings = load_settings(DEFAULT_CONFIG_PATH, flags={"comments": "today.csv"}).apply_sample_defaults()
    assert (user_settings.articles, user_settings.output) == (None, Settings().output)


def test_repository_files_start_with_init_templates():
    for relative_path, content in render_project_files().items():
        assert (ROOT / relative_path).read_text("utf-8").startswith(content)


def test_commented_settings_are_valid_and_match_defaults(tmp_path):
    template, config_path = render_project_files()["conf/newsim.toml"], tmp_path / "all.toml"
    config_path.write_text(re.sub(r"^# (\w+ = )", r"\1", template, flags=re.M), "utf-8")
    assert load_settings(config_path).input.comments.keep == {"likes": "bigint"}
    config_path.write_text(re.sub(r"^# (?!.*# example)(\w+ = )", r"\1", template, flags=re.M), "utf-8")
    assert load_settings(config_path).model_dump(exclude={"training"}) == Settings().model_dump(exclude={"training"})
