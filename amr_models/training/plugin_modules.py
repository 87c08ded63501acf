"""Calling plugin torch modules so that a fit stays reproducible."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from amr_models.model_family import get_family
from amr_models.params import Parameters
from amr_models.plugins import Code, is_plugin, load_plugin_class
from amr_models.training.runtime import use_seed
from data_prep.errors import InputError


def build_network(
    param_name: str, params: Parameters, code: Code, inputs: int, outputs: int
) -> Any:
    """Create the module of the plugin or registered family named by the parameter `param_name`."""
    name = getattr(params, param_name)
    create_module = (
        load_plugin_class(name, code) if is_plugin(name) else get_family(name).create_module
    )
    return create_module(inputs, outputs, params, **params.get_plugin_arguments(param_name))


def require_shape(name: str, output: Tensor, row_count: int, output_count: int) -> Tensor:
    if output.shape != (row_count, output_count):
        raise InputError(
            f"{name} must return {output_count} numbers for each of {row_count} rows; "
            f"got shape {tuple(output.shape)}."
        )
    return output


class PluginAugmentation:
    """Applies a plugin's random augmentation to a batch, seeded from the fit's RNG."""

    def __init__(self, params: Any, code: Code) -> None:
        self._name = params.augmentation
        augmentation = load_plugin_class(self._name, code)(
            **params.get_plugin_arguments("augmentation")
        )
        self._function: Callable[[Tensor], Tensor] = augmentation

    def __call__(self, x: Tensor, seed: int) -> Tensor:
        """Return the augmented batch. The plugin may modify `x` in place."""
        if isinstance(self._function, nn.Module):
            self._function.to(x.device)
        with use_seed(seed, x.device):
            augmented = self._function(x)
        if augmented.shape != x.shape:
            raise InputError(
                f"{self._name} must keep the shape {tuple(x.shape)}; "
                f"got shape {tuple(augmented.shape)}."
            )
        return augmented
