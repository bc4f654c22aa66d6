"""Local paths and URIs in settings."""

import os
import re

from newsim.errors import InputError

# The object stores of Alibaba, Tencent and Huawei, which also speak S3's protocol.
_S3_COMPATIBLE_SCHEME = re.compile(r"^(?:oss|cosn|obs)://")


def is_local_path(location: str) -> bool:
    return re.match(r"[a-z][a-z0-9+.-]+:", location, re.I) is None


def is_on_local_disk(location: str) -> bool:
    return is_local_path(location) or location.startswith("file:")


def redact_credentials(location: str) -> str:
    """Return `location` without its user information and parameters."""
    if not location.startswith("jdbc:"):
        return re.sub(r"//[^/]*@", "//", location)
    return re.split(r"[?;]", re.sub(r"(?<=[/:])[^/:?;]*[:/][^?;]*@", "", location))[0]


def strip_hadoop_scheme(location: str) -> str:
    """Convert the Hadoop URI `location` to the form that deltalake accepts."""
    # Without an endpoint, the credentials and the bucket's name would go to AWS.
    if (match := _S3_COMPATIBLE_SCHEME.match(location)) and not os.environ.get("AWS_ENDPOINT_URL"):
        raise InputError(
            f"this command reads {match[0]} through its S3-compatible endpoint; "
            "set AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    location = _S3_COMPATIBLE_SCHEME.sub("s3://", location)
    return re.sub(r"^s3a://", "s3://", re.sub(r"^file:/+", "/", location))
