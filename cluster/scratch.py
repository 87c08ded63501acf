"""A temporary directory with a path that Ray can use, for any value of `TMPDIR`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir, mkdtemp
from typing import NamedTuple

from cluster.errors import ClusterError

MAX_PATH_LENGTH = 30
"""A socket's path may have 103 bytes on macOS and 107 on Linux, and Ray adds up to 72."""
SHORT_PARENTS = ("/tmp", "/var/tmp", "/dev/shm")


class ScratchDirectory(NamedTuple):
    directory: Path
    """The real directory. It is in `TMPDIR`, which may be the only location with enough space."""
    path: Path
    """A short ASCII path: the directory itself, or a symlink to it."""


@contextmanager
def open_scratch_directory() -> Iterator[ScratchDirectory]:
    scratch = _create_scratch_directory()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch.directory, ignore_errors=True)
        if scratch.path != scratch.directory:
            scratch.path.unlink(missing_ok=True)


def _create_scratch_directory() -> ScratchDirectory:
    directory = Path(mkdtemp(prefix="ray")).resolve()
    if len(str(directory)) <= MAX_PATH_LENGTH and str(directory).isascii():
        return ScratchDirectory(directory, directory)
    for parent in SHORT_PARENTS:
        if os.access(parent, os.W_OK | os.X_OK):
            link_path = Path(parent, directory.name)
            link_path.symlink_to(directory)
            return ScratchDirectory(directory, link_path)
    directory.rmdir()
    raise ClusterError(
        f"Ray's sockets need a short ASCII path, but TMPDIR is '{gettempdir()}' and "
        f"{', '.join(SHORT_PARENTS)} are not writable. Set TMPDIR to a shorter path."
    )
