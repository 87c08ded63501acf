"""Regions and credentials, against a mock S3 and a mock metadata service on loopback."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.processes import ROOT

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
READ_SCRIPT = (
    "from data_prep.io.location import resolve_location; resolve_location('s3://lab/file').read()"
)


@contextmanager
def run_mock_server(status, headers):
    """Yield the server's URL, and a list of each request's Authorization header."""
    authorization_headers = []

    class Handler(BaseHTTPRequestHandler):
        def send_reply(self):
            authorization_headers.append(self.headers.get("Authorization", ""))
            self.send_response(status)
            for name, value in (headers | {"Content-Length": "0"}).items():
                self.send_header(name, value)
            self.end_headers()

        do_GET = do_HEAD = do_PUT = send_reply

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{http_server.server_port}", authorization_headers
        http_server.shutdown()


def read_in_subprocess(home_directory, environment, status=404, region=None):
    headers = {"x-amz-bucket-region": region} if region else {}
    with (
        run_mock_server(status, headers) as (s3_url, signatures),
        run_mock_server(404, {}) as (metadata_url, metadata_requests),
    ):
        env = {"HOME": str(home_directory), "PYTHONPATH": str(ROOT), "AWS_ENDPOINT_URL": s3_url}
        env |= {"AWS_EC2_METADATA_SERVICE_ENDPOINT": metadata_url} | environment
        process = subprocess.run(
            [sys.executable, "-c", READ_SCRIPT], env=env, capture_output=True, text=True
        )
    return signatures[-1], metadata_requests, process.stderr


@pytest.mark.parametrize(
    ("bucket_region", "expected_region"), [("eu-west-3", "eu-west-3"), (None, "us-west-2")]
)
def test_bucket_region_overrides_configured_region(tmp_path, bucket_region, expected_region):
    signature, metadata_requests, stderr = read_in_subprocess(
        tmp_path, CREDENTIALS | {"AWS_REGION": "us-west-2"}, region=bucket_region
    )
    assert f"/{expected_region}/s3/" in signature and not metadata_requests and not stderr


def test_metadata_service_is_queried_only_if_enabled(tmp_path):
    _, metadata_requests, stderr = read_in_subprocess(tmp_path, {}, status=403)
    assert not metadata_requests and "AWS_EC2_METADATA_DISABLED=false" in stderr.splitlines()[-1]
    assert read_in_subprocess(tmp_path, {"AWS_EC2_METADATA_DISABLED": "false"})[1]
