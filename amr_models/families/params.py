"""The hyperparameters of the task `families`. Imports no torch."""

from typing import Any, override

from pydantic import Field

from amr_models.recommender.params import Scaling
from amr_models.specialists.params import create_params_class
from amr_models.spectra.params import SubsetParams

_FIELD_ORDER = (
    *("pooling", "power", "screening", "size", "dropout", "input_dropout", "shift"),
    *("height_noise", "weight_decay", "averaging", "batch_size", "patience"),
)
_Options = create_params_class("families", "mlp", SubsetParams, _FIELD_ORDER, ["scaling"])


class FamilyParams(_Options):  # type: ignore[misc, valid-type]
    """A network is one recommender for all the data. Other classifiers are fitted to each pair."""

    CONDITIONS = _Options.CONDITIONS | {
        "screening": _Options.CONDITIONS["screening"]._replace(plugin_default=0)
    }

    scaling: Scaling | None = None
    pooling: int = Field(1, ge=1, le=100)
    power: float = Field(0.5, gt=0, le=1)

    @override
    def get_identity(self) -> dict[str, Any]:
        """A plugin classifier without screening keeps the key that it had in release 0.3."""
        identity = super().get_identity()
        if self.get_plugin_names("classifier") and not self.screening:
            del identity["screening"]
        return identity
