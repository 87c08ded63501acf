"""One replicate of the recommender: its weights, its validation checks and its checkpoint."""

import math
from copy import deepcopy
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from amr_models.metrics.registry import Metric
from amr_models.recommender.batches import Examples, Schedule
from amr_models.recommender.model import Model, as_tensors
from amr_models.recommender.network import CHUNK_ROW_COUNT, Recommender
from amr_models.spectra.metrics import SpectraScorer
from amr_models.spectra.splits import TrainVal
from amr_models.training.dropout import DropoutRng
from amr_models.training.early_stopping import EarlyStopping
from amr_models.training.microaggregation import find_rare_features
from amr_models.training.optim import Adam
from amr_models.training.protocol import Diverged, TrainingState
from amr_models.training.runtime import to_device


class DeviceSplit:
    """A split on the device, shared by the replicates that train on it."""

    def __init__(
        self, spectra: Tensor, split: TrainVal, batching: str, metric: str | Metric
    ) -> None:
        self.spectra = spectra
        self.split = split
        self.examples = Examples.from_labels(split.train, batching, spectra.device)
        self.scorer = SpectraScorer(metric, split.val)
        self.val_rows = to_device(split.val.rows, spectra.device)
        self.val_labels = np.searchsorted(split.val.rows, split.val.spectrum), split.val.drug

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's mean and variance over the training spectra.

        Those of a rare feature would reveal a row's value, so it gets a constant and infinity.
        """
        rows = to_device(self.split.train.rows, self.spectra.device)
        row_blocks = rows.split(CHUNK_ROW_COUNT)
        mean = sum(self.spectra[block].sum(0, dtype=torch.double) for block in row_blocks) / len(
            rows
        )
        squared_deviations = sum(
            (self.spectra[block] - mean).square_().sum(0) for block in row_blocks
        )
        is_rare, constant = find_rare_features(
            self.spectra[block].cpu().numpy() for block in row_blocks
        )
        return (
            np.where(is_rare, constant, mean.cpu().numpy()),  # type: ignore[union-attr]
            np.where(is_rare, np.inf, squared_deviations.cpu().numpy() / len(rows)),  # type: ignore[union-attr]
        )

    def compute_val_logits(self, network: Recommender) -> np.ndarray:
        """Return logits of shape validation spectra × drugs."""
        return network.score_all(self.spectra, self.val_rows).cpu().numpy()


class Fit:
    """The state of one replicate. A `Stack` runs its training steps."""

    def __init__(self, device_split: DeviceSplit, initial_model: Model, seed: int) -> None:
        self.device_split = device_split
        self.params = initial_model.params
        self.seed = seed
        device = device_split.spectra.device
        params = initial_model.params
        self.code = initial_model.code
        self.schedule = Schedule.from_params(device_split.examples.count, params)
        self.network = initial_model.network(seed)
        if source_weights := list(initial_model.weights.values()):
            self.network.load_state_dict(as_tensors(source_weights[seed % len(source_weights)]))
        elif params.scaling != "none" and device.type != "meta":  # Meta tensors have no values.
            self.network.scaler.fit(*device_split.moments)
        self.network.to(device)
        self.best_weights = {
            name: tensor.clone() for name, tensor in self.network.state_dict().items()
        }
        self.validation_network = deepcopy(self.network) if params.averaging else self.network
        """The network to validate and save: with `averaging`, the moving average of weights."""
        self.rng = DropoutRng(seed, device)
        self.adam = Adam(self.network.parameters(), params.weight_decay)
        self.stopping = EarlyStopping(1, params.patience, device_split.scorer.sign)
        self.steps = 0
        self.loss = math.nan

    @property
    def score(self) -> float:
        return self.stopping.score.item()

    @property
    def best_score(self) -> float:
        return self.stopping.best.item()

    @property
    def finished(self) -> bool:
        return self.steps == self.schedule.total_steps or self.stopping.stopped.item()

    @property
    def next_validation_step(self) -> int:
        """The step count at the next validation."""
        return min(self.steps + self.schedule.validation_interval, self.schedule.total_steps)

    def run_validation(self, loss: float) -> None:
        """Score the validation split, and keep the weights if they are the best so far."""
        if self.params.averaging:
            self._update_weight_average()
        self.loss = loss
        logits = self.device_split.compute_val_logits(self.validation_network)
        if not (math.isfinite(loss) and np.isfinite(logits).all()):
            raise Diverged(
                f"Loss or logits are NaN or infinite (seed={self.seed}, step={self.steps})."
            )
        score = self.device_split.scorer(logits[self.device_split.val_labels])
        if self.stopping.record_scores(
            [0], [score], self.steps <= self.schedule.warm_up_steps
        ).size:
            for name, weights in self.validation_network.state_dict().items():
                self.best_weights[name].copy_(weights)

    def compute_best_logits(self) -> np.ndarray:
        """The best weights' logit for each validation label."""
        network = deepcopy(self.network)
        network.load_state_dict(self.best_weights)
        return self.device_split.compute_val_logits(network)[self.device_split.val_labels]

    def get_state(self) -> TrainingState:
        tensors = [*self._weights, *self.adam.get_state().list_tensors()]
        arrays = {str(index): tensor.cpu().numpy() for index, tensor in enumerate(tensors)}
        scalars = [
            self.steps,
            self.stopping.checks_without_improvement.item(),
            self.score,
            self.loss,
            self.best_score,
        ]
        return arrays | self.rng.get_state() | {"numbers": np.array(scalars)}

    def load_state(self, state: TrainingState) -> None:
        saved = (torch.from_numpy(state[str(index)]) for index in range(len(state)))
        for tensor in self._weights:
            tensor.copy_(next(saved))
        self.adam.load_state([next(saved) for _ in self.adam.get_state().list_tensors()])
        self.rng.load_state(state)
        steps, checks_without_improvement, score, loss, best = state["numbers"]
        self.steps = int(steps)
        self.loss = float(loss)
        self.stopping.load_state(
            {"score": score, "best": best, "waited": checks_without_improvement}
        )

    @property
    def _weights(self) -> list[Tensor]:
        averaged = self.validation_network.state_dict().values() if self.params.averaging else ()
        return [*self.network.state_dict().values(), *self.best_weights.values(), *averaged]

    def _update_weight_average(self) -> None:
        """Update the moving average. It is uniform at first, so initial weights do not bias it."""
        update_weight = max(
            1 - self.params.averaging, min(1, self.schedule.validation_interval / self.steps)
        )
        latest = self.network.state_dict()
        for name, mean in self.validation_network.state_dict().items():
            if mean.is_floating_point():
                mean.lerp_(latest[name], update_weight)
            else:
                mean.copy_(latest[name])
