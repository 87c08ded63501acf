"""A real S3 server on loopback."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyarrow.fs import S3FileSystem

from cluster.environment import set_environment_variables
from cluster.node import find_free_ports
from data_prep.io import s3
from data_prep.io.location import resolve_location
from tests.processes import wait_until


@contextmanager
def serve_bucket(directory) -> Iterator[str]:
    """Start the server and yield a bucket's URI, with the AWS variables set to reach it."""
    services = "s3", "master", "volume", "filer"
    port_options = [f"{service}.port{suffix}" for service in services for suffix in ("", ".grpc")]
    ports = dict(zip(port_options, find_free_ports(len(port_options), "127.0.0.1"), strict=True))
    command = ["weed", "server", "-s3", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": "not-a-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def try_create_bucket():
        with suppress(OSError):
            S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir("lab")
            resolve_location("s3://lab/ready").write("yes")
            return True

    with (
        set_environment_variables(variables),
        subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            wait_until(try_create_bucket)
            yield "s3://lab"
        finally:
            server.kill()
            s3.connect_to_bucket.cache_clear()
