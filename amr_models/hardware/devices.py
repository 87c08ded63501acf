"""Which device a configuration trains on. Imports no torch."""

from typing import Literal, NamedTuple

from amr_models.icu.params import IcuParams
from amr_models.params import Parameters
from amr_models.recommender.params import RecommenderParams

Network = RecommenderParams | IcuParams


class DeviceChoice(NamedTuple):
    device: Literal["cpu", "cuda"]
    reason: str
    """Completes the sentence "It runs there because ..."."""


def choose_device(params: Parameters, has_gpu: bool, use_gpu: bool | None = None) -> DeviceChoice:
    """Choose the device for `params`. `use_gpu` is the user's setting, or None if unset.

    With `use_gpu=True` a network gets `cuda` even if `has_gpu` is false, so that the caller reports
    the missing GPU instead of training on the CPU.
    """
    if not has_gpu and use_gpu is None:
        return DeviceChoice("cpu", "there is no GPU")
    network = params.get_network()
    family = getattr(params, "family", None)
    if network is None or (family and "cuda" not in family.DEVICES):
        return DeviceChoice("cpu", f"{getattr(params, 'classifier', 'it')} does not use a GPU")
    if use_gpu:
        return DeviceChoice("cuda", "a GPU was asked for")
    if use_gpu is not None:
        return DeviceChoice("cpu", "GPUs were turned off")
    if not network.PREFERS_GPU:
        return DeviceChoice("cpu", "the ICU's networks are too small to keep a GPU busy")
    return DeviceChoice("cuda", "there is a GPU")
