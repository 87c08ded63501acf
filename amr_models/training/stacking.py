"""Running several networks of one architecture as one, with `torch.vmap`.

Each operation then serves every network, so a GPU gets fewer and larger kernels. The networks and
their optimisers stay usable, because their tensors become views of the stacked ones.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call

from amr_models.training.dropout import DropoutRng
from amr_models.training.optim import Adam, AdamState
from amr_models.training.stacked_layers import StackedLinear, StackedRng


class StackedNetworks:
    """Networks that have taken equally many steps. `forward` gets an `rng` after its inputs."""

    def __init__(
        self,
        networks: Sequence[nn.Module],
        optimisers: Sequence[Adam],
        rngs: Sequence[DropoutRng],
        weight_decay: float,
    ) -> None:
        self._template = networks[0]
        self._rngs = rngs
        self._views: list[Tensor] = []
        state_dicts = [network.state_dict(keep_vars=True) for network in networks]
        self._weights = {
            name: self._stack_tensors([state_dict[name] for state_dict in state_dicts])
            for name in state_dicts[0]
        }
        means, squares, counts = zip(
            *(optimiser.get_state() for optimiser in optimisers), strict=True
        )
        state = AdamState(
            [self._stack_tensors(tensors) for tensors in zip(*means, strict=True)],
            [self._stack_tensors(tensors) for tensors in zip(*squares, strict=True)],
            [self._share_storage(tensors) for tensors in zip(*counts, strict=True)],
        )
        self.adam = Adam(self._weights.values(), weight_decay, state)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """The inputs and the result have a leading axis of networks."""

        def forward(weights: dict[str, Tensor], *network_inputs: Tensor) -> Tensor:
            with StackedLinear():
                rng = StackedRng(self._rngs, network_inputs[0])
                return functional_call(self._template, weights, (*network_inputs, rng))

        return torch.vmap(forward)(self._weights, *inputs)

    def unstack_networks(self) -> None:
        """Copy each network's and optimiser's tensors back into separate storage."""
        del self._weights, self.adam  # Each stacked tensor is then freed as its views are copied.
        for tensor in self._views:
            tensor.data = tensor.data.clone()

    def _stack_tensors(self, tensors: Sequence[Tensor]) -> Tensor:
        """Stack the tensors, and turn each into a view of its row."""
        stacked = torch.stack([tensor.detach() for tensor in tensors])
        self._rebind_data(tensors, stacked.unbind())
        return stacked.detach().requires_grad_(tensors[0].requires_grad)

    def _share_storage(self, tensors: Sequence[Tensor]) -> Tensor:
        """Turn equal tensors into views of one."""
        shared = tensors[0].clone()
        self._rebind_data(tensors, [shared] * len(tensors))
        return shared

    def _rebind_data(self, tensors: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        for tensor, target in zip(tensors, targets, strict=True):
            tensor.data = target
        self._views += tensors
