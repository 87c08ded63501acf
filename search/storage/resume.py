"""Resuming the run in an existing run directory."""

from collections.abc import Collection
from dataclasses import replace

from data_prep.errors import InputError
from data_prep.io.generated_file import create_backup
from search.spec.parts import merge_parts
from search.storage import migrations
from search.storage.manifest import RunManifest
from search.storage.run_directory import KEY_PATTERN, RunDirectory
from search.trial import TrialResult

_IMMUTABLE_SPEC_FIELDS = (
    "task",
    "seeds",
    "seed",
    "folds",
    "metric",
    "metric_arguments",
    "sampler",
    "ensemble",
)


def resume_run(
    run_directory: RunDirectory, manifest: RunManifest
) -> tuple[RunManifest, list[TrialResult]]:
    """Return the manifest to resume with and the ended trials; for a new run, `manifest` and []."""
    if (previous_manifest := run_directory.read_existing_manifest()) is None:
        return manifest, []
    records, damaged_names = run_directory.read_records(previous_manifest.spec)
    _require_compatible_run(previous_manifest, manifest, records)
    run_directory.log_message(
        f"Continuing '{run_directory.root}', where {len(records):,} trials have ended."
    )
    for name in damaged_names:
        backup = create_backup(run_directory.trials / name)
        (run_directory.trials / name).remove_file()
        run_directory.log_message(
            f"trials/{name} is damaged, so that trial runs again. It is backed up as {backup.name}."
        )
    parts = merge_parts(manifest.spec.parts, previous_manifest.spec.parts)
    spec = manifest.spec.replace_settings(
        code=previous_manifest.spec.code | manifest.spec.code, parts=parts
    )
    # Only a failed trial can have arguments that its class no longer accepts.
    records = run_directory.read_records(spec)[0] if parts else records
    manifest = replace(
        manifest,
        spec=spec,
        id=previous_manifest.id,
        skipped=previous_manifest.skipped | manifest.skipped,
    )
    thread_count = previous_manifest.spec.resources.cpus if records else None
    return manifest.with_thread_count(thread_count), records


def discard_stale_files(
    run_directory: RunDirectory,
    weight_keys: Collection[str],
    test_keys: Collection[str],
    ended_keys: Collection[str],
) -> None:
    """Remove all weights but `weight_keys`, all tests but `test_keys`, and stale checkpoints.

    A checkpoint is stale if its trial is in `ended_keys`, or if it has format 2.
    """
    for key in {
        name[:16] for name in run_directory.tests.list_names(rf"{KEY_PATTERN}\..*")
    }.difference(test_keys):
        run_directory.remove_test_result(key)
    for key in set(run_directory.weights.list_names(KEY_PATTERN)).difference(weight_keys):
        run_directory.remove_weights(key)
    for key in {
        name[:16] for name in run_directory.checkpoints.list_names(rf"{KEY_PATTERN}\.npz")
    } & set(ended_keys):
        run_directory.remove_checkpoint(key)
    migrations.remove_old_checkpoints(run_directory.checkpoints)


def _require_compatible_run(old: RunManifest, new: RunManifest, records: list[TrialResult]) -> None:
    """A resumed run may change its space, budget and resources, but not how it computes scores."""
    differences = [
        f"{name} was {getattr(old.spec, name)} and is now {getattr(new.spec, name)}"
        for name in _IMMUTABLE_SPEC_FIELDS
        if getattr(old.spec, name) != getattr(new.spec, name)
    ]
    if old.data_hash != new.data_hash:
        differences.append(f"its data had the hash {old.data_hash[:12]}, not {new.data_hash[:12]}")
    if (source := old.tags.get("source")) and source != new.tags.get("source"):
        differences.append("it began with another source model")
    if old.tags.get("copies") != new.tags.get("copies"):
        differences.append("copies of a measurement were not grouped in its folds")
    used_code_files = {
        file
        for record in records
        if record.state != "failed"
        for file in old.spec.get_plugin_code(record.params)
    }
    for file in sorted(used_code_files):
        if new.spec.code.get(file, old.spec.code[file]) != old.spec.code[file]:
            differences.append(f"'{file}' has changed")
    if set(old.spec.best_per) != set(new.spec.best_per):
        differences.append(f"best_per was {old.spec.best_per} and is now {new.spec.best_per}")
    if old.spec.pruning and new.spec.pruning and old.spec.pruning != new.spec.pruning:
        differences.append(f"pruning was {old.spec.pruning} and is now {new.spec.pruning}")
    if differences:
        raise InputError(
            f"The run directory contains another search: {'; '.join(differences)}. "
            "Give a new --out."
        )
