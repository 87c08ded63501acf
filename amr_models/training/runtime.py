"""Setting up a process for training, moving arrays to its device, and seeding torch."""

import ctypes
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

if sys.platform != "win32":
    # A forked child inherits torch's thread pool without its threads, and would wait for them.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def dedicate_process(thread_count: int) -> None:
    """Process-wide settings for a worker that does nothing but train."""
    # Weights without gradients decay into the denormal range, where CPU arithmetic is slow.
    # Threads inherit this setting, so it comes before they start.
    torch.set_flush_denormal(True)
    torch.set_num_threads(thread_count)
    # Huge pages for large tensors. torch reads this once, when it first allocates.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        # glibc returns large blocks to the kernel, and every step would fault them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


@contextmanager
def use_seed(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's default generators on the CPU and on `device`, and restore them afterwards."""
    generators = [torch.default_generator]
    if device and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def to_device(array: np.ndarray, device: torch.device | str) -> torch.Tensor:
    """The array as a tensor on the device. On the CPU it shares the array's memory."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array).to(device, non_blocking=True)
