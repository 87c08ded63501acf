"""The families that are torch networks. Imports no torch."""

from typing import Annotated, Any, ClassVar, override

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

from amr_models.icu.params import IcuParams
from amr_models.model_family import LearningRate, ModelFamily
from amr_models.params import create_choice_validator
from amr_models.recommender.embedders import EMBEDDERS
from amr_models.recommender.params import NO_EMBEDDER, SIZES, RecommenderParams, Scaling

DropoutRate = Annotated[float, Field(ge=0, le=0.95)]
EpochCount = Annotated[int, Field(ge=1, le=100_000)]
BatchSize = Annotated[int, Field(ge=1, le=65536)]


class _BaselineOptions(BaseModel):
    lr: LearningRate = 5e-4
    max_epochs: EpochCount = 250


class _EnsembleMemberOptions(BaseModel):
    max_epochs: EpochCount = 100
    patience: int = Field(10, ge=1)
    dropout: DropoutRate = 0.2
    loss: Annotated[str, create_choice_validator("loss", ["bce"], allow_plugin=True)] = "bce"
    """The other built-in losses bias the probabilities, which an ensemble averages."""
    augmentation: Annotated[
        str, create_choice_validator("augmentation", ["none"], allow_plugin=True)
    ] = "none"


class _SpectraOptions(_EnsembleMemberOptions):
    size: Annotated[str, create_choice_validator("size", SIZES)] = "S"
    scaling: Scaling = "centred"
    lr: LearningRate = 1e-3
    input_dropout: DropoutRate = 0.3
    shift: float = Field(0.0, ge=0, le=1)
    height_noise: float = Field(0.0, ge=0, le=1)
    weight_decay: float = Field(0.01, ge=0)
    averaging: float = Field(0.7, ge=0, lt=1)
    batch_size: BatchSize = 128
    embedder: Annotated[
        str, create_choice_validator("embedder", [*EMBEDDERS, NO_EMBEDDER], allow_plugin=True)
    ] = "onehot"


class _IcuOptions(_EnsembleMemberOptions):
    lr: LearningRate = 5e-3
    batch_size: BatchSize = 32


_TASK_OPTIONS: dict[str, type[BaseModel]] = {
    "baselines": _BaselineOptions,
    "families": _SpectraOptions,
    "icu-families": _IcuOptions,
}


class NetworkFamily(ModelFamily):
    """A network fitted by the recommender or ICU trainer. Memory is measured on one step.

    A new family has a static method `create_module(inputs, outputs, params, **options)`. It is
    called like a plugin network's constructor, with the `Options` that the task does not define.
    """

    DEVICES = ("cpu", "cuda")
    RELATIVE_COST: ClassVar[float] = 1
    """Its training time, divided by that of the MLP or the LSTM with the same parameters."""

    @classmethod
    @override
    def get_options(cls, task: str) -> dict[str, FieldInfo]:
        return _TASK_OPTIONS[task].model_fields | cls.Options.model_fields

    @classmethod
    @override
    def create_network_params(cls, params: Any) -> RecommenderParams | IcuParams:
        is_icu = params.TASK == "icu-families"
        network_class = IcuParams if is_icu else RecommenderParams
        parameter_name = "network" if is_icu else "spectrum_embedder"
        values = {parameter_name: params.classifier} | params.get_default_parts()
        values |= params.model_dump(include=set(network_class.model_fields), exclude_none=True)
        if hasattr(cls, "create_module"):
            option_names = (
                cls.Options.model_fields.keys() - _TASK_OPTIONS[params.TASK].model_fields.keys()
            )
            values = {name: value for name, value in values.items() if name not in option_names}
            options = params.model_dump(include=option_names)
            values["arguments"] = (params.arguments or {}) | {parameter_name: options}
        if params.TASK == "baselines":  # The spectrum branch alone, with one output.
            values |= {"embedder": NO_EMBEDDER, "checks_per_epoch": 1}
        elif params.TASK == "families":
            values["batching"] = "spectra"
        return network_class(**values | cls.get_fixed_params(params.classifier))

    @classmethod
    def get_fixed_params(cls, name: str) -> dict[str, Any]:
        """Parameters of the network that follow from the family's registered `name`."""
        return {}


class Mlp(NetworkFamily):
    TASKS = ("families",)

    class Options(BaseModel):
        spectrum_embedder: Annotated[
            str, create_choice_validator("spectrum embedder", ["mlp"], allow_plugin=True)
        ] = "mlp"


class Cnn(NetworkFamily):
    TASKS = ("families",)
    RELATIVE_COST = 2


class BaselineMlp(NetworkFamily):
    TASKS = ("baselines",)

    @classmethod
    @override
    def get_fixed_params(cls, name: str) -> dict[str, Any]:
        return {"spectrum_embedder": "mlp", "size": name.removeprefix("mlp-")}


class Lstm(NetworkFamily):
    TASKS = ("icu-families",)

    class Options(BaseModel):
        hidden: int = Field(10, ge=1, le=512)
        network: Annotated[str, create_choice_validator("network", ["lstm"], allow_plugin=True)] = (
            "lstm"
        )
