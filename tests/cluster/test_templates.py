"""Consistency of the Kubernetes templates. These tests neither build nor apply them."""

import tomllib
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import yaml

from cluster.isolation import OFFLINE_VARIABLES

TEMPLATES = files("cluster") / "templates"


def test_rayjob_enables_token_auth_that_image_requires():
    text = (TEMPLATES / "rayjob.yaml").read_text()
    cluster_spec = yaml.safe_load(text)["spec"]["rayClusterSpec"]
    assert cluster_spec["authOptions"] == {"mode": "token"}
    assert "RAY_AUTH_TOKEN" not in text
    assert "RAY_AUTH_MODE=token" in (TEMPLATES / "Dockerfile").read_text()
    # KubeRay refuses authOptions without the version.
    assert cluster_spec["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]


def read_image_environment():
    lines = (TEMPLATES / "Dockerfile").read_text().splitlines()
    words = (word for line in lines if line.startswith("ENV ") for word in line.split()[1:])
    return {name: value.strip('"') for name, value in (word.split("=", 1) for word in words)}


def test_image_disables_usage_statistics_like_a_local_ray():
    expected = {name: value for name, value in OFFLINE_VARIABLES.items() if "USAGE_STATS" in name}
    assert expected and expected.items() <= read_image_environment().items()


def test_image_requires_the_cuda_version_of_the_locked_torch():
    lock = tomllib.loads((Path(__file__).parents[2] / "uv.lock").read_text())
    (toolkit,) = (package for package in lock["package"] if package["name"] == "cuda-toolkit")
    major_version = toolkit["version"].split(".")[0]
    assert read_image_environment()["NVIDIA_REQUIRE_CUDA"] == f"cuda>={major_version}.0"
