import hashlib

import pytest

from newsim.errors import InputError
from newsim.spark.runtime.jars import check_java, fetch_jar


def test_fetch_jar_uses_mirror_verifies_checksum_and_caches(tmp_path, monkeypatch):
    jar = tmp_path / "mirror/org/example/library/1/library-1.jar"
    jar.parent.mkdir(parents=True)
    jar.write_bytes(b"jar")
    (tmp_path / ".m2").mkdir()
    mirror = f"<mirror><id>own</id><mirrorOf>*</mirrorOf><url>{(tmp_path / 'mirror').as_uri()}</url></mirror>"
    (tmp_path / ".m2/settings.xml").write_text(f'<settings xmlns="urn:maven"><mirrors>{mirror}</mirrors></settings>')
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NEWSIM_JARS", str(tmp_path / "jars"))
    monkeypatch.delenv("NEWSIM_MAVEN_REPOSITORY", raising=False)

    jar.with_suffix(".jar.sha1").write_text("0" * 40)
    with pytest.raises(InputError, match="checksum"):
        fetch_jar("org.example:library:1")
    jar.with_suffix(".jar.sha1").write_text(hashlib.sha1(b"jar").hexdigest())
    fetch_jar("org.example:library:1")
    jar.unlink()
    assert fetch_jar("org.example:library:1").read_bytes() == b"jar"


def test_check_java_reports_missing_or_unsupported_version(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(InputError, match=r"requires Java 17.*cannot run"):
        check_java()
    java = tmp_path / "bin/java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'java version \"1.7.0\"' >&2\n")
    java.chmod(0o755)
    with pytest.raises(InputError, match="found Java 7"):
        check_java()
