"""The networks on ICU windows. A fit's weights are one vector, so that fits can form a stack."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from amr_models.icu import lstm
from amr_models.icu.params import IcuParams
from amr_models.plugins import Code
from amr_models.training.plugin_modules import build_network, require_shape
from amr_models.training.runtime import use_seed


class IcuNetwork(Protocol):
    def initialize_weights(self, rng: np.random.Generator) -> np.ndarray: ...

    def logits(self, weights: Tensor, x: Tensor, seeds: Sequence[int] | None = None) -> Tensor:
        """Fits × batch, from `x` as slots × fits × batch × inputs. Training gives `seeds`."""


def create_icu_network(params: IcuParams, input_size: int, code: Code) -> IcuNetwork:
    return (
        _Lstm(params.hidden, input_size)
        if params.network == "lstm"
        else _PluginNetwork(params, input_size, code)
    )


class _Lstm:
    def __init__(self, hidden_size: int, input_size: int) -> None:
        self._hidden_size = hidden_size
        self._input_size = input_size

    def initialize_weights(self, rng: np.random.Generator) -> np.ndarray:
        return lstm.initialize_weights(rng, self._input_size, self._hidden_size)

    def logits(self, weights: Tensor, x: Tensor, seeds: Sequence[int] | None = None) -> Tensor:
        return lstm.compute_logits(weights, x, self._hidden_size)


class _PluginNetwork:
    """A plugin module, called once per fit with that fit's row of the weights."""

    def __init__(self, params: IcuParams, input_size: int, code: Code) -> None:
        self._params = params
        self._input_size = input_size
        self._code = code
        self._module = self._build_module(0)
        self._shapes = {
            name: value.shape for name, value in _get_float_tensors(self._module).items()
        }
        self._trainable_names = {
            name for name, p in self._module.named_parameters() if p.requires_grad
        }

    def initialize_weights(self, rng: np.random.Generator) -> np.ndarray:
        tensors = _get_float_tensors(self._build_module(int(rng.integers(2**63)))).values()
        return torch.cat([tensor.detach().flatten() for tensor in tensors]).float().numpy()

    def logits(self, weights: Tensor, x: Tensor, seeds: Sequence[int] | None = None) -> Tensor:
        module = self._module.to(x.device).train(seeds is not None)
        sizes = [shape.numel() for shape in self._shapes.values()]
        outputs = []
        for fit_index, (fit_weights, windows) in enumerate(
            zip(weights, x.permute(1, 2, 0, 3), strict=True)
        ):
            # Buffers, such as running means, are changed in place and get no gradient.
            parts = zip(
                self._shapes.items(),
                fit_weights.split(sizes),
                fit_weights.data.split(sizes),
                strict=True,
            )
            tensors = {
                name: (tracked if name in self._trainable_names else detached).view(shape)
                for (name, shape), tracked, detached in parts
            }
            with use_seed(seeds[fit_index] if seeds else 0, x.device):
                output = torch.func.functional_call(module, tensors, windows.clone())
            output = output[:, None] if output.dim() == 1 else output
            outputs.append(require_shape(self._params.network, output, len(windows), 1)[:, 0])
        return torch.stack(outputs)

    def _build_module(self, seed: int) -> torch.nn.Module:
        with use_seed(seed):
            return build_network("network", self._params, self._code, self._input_size, 1)


def _get_float_tensors(module: torch.nn.Module) -> dict[str, Tensor]:
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}
