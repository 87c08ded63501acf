"""Training a network for a few steps in several ways that must agree."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from amr_models.hardware.devices import Network
from amr_models.hardware.harness import create_harness
from amr_models.hardware.synthetic_data import (
    DataShape,
    adapt_to_synthetic_data,
)

BATCH_SIZE = 32
DRUG_COUNT = 4
TOLERANCE = 0.1
"""The largest distance between two runs, as a fraction of what training changed. Rounding stays
far below it, even in TF32, and a step on a wrong batch goes far above."""
NO_NOISE = dict.fromkeys(("dropout", "input_dropout", "shift", "height_noise"), 0)
"""The recommender draws different random numbers on each kind of device."""


class Comparison(NamedTuple):
    from_cpu: float | None
    """How far plain steps on the device end from the CPU's, if they can be compared."""
    from_plain: float
    """How far stacked, captured and accelerated steps end from plain ones on the same device."""
    notes: list[str]

    @property
    def problem(self) -> str | None:
        distances = {
            "training on this device differs from the CPU's": self.from_cpu,
            "stacked or captured steps differ from plain ones": self.from_plain,
        }
        for description, distance in distances.items():
            if distance is not None and not distance <= TOLERANCE:  # NaN fails too.
                return f"{description} by {distance:.2g}, and the limit is {TOLERANCE}"
        return None


def compare_training_modes(params: Network, device: str, shape: DataShape) -> Comparison:
    shape = replace(shape, drugs=dict(islice(shape.drugs.items(), DRUG_COUNT)))
    overrides = {"batch_size": BATCH_SIZE, "max_epochs": 2, "lr": 2e-4}
    params = adapt_to_synthetic_data(params, **overrides)
    harness = create_harness(params, shape)
    noiseless = create_harness(adapt_to_synthetic_data(params, **NO_NOISE), shape)
    plain = harness.run_training(device, is_optimized=False)
    optimized = harness.run_training(device, is_optimized=True)
    notes = [optimized.note] if optimized.note else []
    from_cpu = None
    if device != "cpu" and noiseless.is_stochastic():
        notes.append("It draws random numbers even without dropout, so the CPU was not compared.")
    elif device != "cpu":
        on_device = noiseless.run_training(device, is_optimized=False)
        from_cpu = on_device.compute_distance(noiseless.run_training("cpu", is_optimized=False))
    return Comparison(from_cpu, optimized.compute_distance(plain), notes)
