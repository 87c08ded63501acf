"""Reading and writing the files of a run directory.

Users also store other files in these directories. So a file is only ever removed by its exact
name, and a file that a user may have edited is backed up before it is overwritten.
"""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from io import BytesIO
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from amr_models.metrics.registry import select_reported_metrics
from amr_models.metrics.scores import ENSEMBLE, Scores
from amr_models.training.protocol import ValidationResult
from cluster.jobs import RayJob
from data_prep.errors import InputError, format_truncated_list, require_path
from data_prep.io.csv_output import format_csv
from data_prep.io.generated_file import GeneratedFile
from data_prep.io.location import Location, S3Location, resolve_location
from data_prep.io.manifest import (
    FILE_BROWSER_METADATA_NAMES,
    MANIFEST,
    format_manifest,
    parse_manifest,
)
from search.spec.parts import to_point
from search.spec.schema import Spec
from search.spec.trust import require_trusted_model
from search.spec.yaml_io import parse_yaml
from search.storage import migrations
from search.storage.manifest import RunManifest, Usage
from search.trial import PruneDecision, TrialConfig, TrialResult

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from amr_models.metrics.predictions import Predictions
    from search.tasks.base import TestResult

KIND = "run"
FORMAT_VERSION = 4
KEY_PATTERN = "[0-9a-f]{16}"
REPORT_DESCRIPTION = "a report"
_CONTROL_FILES = {
    ".lock": set(),
    "stop-requested": set(),
    "progress.json": {"owner", "host", "pid", "time"},
    "job.json": {"address", "id"},
}
"""Files that can exist before the manifest, with their JSON keys. The first two are empty."""


