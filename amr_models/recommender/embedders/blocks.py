"""The residual blocks of the paper's Figure 5, on tensors with channels last."""

from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amr_models.training.acceleration import get_kernels
from amr_models.training.dropout import DropoutRng, compute_keep_mask

EXPANSION = 4


def draw_dropout_noise(x: Tensor, rng: DropoutRng | None) -> Tensor | None:
    """The random numbers for a `FeedForward`'s dropout on `x`."""
    return rng.draw_integers((*x.shape[:-1], EXPANSION * x.shape[-1])) if rng else None


def apply_layer_norm(norm: nn.LayerNorm, x: Tensor) -> Tensor:
    if (kernels := get_kernels()) and x.shape[-1] in kernels.SUPPORTED_WIDTHS:
        return kernels.compute_layer_norm(x, norm)
    return norm(x)


class _GatedUnit(torch.autograd.Function):
    """`gelu(gate) * value * keep`, in fewer passes over memory than autograd makes."""

    @staticmethod
    @override
    def forward(ctx: Any, gate: Tensor, value: Tensor, keep: Tensor) -> Tensor:
        activation = F.gelu(gate).mul_(keep)
        ctx.save_for_backward(gate, keep.mul_(value), activation)
        return activation * value

    @staticmethod
    @override
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        gate, masked_value, activation = ctx.saved_tensors
        gate_gradient = torch.ops.aten.gelu_backward(masked_value.mul_(gradient), gate)
        return gate_gradient, activation.mul_(gradient), None


class FeedForward(nn.Module):
    """`x + Dropout(GeLU(xW) ⊙ xV) W₂` after layer normalisation (Shazeer 2020)."""

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, EXPANSION * width)
        self.value = nn.Linear(width, EXPANSION * width)
        self.out = nn.Linear(EXPANSION * width, width)

    @override
    def forward(self, x: Tensor, draws: Tensor | None) -> Tensor:
        kernels = get_kernels()
        if kernels and draws is not None and x.shape[-1] in kernels.SUPPORTED_WIDTHS:
            layers = self.gate, self.value, self.out
            return kernels.compute_feed_forward(x, self.norm, layers, draws, self.rate)
        normed = self.norm(x)
        gate = self.gate(normed)
        value = self.value(normed)
        if draws is None:
            return x + self.out(F.gelu(gate) * value)
        keep = compute_keep_mask(draws, self.rate, x)
        if torch.is_grad_enabled():
            hidden = _GatedUnit.apply(gate, value, keep)
        else:
            hidden = F.gelu(gate).mul_(value).mul_(keep)
        # Dropout's rescaling goes on the weights, which are far fewer than the activations.
        return x + F.linear(hidden, self.out.weight / (1 - self.rate), self.out.bias)


class _SequenceConvolution(torch.autograd.Function):
    """A padded convolution over positions × channels, as matrix products (faster on a CPU)."""

    @staticmethod
    @override
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        taps = weight.permute(2, 1, 0).flatten(0, 1)
        return torch.addmm(bias, _extract_windows(x, weight.shape[2]), taps)

    @staticmethod
    @override
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        windows = _extract_windows(gradient, kernel := weight.shape[2])
        input_gradient = windows @ weight.flip(2).permute(2, 0, 1).flatten(0, 1)
        tap_gradient = (windows.T @ x).unflatten(0, (kernel, -1))
        return input_gradient, tap_gradient.permute(1, 2, 0).flip(2), gradient.sum(0)


def _extract_windows(x: Tensor, kernel: int) -> Tensor:
    padded = F.pad(x, (0, 0, kernel // 2, kernel // 2)).contiguous()
    width = x.shape[1]
    return padded.as_strided((len(x), kernel * width), (width, 1)).contiguous()


class ConvBlock(nn.Module):
    def __init__(self, width: int, kernel: tuple[int, int], rate: float) -> None:
        super().__init__()
        self.margins = kernel[0] // 2, kernel[1] // 2
        self.norm = nn.LayerNorm(width)
        self.conv = nn.Conv2d(width, width, kernel)
        self.feed_forward = FeedForward(width, rate)

    @override
    def forward(
        self, x: Tensor, draws: Tensor | None, valid_mask: Tensor | None = None, pad: bool = True
    ) -> Tensor:
        """`x` is positions × channels, or batch × rows × columns × channels.

        Positions where `valid_mask` is 0 act as zero padding. Without `pad`, an image shrinks by
        the margins.
        """
        normed = apply_layer_norm(self.norm, x)
        if valid_mask is not None:
            normed = normed * valid_mask
        if x.dim() == 2:
            convolved = _SequenceConvolution.apply(
                normed, self.conv.weight.squeeze(2), self.conv.bias
            )
            return self.feed_forward(convolved + x, draws)
        padding = self.margins if pad else (0, 0)
        convolved = F.conv2d(
            normed.permute(0, 3, 1, 2), self.conv.weight, self.conv.bias, 1, padding
        )
        if not pad:
            top, left = self.margins
            x = x[:, top : x.shape[1] - top, left : x.shape[2] - left]
        return self.feed_forward(convolved.permute(0, 2, 3, 1) + x, draws)
