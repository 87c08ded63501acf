# From a checkout: docker build -f cluster/templates/Dockerfile -t amr-search .
#
# PyPI's torch brings its own CUDA 13 libraries. The host needs NVIDIA driver 580 or later, and a
# card of compute capability 7.5 (T4) or later. For an older driver or a V100, install
# the CUDA 12.6 build of torch, and change NVIDIA_REQUIRE_CUDA to match.
FROM python:3.14-slim

# KubeRay's probes call wget. LightGBM needs libgomp1, and RDKit's drawing the other libraries.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 libgomp1 libxext6 libxrender1 wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml uv.lock README.md /src/
COPY amr_models /src/amr_models
COPY cluster /src/cluster
COPY data_prep /src/data_prep
COPY search /src/search
RUN pip install --no-cache-dir uv \
    && UV_PROJECT_ENVIRONMENT=/usr/local uv sync --project /src --locked --no-cache --no-dev \
        --no-editable --inexact --extra baselines \
    && rm -rf /src

# NVIDIA's container runtime reads these. It mounts the driver's libraries and nvidia-smi, and
# refuses to start on a driver that is too old.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility NVIDIA_REQUIRE_CUDA="cuda>=13.0"
# GKE mounts the driver here instead, and leaves it to the image to find it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray

# Without this file and these variables, a Ray head contacts cloud metadata and usage servers.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ RAY_AUTH_MODE=token
