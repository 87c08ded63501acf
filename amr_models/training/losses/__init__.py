"""The losses of all networks. Their modules load on first use, since they import torch."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from amr_models.params import Condition, build_conditions
from amr_models.plugins import Code, is_plugin, load_plugin_class

if TYPE_CHECKING:
    from amr_models.training.losses.base import Loss


class LossEntry(NamedTuple):
    implementation: str
    """A `Loss`, as `module:class`."""
    options: Mapping[str, float]
    """The parameters that its constructor takes, with their defaults."""


LOSSES = {
    "bce": LossEntry(f"{__name__}.bce:Bce", {}),
    "balanced": LossEntry(f"{__name__}.balanced:Balanced", {"alpha": 0.66}),
    "focal": LossEntry(f"{__name__}.focal:Focal", {"alpha": 0.8, "gamma": 1.0}),
}


def get_loss_conditions() -> dict[str, Condition]:
    """For each option, the values of `loss` under which it exists."""
    return build_conditions("loss", {name: entry.options for name, entry in LOSSES.items()})


def make_loss(name: str, params: Any, code: Code | None = None) -> "Loss":
    """The loss of this name, with its options read from `params`."""
    if is_plugin(name):
        plugin_loss = load_plugin_class(name, code or {})(**params.get_plugin_arguments("loss"))
        return resolve_name(f"{__name__}.plugin:PluginLoss")(name, plugin_loss)
    entry = LOSSES[name]
    options = {option: getattr(params, option) for option in entry.options}
    return resolve_name(entry.implementation)(**options)
