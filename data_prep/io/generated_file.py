"""Single files that a command rewrites repeatedly, and that a user may edit between writes."""

import hashlib
from dataclasses import dataclass
from itertools import count

from data_prep.errors import InputError
from data_prep.io.location import Location


@dataclass(frozen=True)
class GeneratedFile:
    """A file whose hidden sibling stores a checksum of `description` and the written content."""

    file: Location
    description: str
    """The kind of file, such as "a report". A file never replaces one of another kind."""

    def require_replaceable(self) -> None:
        if not self._is_unmodified(self.file.read()):
            raise InputError(
                f"'{self.file}' exists, and is not "
                f"{self.description} as amr-search wrote it. Move or "
                "delete it, or give another name."
            )

    def write(self, content: str | bytes) -> str | None:
        """Write `content`. If the file was modified externally, back it up and return a notice."""
        content = content.encode() if isinstance(content, str) else content
        old_content = self.file.read() or b""
        backup = (
            None
            if old_content == content or self._is_unmodified(old_content)
            else create_backup(self.file)
        )
        # The old checksum stays valid, in case this process is killed before the next line.
        self._checksum_file.write(
            f"{self._hash_content(content)}\n{self._hash_content(old_content)}\n"
        )
        self.file.write(content)
        self._checksum_file.write(f"{self._hash_content(content)}\n")
        if backup is None:
            return None
        return f"{self.file.name} may have been edited, so it is backed up as {backup.name}."

    @property
    def _checksum_file(self) -> Location:
        return self.file.get_sibling(f".{self.file.name}.sha256")

    def _is_unmodified(self, content: bytes | None) -> bool:
        return not content or self._hash_content(content).encode() in (
            self._checksum_file.read() or b""
        )

    def _hash_content(self, content: bytes) -> str:
        digest = hashlib.sha256(self.description.encode())
        digest.update(content)
        return digest.hexdigest()


def create_backup(file: Location) -> Location:
    """Copy `name.csv` to `name.kept-1.csv`, or to the next unused index."""
    stem, _, suffix = file.name.rpartition(".")
    candidates = (file.get_sibling(f"{stem}.kept-{index}.{suffix}") for index in count(1))
    backup = next(candidate for candidate in candidates if candidate.read() is None)
    backup.write(file.read() or b"")
    return backup
