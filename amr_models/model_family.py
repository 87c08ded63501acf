"""The registry of model families: the values of `classifier` in the tasks that have it.

Validating a spec imports every registered module, so a family imports torch, SciPy and its
library inside its methods.
"""

from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

from amr_models.plugins import is_plugin

FAMILIES = {
    "logistic": "amr_models.specialists.classifiers.logistic:Logistic",
    "kernel_ridge": "amr_models.specialists.classifiers.kernel_ridge:KernelRidge",
    "xgboost": "amr_models.specialists.classifiers.xgboost:XGBoost",
    "lightgbm": "amr_models.specialists.classifiers.lightgbm:LightGbm",
    "random_forest": "amr_models.specialists.classifiers.forest:RandomForest",
    "extra_trees": "amr_models.specialists.classifiers.forest:ExtraTrees",
    "mlp": "amr_models.families.networks:Mlp",
    "cnn": "amr_models.families.networks:Cnn",
    "lstm": "amr_models.families.networks:Lstm",
    **{f"mlp-{size}": "amr_models.families.networks:BaselineMlp" for size in ("S", "M", "L", "XL")},
}
"""Each is a `Classifier` or a `NetworkFamily`, as `module:class`."""
_PLUGIN_FAMILY = "amr_models.specialists.classifiers.plugin:PluginClassifier"

# Families that share an option must give it the same type and range.
LearningRate = Annotated[float, Field(gt=0)]
TreeCount = Annotated[int, Field(ge=1, le=100_000)]
Fraction = Annotated[float, Field(gt=0, le=1)]


class ModelFamily:
    """The options, tasks, devices and dependencies of a model family."""

    TASKS: ClassVar[tuple[str, ...]] = ("baselines", "families", "icu-families")
    DEVICES: ClassVar[tuple[str, ...]] = ("cpu",)
    LIBRARY: ClassVar[str | None] = None
    """The module that a fit imports. Workers preload it."""
    EXTRA: ClassVar[str | None] = None
    """The extra of `amr-search` that installs `LIBRARY`, if that is optional."""
    SHARES_COMPUTATION: ClassVar[bool] = False
    """Whether one process fits several configurations faster than several processes would."""
    ADDED_OPTIONS: ClassVar[tuple[str, ...]] = ()
    """Options added after the family's first release. Trial keys omit their default values."""

    class Options(BaseModel):
        """The family's hyperparameters, with their types, ranges and defaults."""

    @classmethod
    def get_options(cls, task: str) -> dict[str, FieldInfo]:
        """`Options`, and the options that `task` gives to every family of this type."""
        return cls.Options.model_fields

    @classmethod
    def create_network_params(cls, params: Any) -> Any:
        """The parameters of the torch network that `params` trains, or None if there is none."""
        return None


def get_family(name: str) -> Any:
    """The `ModelFamily` subclass for a registered name, or for the name of a plugin classifier."""
    return resolve_name(_PLUGIN_FAMILY if is_plugin(name) else FAMILIES[name])


def list_families(base: type[ModelFamily] = ModelFamily) -> list[str]:
    """The names of the registered families that derive from `base`."""
    return [name for name in FAMILIES if issubclass(get_family(name), base)]


def defines_module(name: str) -> bool:
    """Whether `name` is a registered network family that builds its own torch module."""
    return name in FAMILIES and hasattr(get_family(name), "create_module")
