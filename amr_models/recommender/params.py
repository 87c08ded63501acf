"""The recommender's hyperparameters. Imports no torch, so that spec validation is fast."""

from typing import Annotated, Any, ClassVar, Literal, Self, override

from pydantic import AfterValidator, Field

from amr_models.params import Condition, create_choice_validator
from amr_models.recommender.embedders import EMBEDDERS
from amr_models.recommender.spectrum_embedders import SPECTRUM_EMBEDDERS
from amr_models.spectra.params import SubsetParams
from amr_models.training.losses import LOSSES, get_loss_conditions

SIZES = {
    "S": (256, 128),
    "M": (512, 256, 128),
    "L": (1024, 512, 256, 128),
    "XL": (2048, 1024, 512, 256, 128),
    "Linear": (),
}
EMBEDDING_SIZE = 64
BRANCHES = ("embedder", "spectrum_embedder")
NO_EMBEDDER = "none"
"""No drug branch: the spectrum's network ends in a node for each drug."""

LEARNING_CHECK_COUNT = 30
REFERENCE_LR = 5e-4
LR_EXPONENT = 0.25
"""The score rises for about this many checks at this learning rate, and longer at a lower one."""

Scaling = Literal["none", "global", "centred", "standard"]


def _require_odd_kernel(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError(f"kernel must be odd; got {kernel}.")
    return kernel


class RecommenderParams(SubsetParams):
    """One configuration. The defaults are the paper's best."""

    CONDITIONS = {  # noqa: RUF012
        "bits": Condition("embedder", {"morgan": 512}),
        "notation": Condition(
            "embedder", dict.fromkeys(("cnn", "gru", "transformer"), "deepsmiles")
        ),
        "kernel": Condition("embedder", {"cnn": 5, "image": 5}),
        "width": Condition("embedder", {"cnn": 64, "image": 32}),
        "positions": Condition("embedder", {"transformer": "sinusoidal"}),
        "bidirectional": Condition("embedder", {"gru": True}),
        **get_loss_conditions(),
    }
    PLUGIN_ROLES = {  # noqa: RUF012
        "embedder": "network",
        "spectrum_embedder": "network",
        "loss": "callable",
        "augmentation": "callable",
    }
    PREFERS_GPU: ClassVar[bool] = True

    start: Literal["scratch", "source"] = "scratch"
    embedder: Annotated[
        str, create_choice_validator("embedder", [*EMBEDDERS, NO_EMBEDDER], allow_plugin=True)
    ] = "morgan"
    bits: int | None = Field(None, ge=8, le=65536)
    notation: Literal["smiles", "deepsmiles", "selfies"] | None = None
    kernel: Annotated[int, Field(ge=1, le=31), AfterValidator(_require_odd_kernel)] | None = None
    width: int | None = Field(None, ge=1, le=1024)
    positions: Literal["sinusoidal", "learned"] | None = None
    bidirectional: bool | None = None
    spectrum_embedder: Annotated[
        str,
        create_choice_validator(
            "spectrum embedder", SPECTRUM_EMBEDDERS, allow_plugin=True, allow_family=True
        ),
    ] = "mlp"
    size: Annotated[str, create_choice_validator("size", SIZES)] = "M"
    pooling: int = Field(1, ge=1, le=100)
    power: float = Field(1.0, gt=0, le=1)
    scaling: Scaling = "none"
    lr: float = Field(5e-4, gt=0)
    dropout: float = Field(0.2, ge=0, le=0.95)
    input_dropout: float = Field(0.0, ge=0, le=0.95)
    shift: float = Field(0.0, ge=0, le=1)
    height_noise: float = Field(0.0, ge=0, le=1)
    weight_decay: float = Field(0.0, ge=0)
    averaging: float = Field(0.0, ge=0, lt=1)
    """Decay of the weights' moving average, applied at each validation."""
    loss: Annotated[str, create_choice_validator("loss", LOSSES, allow_plugin=True)] = "bce"
    alpha: float | None = Field(None, gt=0, lt=1)
    gamma: float | None = Field(None, ge=0, le=20)
    augmentation: Annotated[
        str, create_choice_validator("augmentation", ["none"], allow_plugin=True)
    ] = "none"
    batching: Literal["pairs", "spectra"] = "pairs"
    batch_size: int = Field(128, ge=1, le=65536)
    max_epochs: int = Field(50, ge=1, le=100_000)
    patience: int = Field(10, ge=1)
    checks_per_epoch: int | None = Field(None, ge=1)

    @override
    def get_network(self) -> Self:
        return self

    def estimate_check_count(self) -> float:
        """The checks until early stopping, as observed on simulated cohorts."""
        learning = LEARNING_CHECK_COUNT * (REFERENCE_LR / self.lr) ** LR_EXPONENT
        lag = 3 * self.averaging / (1 - self.averaging)  # Of the running average of the weights.
        return learning + lag + self.patience

    @property
    def architecture(self) -> dict[str, Any]:
        """The parameters that must match to load another network's weights, as a search space."""
        names = {*BRANCHES, "size", "pooling", "power", "scaling"}
        names |= {name for name, condition in self.CONDITIONS.items() if condition.parent in names}
        values = self.model_dump(include=names, exclude_none=True)
        return values | {
            branch: {values[branch]: arguments}
            for branch in BRANCHES
            if (arguments := self.get_plugin_arguments(branch))
        }

    @override
    def get_identity(self) -> dict[str, Any]:
        """Like the base method, but omits conditional parameters that have their defaults."""
        defaults = {
            name: condition.defaults.get(getattr(self, condition.parent))
            for name, condition in self.CONDITIONS.items()
        }
        return {
            name: value
            for name, value in super().get_identity().items()
            if value != defaults.get(name)
        }
