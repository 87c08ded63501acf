"""The model directory format: arrays as safetensors, and everything else as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from amr_models.fingerprints import Fingerprints
from amr_models.model_kinds import MODEL_KINDS
from amr_models.plugins import is_plugin
from data_prep.errors import InputError, format_truncated_list, require_path
from data_prep.io.atomic import write_atomic
from data_prep.io.manifest import read_manifest, write_manifest
from data_prep.io.staging import stage_directory

KIND = "model"
FORMAT_VERSION = 4
_SUFFIX = ".safetensors"
_PART_PREFIX = "part-{}."
_DIRECTORY_METADATA_KEYS = ("format", "format_version", "files", "sha256", "manifest_sha256")
_PROFILE_RECIPES = ("driams", "paper", "external")
UNMASKED_WARNING = (
    "The model was trained by release 0.3 or earlier. Its tree thresholds, and the means and "
    "weights of sparse features, can reveal training values. Before you share it, run the search "
    "again in a new run directory."
)
ESTIMATOR_WARNING = (
    "The model contains the fitted object of {classifier} unchanged. "
    "Some classifiers, such as nearest neighbours and support vector machines, "
    "store whole training rows. Unless you know that this one stores none, "
    "protect the model as you do the dataset."
)

Arrays = dict[str, np.ndarray]


@dataclass
class StoredModel:
    """A model directory, upgraded in memory to the current format."""

    directory: Path
    fields: dict[str, Any]
    files: list[str]
    """The names that `read_arrays` accepts."""
    _upgraded: dict[str, Arrays] = field(default_factory=dict)
    _prefix: str = ""

    @classmethod
    def open(cls, directory: str | Path, *kinds: str) -> "StoredModel":
        """Open `directory`. If `kinds` is given, reject a model of any other kind."""
        manifest = read_manifest(directory, KIND, FORMAT_VERSION)
        if manifest["format_version"] < 2:
            raise InputError(f"'{directory}' has format 1, which no release wrote. Train it again.")
        fields = {
            name: value for name, value in manifest.items() if name not in _DIRECTORY_METADATA_KEYS
        }
        names = (name for name in manifest["files"] if name.endswith(_SUFFIX) and "/" not in name)
        model = cls(Path(directory).expanduser(), fields, [n.removesuffix(_SUFFIX) for n in names])
        if model.kind not in MODEL_KINDS:
            raise InputError(f"'{directory}' is a model of an unknown kind, '{model.kind}'.")
        if kinds and model.kind not in kinds:
            raise InputError(f"'{directory}' is a model for the task {model.kind}, not {kinds[0]}.")
        if manifest["format_version"] == 2:
            model._upgrade_format_2()
        if manifest["format_version"] <= 3 and model.kind != "router":
            _upgrade_format_3(model.fields)
        return model

    @property
    def kind(self) -> str:
        return self.fields["task"]

    def read_arrays(self, name: str) -> Arrays:
        if name in self._upgraded:
            return dict(self._upgraded[name])
        try:
            return load_file(self.directory / f"{self._prefix}{name}{_SUFFIX}")
        except (SafetensorError, OSError) as error:
            raise InputError(f"The model '{self.directory}' is damaged: {error}") from None

    def iter_parts(self) -> Iterator["StoredModel"]:
        """Yield an ensemble's members. Their files are in its directory, under a prefix."""
        for index, fields in enumerate(self.fields["parts"]):
            prefix = _PART_PREFIX.format(index)
            files = [name.removeprefix(prefix) for name in self.files if name.startswith(prefix)]
            yield StoredModel(self.directory, fields, files, _prefix=prefix)

    def copy_to(
        self, output_directory: Path, texts: Mapping[str, str] = {}, fields: Mapping[str, Any] = {}
    ) -> None:
        """Write the model in the current format, adding the files `texts` and `fields`."""
        files = {name: self.read_arrays(name) for name in self.files}
        write_model(output_directory, self.kind, {**self.fields, **fields}, files, texts)

    def get_privacy_warnings(self) -> list[str]:
        """Describe the training values that the model can reveal, and that export cannot remove."""
        if "parts" in self.fields:
            warnings = [text for part in self.iter_parts() for text in part.get_privacy_warnings()]
            return list(dict.fromkeys(warnings))
        warnings = [UNMASKED_WARNING] if self.fields.get("is_unmasked") else []
        classifier = self.fields.get("params", {}).get("classifier", "")
        if is_plugin(classifier) and any(
            array_name.endswith(("pickle", "skops"))
            for file_name in self.files
            for array_name in self.read_arrays(file_name)
        ):
            warnings.append(ESTIMATOR_WARNING.format(classifier=classifier))
        return warnings

    def set_missing_data_hash(self, content_hash: str) -> None:
        """Fill in the dataset hash, which format 2 stored only in the run directory."""
        for dataset in self.fields.get("profile", {}).get("datasets", [])[-1:]:
            dataset["content_hash"] = dataset["content_hash"] or content_hash

    def _upgrade_format_2(self) -> None:
        if "experience" not in self.fields:
            return
        # Format 2 kept eight projections of each row, from which a narrow row can be computed.
        arrays = self.read_arrays("experience")
        indices = np.arange(1, self.fields["data"]["features"] * 8 + 1, dtype=np.float64)
        directions = np.cos(indices**2).reshape(-1, 8).astype(np.float32)
        fingerprints = Fingerprints.from_projections(directions, arrays.pop("sketches"))
        self._upgraded["profile"] = arrays
        if fingerprints:
            self._upgraded["fingerprints-0"] = fingerprints.to_arrays()
        datasets = [{"content_hash": None, "has_fingerprints": fingerprints is not None}]
        self.fields["profile"] = self.fields.pop("experience") | {"datasets": datasets}
        self.files = [*(name for name in self.files if name != "experience"), *self._upgraded]


