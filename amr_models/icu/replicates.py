"""The fits of one ICU configuration: their rows, training state and early stopping."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from amr_models.icu.data import IcuData, undersample_rows
from amr_models.icu.metrics import IcuScorer
from amr_models.icu.model import IcuModel
from amr_models.icu.networks import create_icu_network
from amr_models.icu.params import UNDERSAMPLE, IcuParams
from amr_models.metrics.registry import Metric
from amr_models.metrics.thresholds import find_best_f1_threshold
from amr_models.plugins import is_plugin
from amr_models.training.early_stopping import EarlyStopping
from amr_models.training.losses import make_loss
from amr_models.training.plugin_modules import PluginAugmentation
from amr_models.training.protocol import Diverged, TrainingState, ValidationResult


class IcuReplicates:
    """A configuration's replicates: one fit per seed and fold, each with its own early stopping."""

    def __init__(
        self,
        training_data: IcuData,
        metric: str | Metric,
        params: IcuParams,
        seeds: Sequence[int],
        input_size: int,
        run_epoch: Callable[["IcuReplicates"], None],
    ) -> None:
        """`run_epoch` trains the running fits for an epoch, and calls `finish_epoch`."""
        self.training_data = training_data
        self.params = params
        self._run_epoch = run_epoch
        self.loss = make_loss(
            "bce" if params.loss == UNDERSAMPLE else params.loss, params, training_data.code
        )
        self.network = create_icu_network(params, input_size, training_data.code)
        self.augment = (
            PluginAugmentation(params, training_data.code)
            if is_plugin(params.augmentation)
            else None
        )
        mdr = training_data.windows.mdr
        fold_keys, train, self.val = zip(
            *training_data.iter_splits(params.partition, seeds), strict=True
        )
        self.fit_keys = [(*key, params.partition or 0) for key in fold_keys]
        rngs = [np.random.default_rng([*key, 0]) for key in self.fit_keys]
        weights = np.stack([self.network.initialize_weights(rng) for rng in rngs])
        # All folds have the same steps per epoch, so that they stay synchronised. The count comes
        # from all non-test rows, so it does not depend on the seeds.
        rows = np.r_[train[0], self.val[0]]
        epoch_size = len(rows)
        self.train = list(train)
        if params.loss == UNDERSAMPLE:
            self.train = [
                undersample_rows(train_rows, mdr, rng)
                for train_rows, rng in zip(train, rngs, strict=True)
            ]
            epoch_size = 2 * min(mdr[rows].sum(), (~mdr[rows]).sum())
        self.steps_per_epoch = math.ceil(
            epoch_size * (1 - 1 / training_data.folds) / params.batch_size
        )

        self._fit_indices = np.repeat(np.arange(len(fold_keys)), list(map(len, self.val)))
        self._val_mdr = mdr[np.concatenate(self.val)]
        self._scorer = IcuScorer(metric, self._val_mdr, self._fit_indices)
        self.arrays: TrainingState = {
            "weights": weights,
            "best_weights": weights.copy(),
            **{key: np.zeros_like(weights) for key in ("means", "squares")},
            **{
                key: np.zeros(len(self._fit_indices), np.float32)
                for key in ("logits", "best_logits")
            },
            **{key: np.zeros(len(fold_keys)) for key in ("loss", "epochs")},
        }
        # F1 can stay at zero for many epochs before a fit predicts its first positive.
        sign = self._scorer.sign
        self.stopping = EarlyStopping(
            len(fold_keys), params.patience, sign, 0 if sign > 0 else None
        )
        self._has_unreported_epoch = False
        self.note: str | None = None

    @property
    def epoch(self) -> int:
        return int(self.arrays["epochs"].max())

    @property
    def running(self) -> np.ndarray:
        has_epochs_left = self.arrays["epochs"] < self.params.max_epochs
        return np.flatnonzero(has_epochs_left & ~self.stopping.stopped)

    @property
    def is_ready(self) -> bool:
        return not self._has_unreported_epoch and len(self.running) > 0 and not self._has_diverged

    @property
    def stack_key(self) -> tuple:
        """Fits can share a stack when this is the same."""
        params = self.params
        instance_id = id(self) if params.has_plain_modules else None
        return (
            params.features,
            params.hidden,
            params.dropout,
            params.lr,
            params.batch_size,
            self.steps_per_epoch,
            self.epoch,
            instance_id,
        )

    def train_and_validate(self) -> ValidationResult:
        if not self._has_unreported_epoch:
            self._run_epoch(self)
        self._has_unreported_epoch = False
        arrays = self.arrays
        if self._has_diverged:
            raise Diverged(f"Loss or logits are NaN or infinite (epoch={self.epoch}).")
        return ValidationResult(
            scores=self.stopping.score.tolist(),
            best=self.stopping.best.tolist(),
            loss=float(arrays["loss"].mean()),
            steps=int(arrays["epochs"].sum()) * self.steps_per_epoch,
            finished=not len(self.running),
            note=self.note,
        )

    def finish_epoch(self, trained_state: TrainingState, logits: list[np.ndarray]) -> None:
        """Store the running fits' `trained_state` and validation `logits` from a stack."""
        arrays = self.arrays
        running_fits = self.running
        for name, rows in trained_state.items():
            arrays[name][running_fits] = rows
        arrays["logits"][np.isin(self._fit_indices, running_fits)] = np.concatenate(logits)
        arrays["epochs"][running_fits] += 1
        improved = self.stopping.record_scores(
            running_fits, self._scorer(arrays["logits"])[running_fits]
        )
        arrays["best_weights"][improved] = arrays["weights"][improved]
        np.copyto(
            arrays["best_logits"], arrays["logits"], where=np.isin(self._fit_indices, improved)
        )
        self._has_unreported_epoch = True

    def get_state(self) -> TrainingState:
        return self.arrays | self.stopping.get_state()

    def load_state(self, state: TrainingState) -> None:
        self.arrays = {name: state[name] for name in self.arrays}
        self.stopping.load_state(state)

    def time_one_check(self) -> tuple[float, int]:
        start = time.perf_counter()
        self.train_and_validate()
        return time.perf_counter() - start, self.params.max_epochs

    def build_model(self) -> IcuModel:
        threshold = 0.0
        if self.params.threshold == "fitted":
            threshold = find_best_f1_threshold(self.arrays["best_logits"], self._val_mdr)
        weights = self.arrays["best_weights"]
        return IcuModel.from_training_data(
            self.training_data, self.params, threshold, weights=weights
        )

    def get_val_logits(self) -> list[np.ndarray]:
        return np.split(self.arrays["best_logits"], np.cumsum([*map(len, self.val)])[:-1])

    def save(self, output_directory: Path) -> None:
        self.build_model().save(output_directory)

    @property
    def _has_diverged(self) -> bool:
        return not all(np.isfinite(self.arrays[name]).all() for name in ("loss", "logits"))
