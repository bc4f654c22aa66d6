"""Check the Java version, and download jars from Maven Central or the user's mirror."""

import base64
import hashlib
import logging
import os
import re
import shutil
import subprocess
import urllib.request
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

from newsim.errors import InputError

logger = logging.getLogger(__name__)

MAVEN_CENTRAL_URL = "https://repo.maven.apache.org/maven2"


@dataclass(frozen=True)
class MavenRepository:
    url: str
    credentials: str | None = None  # username:password, for HTTP basic authentication


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "newsim"


def check_java() -> int:
    """Return Java's major version. Raise InputError if Spark does not support it."""
    supported_versions = (17, 21, 25) if version("pyspark") >= "4" else (8, 11, 17)
    java = Path(os.environ["JAVA_HOME"], "bin", "java") if os.environ.get("JAVA_HOME") else "java"
    try:
        version_output = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    except OSError:
        version_output = ""
    match = re.search(r'version "(?:1\.)?(\d+)', version_output)
    if not match or int(match[1]) not in supported_versions:
        problem = f"found Java {match[1]}" if match else f"cannot run {java}"
        raise InputError(
            f"Spark requires Java 17, but newsim {problem}; install Java 17 and set JAVA_HOME to its directory"
        )
    return int(match[1])


def get_delta_coordinates() -> list[str]:
    spark_version, delta_version = ".".join(version("pyspark").split(".")[:2]), version("delta-spark")
    scala_version = "2.12" if spark_version < "4" else "2.13"
    artifact = (
        f"delta-spark_{spark_version}_{scala_version}" if delta_version >= "4.1" else f"delta-spark_{scala_version}"
    )
    return [f"io.delta:{artifact}:{delta_version}", f"io.delta:delta-storage:{delta_version}"]


def find_maven_repository() -> MavenRepository:
    """Return NEWSIM_MAVEN_REPOSITORY, else the mirror in the user or global settings.xml, else Maven Central."""
    if url := os.environ.get("NEWSIM_MAVEN_REPOSITORY"):
        return MavenRepository(url)
    maven_executable = shutil.which("mvn")
    settings_paths = [
        Path.home() / ".m2/settings.xml",
        *([Path(maven_executable).resolve().parents[1] / "conf/settings.xml"] if maven_executable else []),
    ]
    for settings_path in filter(Path.is_file, settings_paths):
        try:
            xml_text = settings_path.read_text("utf-8-sig").replace("${env.", "${")
            settings = ElementTree.fromstring(os.path.expandvars(xml_text))
        except (ElementTree.ParseError, UnicodeDecodeError) as error:
            raise InputError(
                f"cannot parse {settings_path} ({error}); fix the file, or set NEWSIM_MAVEN_REPOSITORY"
            ) from error
        for mirror in settings.iterfind("{*}mirrors/{*}mirror"):
            mirrored_ids = {name.strip() for name in mirror.findtext("{*}mirrorOf", "").split(",")}
            if mirrored_ids & {"*", "external:*", "central"} and "!central" not in mirrored_ids:
                credentials = [
                    f"{server.findtext('{*}username')}:{server.findtext('{*}password')}"
                    for server in settings.iterfind("{*}servers/{*}server")
                    if server.findtext("{*}id") == mirror.findtext("{*}id")
                ]
                return MavenRepository(mirror.findtext("{*}url", "").strip(), next(iter(credentials), None))
    return MavenRepository(MAVEN_CENTRAL_URL)


def _download_file(repository: MavenRepository, path: str) -> bytes:
    request = urllib.request.Request(f"{repository.url.rstrip('/')}/{path}")
    if repository.credentials:
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(repository.credentials.encode()).decode()}"
        )
    with urllib.request.urlopen(request, timeout=120) as response:
        return bytes(response.read())


def fetch_jar(coordinate: str) -> Path:
    """Return the cached jar for `coordinate` (group:artifact:version), downloading it on a cache miss."""
    if coordinate.count(":") != 2:
        raise InputError(f"{coordinate} is not a Maven coordinate; expected group:artifact:version")
    group, artifact, artifact_version = coordinate.split(":")
    jar = Path(os.environ.get("NEWSIM_JARS") or get_cache_directory() / "jars") / f"{artifact}-{artifact_version}.jar"
    if jar.is_file():
        return jar
    logger.info(f"fetching {jar.name}")
    repository, path = find_maven_repository(), f"{group.replace('.', '/')}/{artifact}/{artifact_version}/{jar.name}"
    remedy = f"set NEWSIM_MAVEN_REPOSITORY to a mirror, or put the jar in {jar.parent}"
    try:
        content, checksum = _download_file(repository, path), _download_file(repository, f"{path}.sha1")
    except OSError as error:
        raise InputError(f"cannot fetch {coordinate} ({error}); {remedy}") from error
    if hashlib.sha1(content).hexdigest().encode() != checksum[:40]:
        raise InputError(f"the download of {coordinate} does not match its SHA-1 checksum; retry, or {remedy}")
    jar.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = jar.with_suffix(f".{os.getpid()}.partial")
    temporary_path.write_bytes(content)
    return temporary_path.replace(jar)
