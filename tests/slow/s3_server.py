"""The S3 emulator moto on loopback."""

from contextlib import contextmanager

from pyarrow import fs

from tests.slow.processes import TOOLS, find_free_port, is_listening, start_process_group, wait_until


@contextmanager
def start_s3_server(directory):
    """Yield the pyarrow file system of a server with the bucket `news`, and the environment that selects it."""
    port = find_free_port()
    endpoint = f"http://127.0.0.1:{port}"
    variables = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "REGION": "us-east-1", "ENDPOINT_URL": endpoint}
    variables |= {"ALLOW_HTTP": "true", "EC2_METADATA_DISABLED": "true"}
    with start_process_group([TOOLS / "moto_server", "-H", "127.0.0.1", "-p", port], directory / "server.log"):
        wait_until(lambda: is_listening(port), poll_seconds=0.2)
        s3 = fs.S3FileSystem(
            access_key="test",
            secret_key="test",
            region="us-east-1",
            endpoint_override=endpoint,
            allow_bucket_creation=True,
        )
        s3.create_dir("news")
        yield s3, {f"AWS_{name}": value for name, value in variables.items()}