class RunDirectory:
    def __init__(self, root: str | Path | Location) -> None:
        self.root = resolve_location(root)
        self.trials = self.root / "trials"
        self.weights = self.root / "weights"
        self.checkpoints = self.root / "checkpoints"
        self.tests = self.root / "tests"
        self.tensorboard = self.root / "tensorboard"
        self.optuna = self.root / "optuna"
        self.report = self.root / "report.html"
        self.lock, self.stop_request, self.progress, self.job = (
            self.root / name for name in _CONTROL_FILES
        )
        self._usage_file = self.root / ".usage.json"
        self.log_message: Callable[[str], object] = lambda _: None
        """Notifies the user, for example when an edited file has been backed up."""

    def read_manifest(self) -> RunManifest:
        if not isinstance(self.root, S3Location):
            require_path("run", self.root.address)
        self._validate_control_files()
        if self.job.read() and (self.root / MANIFEST).read() is None:
            raise InputError(
                f"The job has not started its search. See: amr-search logs {self.root}"
            )
        fields = parse_manifest((self.root / MANIFEST).read(), self.root, KIND, FORMAT_VERSION)
        if fields["format_version"] < 2:
            raise InputError(f"'{self.root}' has format 1, which no release wrote. Run it again.")
        settings = parse_yaml(fields["spec"], f"The spec in '{self.root}'")
        fields = migrations.MANIFEST_DEFAULTS | fields
        fields["spec"] = Spec.from_settings(settings | {"parts": fields["parts"]})
        return RunManifest(**{name: fields[name] for name in RunManifest.__annotations__})

    def read_existing_manifest(self) -> RunManifest | None:
        """Return the manifest of an existing run, or None. Reject any other content."""
        if Path(self.root.address).is_file():
            raise InputError(f"'{self.root}' is a file. Give a directory for the run.")
        self._validate_control_files()
        names = [
            name
            for name in self.root.list_names()
            if name not in (*_CONTROL_FILES, *FILE_BROWSER_METADATA_NAMES)
        ]
        if names and MANIFEST not in names:
            raise InputError(
                f"'{self.root}' contains other files ({format_truncated_list(names, 3)}). "
                "Give a new or empty directory."
            )
        return self.read_manifest() if names else None

    def write_manifest(self, manifest: RunManifest) -> None:
        fields = vars(manifest) | {"spec": manifest.spec.to_yaml()}
        fields["parts"] = [part.model_dump() for part in manifest.spec.parts]
        (self.root / MANIFEST).write(format_manifest(KIND, FORMAT_VERSION, fields))
        self.publish_file("spec.yaml", fields["spec"])
        if manifest.skipped:
            self.publish_file("skipped.csv", format_csv(manifest.build_skipped_table()))

    def publish_file(self, name: str, content: str) -> None:
        """Write a user-facing file. An existing file that the user edited is backed up first."""
        description = REPORT_DESCRIPTION if name == self.report.name else name
        if warning := GeneratedFile(self.root / name, description).write(content):
            self.log_message(warning)

    def read_usage(self) -> Usage:
        fields = json.loads(self._usage_file.read() or b"{}")
        interrupted_trials = [TrialConfig(**trial) for trial in fields.pop("cut_short", ())]
        usage = Usage(**fields, cut_short=interrupted_trials)
        keys = [*usage.ensembles.values(), *usage.previous_results.values()]
        keys += [trial.key for trial in interrupted_trials]
        if not all(re.fullmatch(KEY_PATTERN, key) for key in keys):  # Keys are used as paths.
            raise InputError(f"'{self._usage_file}' is damaged: it contains an invalid trial key.")
        return usage

    def write_usage(self, usage: Usage) -> None:
        self._usage_file.write(json.dumps(asdict(usage)))

    def read_submitted_job(self) -> RayJob | None:
        self._validate_control_files()
        content = self.job.read()
        return RayJob(**json.loads(content)) if content else None

    def require_visible(self) -> None:
        if (self.root / MANIFEST).read() is None:
            raise OSError(f"'{self.root}' does not exist. Use storage that all nodes share, or S3")

    def check_access(self) -> None:
        """Raise `OSError` unless this machine can read and write the run directory."""
        self.require_visible()
        probe_file = self.root / f".probe-{uuid4().hex}"
        probe_file.write("")
        probe_file.remove_file()

    def write_record(
        self, record: TrialResult, validations: list[ValidationResult], spec: Spec
    ) -> None:
        fields = asdict(record) | {"checks": [vars(validation) for validation in validations]}
        # This form is independent of the names that a search space gives to plugin arguments.
        fields["params"] = spec.create_configuration(record.params).model_dump(exclude_none=True)
        (self.trials / f"{record.key}.json").write(json.dumps(fields))

    def read_records(self, spec: Spec) -> tuple[list[TrialResult], list[str]]:
        """Return the readable trial records, and the file names of corrupt records."""
        records = []
        corrupt_names = []
        for name in self.trials.list_names(rf"{KEY_PATTERN}\.json"):
            try:
                fields = _read_json(self.trials / name)
                del fields["checks"]
                if f"{fields['key']}.json" != name:  # The key is used as a path.
                    raise ValueError(f"key {fields['key']!r} does not match {name}")
                # Records from earlier releases lack the newer parameters.
                fields["params"] = spec.search_space.complete_point(
                    to_point(fields["params"], spec.parts)
                )
                fields["cut"] = fields["cut"] and PruneDecision(**fields["cut"])
                records.append(TrialResult(**fields))
            except (ValueError, TypeError, KeyError):
                corrupt_names.append(name)
        return records, corrupt_names

    def read_validations(self, key: str) -> list[ValidationResult]:
        return [
            ValidationResult(**fields)
            for fields in _read_json(self.trials / f"{key}.json")["checks"]
        ]

    def get_checkpoint_location(self, key: str) -> Location:
        return self.checkpoints / f"{key}.npz"

    def remove_checkpoint(self, key: str) -> None:
        self.get_checkpoint_location(key).remove_file()

    def has_weights(self, key: str) -> bool:
        return MANIFEST in (self.weights / key).list_names()

    def remove_weights(self, key: str) -> None:
        model_directory = self.weights / key
        self._get_val_logits_location(key).remove_file()
        try:
            file_names = _read_json(model_directory / MANIFEST)["files"]
        except (ValueError, KeyError, TypeError):
            return
        for name in (MANIFEST, *set(file_names).intersection(model_directory.list_names())):
            (model_directory / name).remove_file()

    def require_trusted_weights(self, trusted_spec: Spec, trust_code: bool) -> None:
        """Call this before a search loads any stored model."""
        for key in self.weights.list_names(KEY_PATTERN):
            require_trusted_model(self.weights / key, trusted_spec, trust_code)

    def write_val_logits(self, key: str, logits: list["np.ndarray"]) -> None:
        """Store all replicates' validation logits, concatenated, for ensembles and calibration."""
        self._get_val_logits_location(key).write(
            b"".join(replicate_logits.astype("<f4").tobytes() for replicate_logits in logits)
        )

    def read_val_logits(self, key: str) -> "np.ndarray | None":
        import numpy as np

        content = self._get_val_logits_location(key).read()
        return np.frombuffer(content, "<f4") if content and self.has_weights(key) else None

    def read_ensemble_weights(self, key: str) -> dict[str, float]:
        """Return the overall weight of each trial in an ensemble, by trial key."""
        if not self.has_weights(key):
            raise InputError(
                f"The ensemble '{self.weights / key}' is missing. Run the search again."
            )
        return _read_json(self.weights / key / MANIFEST)["trials"]

    def write_test_result(self, key: str, result: "TestResult") -> None:
        tables = {".embeddings": result.embeddings}
        for suffix, predictions in (("", result.predictions), (".val", result.validation)):
            tables[suffix] = predictions.to_table() if predictions else None
        for suffix, table in tables.items():
            if table is not None:
                (self.tests / f"{key}{suffix}.parquet").write(table.to_parquet(index=False))
        (self.tests / f"{key}.json").write(json.dumps(asdict(result.scores)))

    def remove_test_result(self, key: str) -> None:
        for suffix in ("json", "parquet", "val.parquet", "embeddings.parquet"):
            (self.tests / f"{key}.{suffix}").remove_file()

    def read_test_scores(self, key: str, spec: Spec) -> Scores | None:
        try:
            fields = _read_json(self.tests / f"{key}.json")
        except ValueError:
            return None
        if not migrations.has_flat_format(fields):
            return Scores.from_json(fields)
        metrics = select_reported_metrics(spec.entry.data.metrics)
        scores = migrations.scores_from_columns(fields, metrics)
        ensemble = (
            self.read_test_predictions(key, spec, scores).compute_scores(metrics).models[ENSEMBLE]
        )
        return Scores(scores.models | {ENSEMBLE: ensemble}, scores.facts)

    def read_test_predictions(self, key: str, spec: Spec, scores: Scores) -> "Predictions":
        if (table := self._read_test_table(key, "")) is None:
            raise InputError(
                f"'{self.tests / key}.parquet' is missing. "
                f"Delete {key}.json beside it, and run the search again."
            )
        table.attrs.setdefault("units", migrations.DEFAULT_UNITS)
        predictions_class = resolve_name(spec.entry.data.predictions or "")
        return predictions_class.from_table(table, scores.facts["threshold_probability"])

    def read_val_predictions(self, key: str, spec: Spec) -> "Predictions | None":
        """Return None if the model is not yet tested, or if release 0.2 trained it."""
        if (table := self._read_test_table(key, ".val")) is None:
            return None
        return resolve_name(spec.entry.data.predictions or "").from_table(table, 0.5)

    def read_test_embeddings(self, key: str) -> "pd.DataFrame | None":
        return self._read_test_table(key, ".embeddings")

    def _get_val_logits_location(self, key: str) -> Location:
        return self.weights / f"{key}.logits"

    def _read_test_table(self, key: str, suffix: str) -> "pd.DataFrame | None":
        import pandas as pd

        file = self.tests / f"{key}{suffix}.parquet"
        try:
            return None if (content := file.read()) is None else pd.read_parquet(BytesIO(content))
        except (ValueError, OSError):
            raise InputError(
                f"'{file}' is damaged. Delete {key}.json beside it, and run the search again."
            ) from None

    def _validate_control_files(self) -> None:
        for name, required_keys in _CONTROL_FILES.items():
            if not (content := (self.root / name).read()):
                continue
            try:
                is_valid = bool(required_keys) and required_keys <= json.loads(content).keys()
            except (ValueError, AttributeError):
                is_valid = False
            if not is_valid:
                raise InputError(
                    f"'{self.root}' contains a {name} that amr-search did not write, "
                    "and a run reserves that name. Move it, or give another directory."
                )


def _read_json(file: Location) -> Any:
    return json.loads(file.read() or b"")
