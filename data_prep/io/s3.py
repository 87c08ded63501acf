"""Connecting to an S3 bucket in its region, without querying the instance metadata service."""

import os
import threading
from functools import cache
from http.client import HTTPException
from typing import Any, override
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import HTTPRedirectHandler, Request, build_opener

TIMEOUT_SECONDS = 5
METADATA_DISABLED_VARIABLE = "AWS_EC2_METADATA_DISABLED"
CREDENTIALS_HINT = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. To use an EC2 instance's "
    f"role, set {METADATA_DISABLED_VARIABLE}=false."
)
_LOCK = threading.Lock()


@cache
def connect_to_bucket(bucket: str) -> Any:
    """Return a pyarrow file system for `bucket`."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None
    file_system = _create_file_system(endpoint, None)
    region = _fetch_bucket_region(bucket, endpoint or _format_aws_endpoint(file_system.region))
    return (
        file_system
        if region in (None, file_system.region)
        else _create_file_system(endpoint, region)
    )


def _create_file_system(endpoint: str | None, region: str | None) -> Any:
    """Create an S3 file system, with metadata queries disabled unless the user enabled them.

    The AWS SDK queries the metadata service for each new client, even given keys and a region. Only
    `METADATA_DISABLED_VARIABLE` prevents that. It is read on construction, so it is then restored.
    """
    from pyarrow.fs import S3FileSystem

    with _LOCK:
        previous_value = os.environ.get(METADATA_DISABLED_VARIABLE)
        os.environ[METADATA_DISABLED_VARIABLE] = (
            "false" if (previous_value or "").lower() == "false" else "true"
        )
        try:
            return S3FileSystem(
                endpoint_override=endpoint, region=region, connect_timeout=TIMEOUT_SECONDS
            )
        finally:
            if previous_value is None:
                del os.environ[METADATA_DISABLED_VARIABLE]
            else:
                os.environ[METADATA_DISABLED_VARIABLE] = previous_value


def _format_aws_endpoint(region: str) -> str:
    return f"https://s3.{region}.amazonaws.{'com.cn' if region.startswith('cn-') else 'com'}"


def _fetch_bucket_region(bucket: str, endpoint: str) -> str | None:
    """Return the region header, which S3 sets even on errors. Other servers may omit it.

    pyarrow's `resolve_s3_region` would query AWS, even for a bucket on another server.
    """
    base_url = endpoint if "://" in endpoint else f"https://{endpoint}"
    request = Request(f"{base_url.rstrip('/')}/{quote(bucket)}", method="HEAD")
    try:
        response = build_opener(_NoRedirectHandler).open(request, timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        response = error
    except (OSError, HTTPException):
        return None  # The first real request then fails and reports the cause.
    with response:
        return response.headers.get("x-amz-bucket-region") or None


class _NoRedirectHandler(HTTPRedirectHandler):
    @override
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None
