"""Measuring how fast a network trains on a device, and in how much memory."""

import time
from typing import NamedTuple

import torch

from amr_models.hardware.devices import Network
from amr_models.hardware.harness import create_harness
from amr_models.hardware.memory import MemoryCounter
from amr_models.hardware.synthetic_data import (
    DataShape,
    adapt_to_synthetic_data,
)

TIMING_SECONDS = 0.5


class Timing(NamedTuple):
    fit_steps_per_second: float
    peak_memory: int | None
    """Bytes that torch reserved, on a GPU."""
    counted_memory: int
    """The estimate of `MemoryCounter` for the same trial, in bytes."""


def time_network(params: Network, device: str, shape: DataShape) -> Timing:
    """Measure throughput and memory, with five seeds on a GPU and one on the CPU."""
    on_gpu = device != "cpu"
    params = adapt_to_synthetic_data(params, max_epochs=100_000, patience=100_000)
    seed_count = 5 if on_gpu else 1
    harness = create_harness(params, shape)
    fit_count = seed_count * harness.FITS_PER_SEED
    estimated_bytes = MemoryCounter(shape).estimate_trial_bytes(params, fit_count, device)
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    baseline_bytes = torch.cuda.memory_reserved() if on_gpu else 0
    rounds = harness.iter_training(device, seed_count)
    next(rounds)  # Start-up and capture.
    start_time = time.perf_counter()
    step_count = 0
    while (seconds := time.perf_counter() - start_time) < TIMING_SECONDS or not step_count:
        step_count += next(rounds)
    return Timing(
        fit_steps_per_second=fit_count * step_count / seconds,
        peak_memory=torch.cuda.max_memory_reserved() - baseline_bytes if on_gpu else None,
        counted_memory=estimated_bytes,
    )
