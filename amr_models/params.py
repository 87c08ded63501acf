"""Hyperparameters, some of which exist only for certain values of another."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from amr_models.model_family import defines_module
from amr_models.plugins import PLUGIN_NAME_FORMAT, is_plugin
from data_prep.errors import require_choice


class Condition(NamedTuple):
    parent: str
    defaults: Mapping[Any, Any]
    """For each value of the parent under which the parameter exists, its default."""
    plugin_default: Any = None
    """The default when the parent is a plugin class. None if the parameter does not apply."""
    is_implicit: bool = False
    """Whether the default is stored as None, which keeps it out of trial keys and stored models.
    A search shows the parameter only if its space names it."""

    def get_default(self, parent_value: Any) -> Any:
        """Return the default for `parent_value`, or None if the parameter does not apply."""
        has_plugin_parent = isinstance(parent_value, str) and is_plugin(parent_value)
        return self.defaults.get(parent_value, self.plugin_default if has_plugin_parent else None)


class DataAxis(NamedTuple):
    """A parameter that changes the scored data, so its values are never ranked together."""

    has_own_test_labels: bool = False
    """Its values have disjoint test labels, so their best models can be scored jointly."""
    is_routed: bool = False
    """Its values' best models are exported as one model that routes by species."""
    is_pooled_in_reports: bool = False


ARGUMENTS = "arguments"
PARTITION = "partition"
"""The data axis that repeats a whole search on new test data."""
DATA_AXES = {
    "species": DataAxis(has_own_test_labels=True, is_routed=True, is_pooled_in_reports=True),
    "pair": DataAxis(has_own_test_labels=True, is_routed=True, is_pooled_in_reports=True),
    "site": DataAxis(has_own_test_labels=True),
    "train_spectra": DataAxis(),
    PARTITION: DataAxis(is_pooled_in_reports=True),
}


class Parameters(BaseModel):
    """Hyperparameters. An inapplicable conditional parameter is reset to None."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    CONDITIONS: ClassVar[Mapping[str, Condition]] = {}
    DATA_AXES: ClassVar[tuple[str, ...]] = ()
    """The keys of the module-level `DATA_AXES` that apply to this model."""

    PLUGIN_ROLES: ClassVar[Mapping[str, Literal["network", "callable", "classifier"]]] = {}
    """The parameters that accept a plugin class, and the role of that class."""

    arguments: dict[str, dict[str, Any]] | None = None
    """The plugins' keyword arguments, by parameter name. A spec declares them as axes."""

    @model_validator(mode="after")
    def _apply_conditions(self) -> "Parameters":
        for name, condition in self.CONDITIONS.items():
            parent_value = getattr(self, condition.parent)
            default = condition.get_default(parent_value)
            exists = parent_value in condition.defaults or default is not None
            value = getattr(self, name)
            if not exists or value is None:
                value = default
            if condition.is_implicit and value == default:
                value = None
            object.__setattr__(self, name, value)
        return self

    def get_plugin_arguments(self, parameter_name: str) -> dict[str, Any]:
        return (self.arguments or {}).get(parameter_name, {})

    def get_plugin_names(self, *parameter_names: str) -> list[str]:
        """Return the plugins that `parameter_names` (default: all parameters) reference."""
        return [
            value
            for name in parameter_names or self.PLUGIN_ROLES
            if is_plugin(value := getattr(self, name))
        ]

    def get_network(self) -> Any:
        """The parameters of the torch network that this trains, or None if it trains none."""
        return None

    def get_identity(self) -> dict[str, Any]:
        """Return the values that identify this configuration. They are stable across releases."""
        return self.model_dump(exclude_defaults=True)


def build_conditions(parent: str, options: Mapping[str, Mapping[str, Any]]) -> dict[str, Condition]:
    """Build conditions from `options`: the option defaults for each value of `parent`."""
    defaults: dict[str, dict[str, Any]] = {}
    for value, option_defaults in options.items():
        for option, default in option_defaults.items():
            defaults.setdefault(option, {})[value] = default
    return {option: Condition(parent, by_value) for option, by_value in defaults.items()}


def create_choice_validator(
    label: str, names: Collection[str], allow_plugin: bool = False, allow_family: bool = False
) -> AfterValidator:
    """`allow_plugin` also accepts a plugin, and `allow_family` a registered network family."""

    def validate_choice(name: str) -> str:
        if name not in names and not (
            (allow_plugin and is_plugin(name)) or (allow_family and defines_module(name))
        ):
            require_choice(label, name, [*names, PLUGIN_NAME_FORMAT] if allow_plugin else names)
        return name

    return AfterValidator(validate_choice)
