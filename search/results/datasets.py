"""Lookup of a run's dataset. The run directory stores no ids."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from data_prep.errors import InputError
from data_prep.io.location import resolve_location
from data_prep.io.manifest import MANIFEST, parse_manifest
from search.results.run_results import RunResults


@contextmanager
def open_run_dataset(results: RunResults, candidate_paths: Sequence[str | Path]) -> Iterator[Path]:
    """Yield the first of `candidate_paths` and the run's recorded path with the run's hash."""
    manifest = results.manifest
    data_kind = results.spec.entry.data.name
    for location in map(resolve_location, filter(None, [*candidate_paths, manifest.data])):
        with suppress(InputError):
            dataset_manifest = parse_manifest((location / MANIFEST).read(), location, data_kind)
            if dataset_manifest["content_hash"] == manifest.data_hash:
                break
    else:
        raise InputError(
            "Matching labels by their ids needs the dataset "
            f"of '{results.run_directory.root}', which has "
            f"the hash {manifest.data_hash[:12]}. Give it with --data."
        )
    with location.open_local_directory() as path:
        yield path
