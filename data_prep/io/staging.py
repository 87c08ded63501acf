"""Crash-safe replacement of a directory's content that never deletes the user's files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from data_prep.errors import InputError, format_truncated_list
from data_prep.io.atomic import PARTIAL_PREFIX
from data_prep.io.manifest import MANIFEST, find_unchanged_files, list_files, read_manifest

_READY_DIRECTORY_NAME = f"{PARTIAL_PREFIX}ready"
"""The staging directory is renamed to this when complete. The swap is then never rolled back."""
_OLD_MANIFEST_NAME = f"{PARTIAL_PREFIX}old-manifest"


@contextmanager
def stage_directory(output_directory: str | Path, kind: str) -> Iterator[Path]:
    """Yield a staging directory whose content moves to `output_directory` if the block succeeds.

    Existing output of the same `kind` is replaced, unless files were added to it or modified.
    The staging directory is inside `output_directory`, which may be a mount point or the working
    directory.
    """
    output_directory = Path(output_directory).expanduser()
    require_replaceable(output_directory, kind)
    is_new = not output_directory.exists()
    staging_directory = output_directory / (PARTIAL_PREFIX + uuid4().hex)
    staging_directory.mkdir(parents=True)
    try:
        yield staging_directory
        require_replaceable(output_directory, kind)
        staging_directory.rename(output_directory / _READY_DIRECTORY_NAME)
        _finish_swap(output_directory)
    except BaseException:
        shutil.rmtree(staging_directory, ignore_errors=True)
        _finish_swap(output_directory)
        if is_new and not any(output_directory.iterdir()):
            output_directory.rmdir()
        raise


def require_replaceable(output_directory: Path, kind: str) -> None:
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"'{output_directory}' is a file. Give a directory for the {kind}.")
    _finish_swap(output_directory)
    try:
        manifest_names = {MANIFEST, *read_manifest(output_directory, kind, None)["files"]}
    except InputError:
        manifest_names = set()
    existing_names = list_files(output_directory)
    if unlisted_names := [name for name in existing_names if name not in manifest_names]:
        raise InputError(
            f"'{output_directory}' contains other files "
            f"({format_truncated_list(unlisted_names, 3)}). Give a new or empty directory."
        )
    if existing_names and (
        changed_names := set(existing_names)
        - find_unchanged_files(output_directory, output_directory / MANIFEST)
    ):
        raise InputError(
            f"'{output_directory}' contains files that were changed after they were written "
            f"({format_truncated_list(sorted(changed_names), 3)}). "
            "Move them, or give a new directory."
        )


def _finish_swap(output_directory: Path) -> None:
    """Complete a pending swap. Steps are idempotent, so an interrupted swap can be resumed."""
    if not (ready_directory := output_directory / _READY_DIRECTORY_NAME).is_dir():
        return
    # The manifest is removed first and added last, so it never describes mixed old and new files.
    if (ready_directory / MANIFEST).exists() and (output_directory / MANIFEST).exists():
        (output_directory / MANIFEST).rename(ready_directory / _OLD_MANIFEST_NAME)
    if (ready_directory / _OLD_MANIFEST_NAME).exists():
        for name in find_unchanged_files(output_directory, ready_directory / _OLD_MANIFEST_NAME) - {
            MANIFEST
        }:
            (output_directory / name).unlink()
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (output_directory / parent).rmdir()
        (ready_directory / _OLD_MANIFEST_NAME).unlink()
    _move_contents(ready_directory, output_directory)
    for stale_directory in output_directory.glob(PARTIAL_PREFIX + "[0-9a-f]" * 32):
        shutil.rmtree(stale_directory, ignore_errors=True)


def _move_contents(source: Path, target: Path) -> None:
    for source_path in sorted(source.iterdir(), key=lambda path: path.name == MANIFEST):
        target_path = target / source_path.name
        if source_path.is_dir() and target_path.is_dir() and not target_path.is_symlink():
            _move_contents(source_path, target_path)
        elif target_path.exists() or target_path.is_symlink():
            raise InputError(f"'{target_path}' conflicts with a new file. Move it, and try again.")
        else:
            source_path.rename(target_path)
    source.rmdir()
