"""Augmentation of training spectra. It uses the fit's RNG, and is CUDA graph compatible."""

from typing import NamedTuple

import torch
from torch import Tensor

from amr_models.training.dropout import DropoutRng

MIN_MZ_FRACTION = 0.1
"""A spectrum runs from 2,000 to 20,000 Da, and an error in calibration grows with the mass."""


class Jitter(NamedTuple):
    shift: float
    """Maximum shift of the last feature, as a fraction of the feature spacing."""
    height: float
    """Maximum relative change of a feature's value."""

    def __call__(self, x: Tensor, rng: DropoutRng) -> Tensor:
        if self.shift:
            mass_scale = torch.linspace(MIN_MZ_FRACTION, 1, x.shape[1], device=x.device)
            displacement = rng.draw_integers([len(x), 1]) * (self.shift / 2**15) * mass_scale
            neighbour = torch.where(displacement > 0, x.roll(1, 1), x.roll(-1, 1))
            x = x + displacement.abs() * (neighbour - x)
        if self.height:
            x = x + x * rng.draw_integers(x.shape) * (self.height / 2**15)
        return x
