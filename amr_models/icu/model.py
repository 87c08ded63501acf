"""A trained network on ICU windows, stored as safetensors and JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, override

import numpy as np
import torch
from torch import Tensor

from amr_models.icu.ensemble import IcuEnsemble
from amr_models.icu.lstm import build_inputs
from amr_models.icu.networks import IcuNetwork, create_icu_network
from amr_models.icu.params import IcuParams
from amr_models.serialization import StoredModel
from amr_models.training.runtime import to_device
from data_prep.icu.dataset import Windows

CHUNK_ROW_COUNT = 4096


@dataclass(frozen=True, kw_only=True)
class IcuModel(IcuEnsemble):
    KIND = "icu"

    params: IcuParams
    weights: np.ndarray
    """A row for each fit."""

    @classmethod
    @override
    def restore(cls, stored: StoredModel, trust_code: bool) -> Self:
        params = IcuParams(**stored.fields["params"])
        return cls._from_stored_fields(
            stored, params, weights=stored.read_arrays("fits")["weights"]
        )

    @override
    def get_plugin_names(self) -> list[str]:
        return self.params.get_plugin_names("network")

    def save(self, out: str | Path) -> None:
        """Write the model.

        Args:
            out: the output directory.
        """
        self._write(out, {"weights": self.weights}, {})

    @override
    def logits(self, windows: Windows) -> np.ndarray:
        """Return uncalibrated logits, as fits × windows.

        Args:
            windows: ICU windows, prepared with the options of the training dataset.
        """
        inputs = torch.from_numpy(build_inputs(windows, self.params.features))
        rows = [np.arange(len(windows))] * len(self.weights)
        network = create_icu_network(self.params, inputs.shape[-1], self.code)
        return np.stack(predict_rows(network, torch.tensor(self.weights), inputs, rows))


@torch.no_grad()
def predict_rows(
    network: IcuNetwork, weights: Tensor, inputs: Tensor, rows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return each fit's logits for its entry in `rows`, which indexes `inputs`."""
    max_row_count = max(map(len, rows))
    padded = to_device(
        np.stack([np.resize(fit_rows, max_row_count) for fit_rows in rows]), inputs.device
    )
    chunk_logits = [
        network.logits(weights, inputs.index_select(1, chunk.flatten()).unflatten(1, chunk.shape))
        for chunk in padded.split(max(32, CHUNK_ROW_COUNT // len(rows)), 1)
    ]
    logits = torch.cat(chunk_logits, 1).cpu().numpy()
    return [fit_logits[: len(fit_rows)] for fit_logits, fit_rows in zip(logits, rows, strict=True)]
