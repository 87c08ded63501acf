"""The hyperparameters of the task `icu-families`. Imports no torch."""

from typing import Literal

from pydantic import Field

from amr_models.params import PARTITION, Parameters
from amr_models.specialists.params import create_params_class

_FIELD_ORDER = ("features", "history", "hidden", "dropout", "batch_size", "patience", PARTITION)
_Options = create_params_class("icu-families", "logistic", Parameters, _FIELD_ORDER)


class IcuFamilyParams(_Options):  # type: ignore[misc, valid-type]
    DATA_AXES = (PARTITION,)

    features: Literal["all", "antibiotics"] = "all"
    history: Literal["totals", "slots"] = "totals"
    """How a classifier's features represent each channel. A network always uses the slots."""
    partition: int | None = Field(None, ge=1)
