"""Loading and saving a trained model of any kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

from amr_models.model_kinds import MODEL_KINDS
from amr_models.plugins import require_trust, select_plugin_code
from amr_models.serialization import Arrays, StoredModel, find_model, write_model
from data_prep.errors import InputError


def load_model(path: str | Path, trust_code: bool = False) -> Any:
    """Load a model of spectra, feature tables or ICU windows, written by any release.

    Args:
        path: a model directory, or an export, whose overall best model is loaded.
        trust_code: allow the Python code or pickle that is stored in the model to run.
    """
    return _restore_model(StoredModel.open(find_model(path)), trust_code)


def _restore_model(stored: StoredModel, trust_code: bool) -> Any:
    model = resolve_name(MODEL_KINDS[stored.kind].model_class).restore(stored, trust_code)
    require_trust(f"The model '{stored.directory}'", model.get_plugin_names(), trust_code)
    return model


class TrainedModel(ABC):
    KIND: ClassVar[str]
    """The key in `MODEL_KINDS`, which the manifest stores as `task`."""

    @classmethod
    def load(cls, path: str | Path, trust_code: bool = False) -> Any:
        """Like `load_model`, but reject a model whose input type differs from this class's.

        The result has the class that was stored, such as that of an ensemble.

        Args:
            path: a model directory, or an export, whose overall best model is loaded.
            trust_code: allow the Python code or pickle that is stored in the model to run.
        """
        return cls.from_stored(StoredModel.open(find_model(path)), trust_code)

    @classmethod
    def from_stored(cls, stored: StoredModel, trust_code: bool) -> Any:
        actual, expected = (MODEL_KINDS[kind].application.data for kind in (stored.kind, cls.KIND))
        if actual != expected:
            raise InputError(f"'{stored.directory}' is a model of {actual}; expected {expected}.")
        return _restore_model(stored, trust_code)

    @classmethod
    @abstractmethod
    def restore(cls, stored: StoredModel, trust_code: bool) -> Self:
        """Build the model without running stored code, since trust is checked on the result.

        `trust_code` is for the models that this one contains.
        """

    def get_plugin_names(self) -> list[str]:
        """Return the names of the plugin classes that run during prediction."""
        return []

    def _write_model(
        self: Any,
        output_directory: str | Path,
        fields: Mapping[str, Any],
        files: Mapping[str, Arrays],
        parts: Sequence[StoredModel] = (),
    ) -> None:
        """Write `fields` and `files` with the subclass's `params`, `provenance` and `code`."""
        common_fields = {
            "params": self.params.model_dump(exclude_none=True),
            "data": asdict(self.provenance),
            "code": select_plugin_code(self.get_plugin_names(), self.code),
        }
        write_model(output_directory, self.KIND, common_fields | dict(fields), files, parts=parts)
