import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from newsim.spark.runtime import installation
from newsim.spark.runtime.jars import check_java


def test_jvm_loads_classes_from_installed_archive():
    """With -Xshare:on, the JVM fails to start unless it can map the class archive."""
    if check_java() < 13:
        pytest.skip("class archives need Java 13")
    settings = installation.get_local_driver_settings()
    options = settings["spark.driver.extraJavaOptions"]
    assert "SharedArchiveFile" in options
    settings["spark.driver.extraJavaOptions"] = f"{options} -Xshare:on -Xlog:class+load"
    command = [Path(sys.executable).with_name("spark-submit"), "--class", "scala.Missing", os.devnull]
    command[1:1] = [argument for key, value in settings.items() for argument in ("--conf", f"{key}={value}")]
    class_load_log = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert "org.apache.spark.deploy.SparkSubmit source: shared objects file" in class_load_log


def test_setup_preserves_user_edited_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "get_spark_home", lambda: tmp_path)
    monkeypatch.setattr(installation, "fetch_missing_delta_jars", list)
    defaults_path, archive = tmp_path / "conf/spark-defaults.conf", tmp_path / "newsim-classes.jsa"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/spark-submit").symlink_to(shutil.which("false"))
    installation.configure_spark_installation([])
    generated_settings = defaults_path.read_text()
    assert str(archive) not in generated_settings

    archive.touch()
    defaults_path.write_text(edited_settings := generated_settings.replace("3g", "9g"))
    installation.configure_spark_installation([])
    assert defaults_path.read_text() == edited_settings
    defaults_path.write_text(generated_settings)
    installation.configure_spark_installation([])
    assert str(archive) in defaults_path.read_text()