def _upgrade_format_3(fields: dict[str, Any]) -> None:
    """Format 3 was fitted to unmasked values, and hashed the rows of tables and peak lists too."""
    fields["is_unmasked"] = True
    for dataset in fields.get("profile", {}).get("datasets", []):
        dataset["is_guessable"] = fields["data"]["recipe"] not in _PROFILE_RECIPES
    for part_fields in fields.get("parts", []):
        _upgrade_format_3(part_fields)


def _remove_guessable_hashes(
    fields: dict[str, Any], files: dict[str, Arrays], prefix: str = ""
) -> None:
    """Remove, in place, the hashes that an earlier release kept of table rows and ICU cases."""
    for index, dataset in enumerate(fields.get("profile", {}).get("datasets", [])):
        if dataset.pop("is_guessable", False):
            dataset["has_fingerprints"] = False
            files.pop(f"{prefix}fingerprints-{index}", None)
    if fits := files.get(f"{prefix}fits"):
        retained_names = fits.keys() - {"cases", "held_out_cases"}
        files[f"{prefix}fits"] = {name: fits[name] for name in retained_names}
    for index, part_fields in enumerate(fields.get("parts", [])):
        _remove_guessable_hashes(part_fields, files, _PART_PREFIX.format(index))


def write_model(
    output_directory: str | Path,
    kind: str,
    fields: dict[str, Any],
    files: Mapping[str, Arrays],
    texts: Mapping[str, str] = {},
    parts: Sequence[StoredModel] = (),
) -> None:
    fields = deepcopy(fields | ({"parts": [part.fields for part in parts]} if parts else {}))
    files = dict(files)
    for index, part in enumerate(parts):
        files |= {_PART_PREFIX.format(index) + name: part.read_arrays(name) for name in part.files}
    _remove_guessable_hashes(fields, files)
    with stage_directory(output_directory, KIND) as staging_directory:
        for name, arrays in files.items():
            write_atomic(staging_directory / f"{name}{_SUFFIX}", save(arrays))
        for name, text in texts.items():
            write_atomic(staging_directory / name, text)
        write_manifest(staging_directory, KIND, FORMAT_VERSION, {"task": kind} | fields)


def find_model(path: str | Path) -> Path:
    """Return `path` if it is a model directory, or an export's overall best model."""
    path = require_path(KIND, path)
    if not (path / "models").is_dir():
        return path
    names = sorted(f"models/{file.parent.name}" for file in path.glob("models/*/manifest.json"))
    if (
        default_model := names[0]
        if len(names) == 1
        else read_manifest(path, "export", None).get("model")
    ):
        return path / default_model
    raise InputError(
        f"'{path}' is an export. Name one of its models: {format_truncated_list(names)}."
    )
