"""A file or directory path, on a local disk or on S3."""

import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, override

from data_prep.errors import InputError
from data_prep.io.atomic import PARTIAL_PREFIX, open_atomic
from data_prep.io.manifest import MANIFEST
from data_prep.io.s3 import CREDENTIALS_HINT, connect_to_bucket

S3_SCHEME = "s3://"


def resolve_location(address: "str | Path | Location") -> "Location":
    if isinstance(address, Location):
        return address
    if str(address).startswith(S3_SCHEME):
        return S3Location(str(address).rstrip("/"))
    return Location(str(Path(address).expanduser().absolute()))


@dataclass(frozen=True)
class Location:
    """A local path. File writes are atomic, and only single files can be removed."""

    root: str
    """The directory or file that the user specified."""
    parts: tuple[str, ...] = ()

    @property
    def address(self) -> str:
        return "/".join((self.root, *self.parts))

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "Location":
        return type(self)(self.root, (*self.parts, *name.split("/")))

    def get_sibling(self, name: str) -> "Location":
        if self.parts:
            return type(self)(self.root, (*self.parts[:-1], name))
        return type(self)(self.root.rpartition("/")[0], (name,))

    def read(self) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return Path(self.address).read_bytes()
        return None

    def open_writer(self) -> AbstractContextManager[BinaryIO]:
        return open_atomic(Path(self.address))

    def write(self, content: str | bytes) -> None:
        with self.open_writer() as file:
            file.write(content.encode() if isinstance(content, str) else content)

    def list_names(self, pattern: str = ".*") -> list[str]:
        """Return the sorted entry names of this directory that match the regex `pattern`."""
        child_names = (
            name for name in self._list_children() if not name.startswith(PARTIAL_PREFIX)
        )
        return sorted(name for name in child_names if re.fullmatch(pattern, name, re.DOTALL))

    def remove_file(self) -> None:
        """Remove a file and the directories that become empty. Paths with symlinks are skipped.

        Direct subdirectories of `root` are kept, since other processes may be about to write there.
        """
        depths = range(len(self.parts), 0, -1)
        paths = [Path(self.root, *self.parts[:depth]) for depth in depths]
        if any(path.is_symlink() for path in paths) or not Path(self.address).is_file():
            return
        Path(self.address).unlink(missing_ok=True)
        with suppress(OSError):
            for directory in paths[1:-1]:
                directory.rmdir()

    def _list_children(self) -> set[str]:
        return {path.name for path in Path(self.address).glob("*")}

    @contextmanager
    def open_local_directory(self, download: bool = True) -> Iterator[Path]:
        """Yield this directory as a local path.

        `upload_directory` persists local changes, and `download_directory` fetches remote ones.
        """
        yield Path(self.address)

    def upload_directory(self, directory: Path) -> None:
        """No-op: on a local disk, `open_local_directory` yields the directory itself."""

    def download_directory(self, directory: Path) -> None:
        """No-op: on a local disk, `open_local_directory` yields the directory itself."""


class S3Location(Location):
    """An S3 prefix, accessed with the standard AWS settings and `AWS_ENDPOINT_URL`."""

    @property
    def _key(self) -> str:
        return self.address.removeprefix(S3_SCHEME)

    @property
    def _file_system(self) -> Any:
        return connect_to_bucket(self._key.partition("/")[0])

    @override
    def read(self) -> bytes | None:
        try:
            with self._file_system.open_input_stream(self._key, None) as file:
                return file.read()
        except FileNotFoundError:
            return None
        except OSError as error:
            if "ACCESS_DENIED" in str(error):  # pyarrow has no exception type for this.
                raise PermissionError(
                    f"S3 denies access to '{self}'. {CREDENTIALS_HINT}"
                ) from error
            raise

    @override
    def open_writer(self) -> AbstractContextManager[BinaryIO]:
        return self._file_system.open_output_stream(self._key, None)

    @override
    def remove_file(self) -> None:
        with suppress(FileNotFoundError):
            self._file_system.delete_file(self._key)

    @override
    def _list_children(self) -> set[str]:
        return {name.partition("/")[0] for name in self._get_file_sizes()}

    @override
    @contextmanager
    def open_local_directory(self, download: bool = True) -> Iterator[Path]:
        with TemporaryDirectory(prefix="amr-search-") as directory:
            if download:
                manifest = (self / MANIFEST).read()
                self.download_directory(Path(directory))
                if (self / MANIFEST).read() != manifest:
                    raise InputError(f"'{self}' was changed while it was being read. Try again.")
            yield Path(directory)

    @override
    def upload_directory(self, directory: Path) -> None:
        """Upload the files whose size differs. Files are either append-only logs or immutable."""
        remote_sizes = self._get_file_sizes()
        for path in directory.rglob("*"):
            name = path.relative_to(directory).as_posix()
            with suppress(FileNotFoundError):
                if (
                    path.is_file()
                    and not path.is_symlink()
                    and remote_sizes.get(name) != path.stat().st_size
                ):
                    (self / name).write(path.read_bytes())

    @override
    def download_directory(self, directory: Path) -> None:
        for name, size in self._get_file_sizes().items():
            path = directory / name
            local_size = path.stat().st_size if path.exists() else 0
            if ".." not in name.split("/") and (local_size < size or not path.exists()):
                path.parent.mkdir(parents=True, exist_ok=True)
                # Append, because TensorBoard keeps its files open and would miss a replacement.
                with (
                    self._file_system.open_input_file(f"{self._key}/{name}") as source,
                    path.open("ab") as destination,
                ):
                    source.seek(local_size)
                    shutil.copyfileobj(source, destination, 2**25)

    def _get_file_sizes(self) -> dict[str, int]:
        from pyarrow.fs import FileSelector

        file_infos = self._file_system.get_file_info(
            FileSelector(self._key, allow_not_found=True, recursive=True)
        )
        return {info.path[len(self._key) + 1 :]: info.size for info in file_infos if info.is_file}
