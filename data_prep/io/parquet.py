"""Reading a dataset's Parquet tables, and detecting changes since the dataset was opened."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.errors import InputError


class StoredTables:
    """Reads tables lazily, and raises if a table was replaced after construction.

    Construct this before reading the manifest, so that both always describe the same data.
    """

    def __init__(self, directory: str | Path) -> None:
        self._directory = Path(directory).expanduser().absolute()
        self._file_versions = {
            path: _get_file_version(path.stat()) for path in self._directory.glob("*.parquet")
        }

    @contextmanager
    def open(self, name: str, row_count: int) -> Iterator[pq.ParquetFile]:
        """Open the table `name`. `row_count` is its expected length, from the manifest."""
        path = self._directory / f"{name}.parquet"
        try:
            with pa.OSFile(str(path)) as source:
                self._require_unchanged(path, source)
                with pq.ParquetFile(source, page_checksum_verification=True) as file:
                    if file.metadata.num_rows != row_count:
                        raise InputError(f"'{path}' was changed. Prepare the dataset again.")
                    yield file
                self._require_unchanged(path, source)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"'{path}' is damaged: {error}") from None

    def _require_unchanged(self, path: Path, source: pa.OSFile) -> None:
        if _get_file_version(os.fstat(source.fileno())) != self._file_versions.get(path):
            raise InputError(
                f"The dataset '{self._directory}' was changed while it was being read. Try again."
            )


def _get_file_version(stat: os.stat_result) -> tuple[int, int, int]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
