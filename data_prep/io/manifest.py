"""The manifest.json that records a stored directory's kind, format version and files."""

import hashlib
import json
from pathlib import Path
from typing import Any

from data_prep.errors import InputError, require_path
from data_prep.io.atomic import PARTIAL_PREFIX, write_atomic

MANIFEST = "manifest.json"
FILE_BROWSER_METADATA_NAMES = (".DS_Store", "Thumbs.db", "desktop.ini")


def format_manifest(kind: str, version: int, fields: dict[str, Any]) -> str:
    header = {"format": f"amr-search {kind}", "format_version": version}
    return json.dumps(header | fields, indent=2) + "\n"


def write_manifest(directory: Path, kind: str, version: int, fields: dict[str, Any]) -> None:
    """Write the manifest. Call this last: it records a checksum of every file in `directory`."""
    files = [name for name in list_files(directory) if name != MANIFEST]
    fields = fields | {
        "files": files,
        "sha256": {name: _hash_file(directory / name) for name in files},
    }
    fields["manifest_sha256"] = _hash_manifest(json.loads(format_manifest(kind, version, fields)))
    write_atomic(directory / MANIFEST, format_manifest(kind, version, fields))


def read_manifest(directory: str | Path, kind: str, version: int | None) -> dict[str, Any]:
    path = require_path(kind, directory) / MANIFEST
    return parse_manifest(path.read_bytes() if path.is_file() else None, directory, kind, version)


def parse_manifest(
    content: bytes | None, directory: object, kind: str, version: int | None = None
) -> dict[str, Any]:
    """Parse a manifest, requiring the given `kind` and a format no newer than `version`."""
    try:
        manifest = json.loads(content or b"")
        stored_format = manifest["format"]
        stored_version = manifest["format_version"]
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"'{directory}' is not an amr-search {kind}: it lacks a valid {MANIFEST}."
        ) from None
    if stored_format != f"amr-search {kind}":
        raise InputError(f"'{directory}' is an {stored_format}; expected an amr-search {kind}.")
    if version is not None and stored_version > version:
        raise InputError(
            f"'{directory}' has format {stored_version}, and this release reads up to {version}. "
            "Upgrade amr-search."
        )
    return manifest


def find_unchanged_files(directory: Path, manifest_path: Path) -> set[str]:
    """Return the listed files that are unmodified, including the manifest itself if it is."""
    manifest = json.loads(manifest_path.read_bytes())

    def is_unchanged(name: str) -> bool:
        path = directory / name
        if path.is_symlink():
            return False
        # Release 0.2 stored no checksums, but wrote the manifest last.
        if "sha256" not in manifest:
            return path.stat().st_mtime_ns <= manifest_path.stat().st_mtime_ns
        return _hash_file(path) == manifest["sha256"][name]

    unchanged_names = set(
        filter(is_unchanged, set(manifest["files"]).intersection(list_files(directory)))
    )
    stored_hash = manifest.pop("manifest_sha256", None)
    return (
        unchanged_names | {MANIFEST}
        if stored_hash in (None, _hash_manifest(manifest))
        else unchanged_names
    )


def list_files(directory: Path) -> list[str]:
    """List files and symlinks recursively, without following symlinks."""
    paths = (path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())
    names = (
        path.relative_to(directory).as_posix()
        for path in paths
        if path.name not in FILE_BROWSER_METADATA_NAMES
    )
    return sorted(name for name in names if not name.startswith(PARTIAL_PREFIX))


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_manifest(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()
