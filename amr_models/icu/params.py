"""The ICU model's hyperparameters. Imports no torch, so that spec validation is fast."""

from typing import Annotated, ClassVar, Literal, Self, override

from pydantic import Field

from amr_models.params import PARTITION, Parameters, create_choice_validator
from amr_models.training.losses import LOSSES, get_loss_conditions

UNDERSAMPLE = "undersample"
"""A value of `loss`: cross-entropy after undersampling the majority class to equal size."""
LEARNING_CHECK_COUNT = 11


class IcuParams(Parameters):
    """One configuration. The defaults are the paper's best, where it states them."""

    CONDITIONS = get_loss_conditions()
    DATA_AXES = (PARTITION,)
    PLUGIN_ROLES = {"network": "network", "loss": "callable", "augmentation": "callable"}  # noqa: RUF012
    PREFERS_GPU: ClassVar[bool] = False

    features: Literal["all", "antibiotics"] = "all"
    network: Annotated[
        str, create_choice_validator("network", ["lstm"], allow_plugin=True, allow_family=True)
    ] = "lstm"
    hidden: int = Field(10, ge=1, le=512)
    dropout: float = Field(0.2, ge=0, le=0.95)
    loss: Annotated[
        str, create_choice_validator("loss", [*LOSSES, UNDERSAMPLE], allow_plugin=True)
    ] = "balanced"
    alpha: float | None = Field(None, gt=0, lt=1)
    gamma: float | None = Field(None, ge=0, le=20)
    augmentation: Annotated[
        str, create_choice_validator("augmentation", ["none"], allow_plugin=True)
    ] = "none"
    threshold: Literal["fitted", "half"] = "fitted"
    lr: float = Field(5e-3, gt=0)
    batch_size: int = Field(32, ge=1, le=65536)
    max_epochs: int = Field(100, ge=1, le=100_000)
    patience: int = Field(10, ge=1)
    partition: int | None = Field(None, ge=1)

    @override
    def get_network(self) -> Self:
        return self

    def estimate_check_count(self) -> float:
        """The checks until early stopping, as observed on simulated cohorts."""
        return LEARNING_CHECK_COUNT + self.patience

    @property
    def has_plain_modules(self) -> bool:
        """Whether it calls torch modules that cannot be stacked across trials or captured."""
        return self.network != "lstm" or bool(self.get_plugin_names())
