"""Training trials and testing best trials on one device. Independent of Ray."""

import errno
import hashlib
import json
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import cast

from amr_models.training.protocol import (
    Diverged,
    PredictingReplicates,
    Replicates,
    ValidationResult,
)
from search import __version__
from search.execution.checkpoint import Checkpoint
from search.execution.deadline import DeadlineExceeded, exit_process_at, interrupt_at
from search.execution.testing import run_test
from search.storage.manifest import RunManifest
from search.storage.run_directory import RunDirectory
from search.study.messages import Request, TestRequest, TrialRequest, TrialUpdate
from search.tasks.base import TaskData, Trainer, get_task_class

REPORT_SECONDS = 1.0
"""Short checks are reported in batches, since a worker idles until the driver responds."""
GRACE_SECONDS = 1.0
"""Extra time for a check that is running at the deadline, so that a checkpoint can follow."""
EXIT_SECONDS = 2.0
"""This long after the deadline, a worker that could not be interrupted exits."""


@dataclass
class _Trial:
    request: TrialRequest
    replicates: Replicates
    checks: list[ValidationResult] = field(default_factory=list)
    reported_check_count: int = 0
    elapsed_seconds: float = 0


class Worker:
    """Processes one request at a time, or several trials that train together."""

    def __init__(
        self,
        manifest: RunManifest,
        data: TaskData,
        run_directory: RunDirectory,
        device: str,
        may_exit: bool = False,
    ) -> None:
        """With `may_exit`, the process exits if a native call overruns the deadline."""
        self._may_exit = may_exit
        self.manifest = manifest
        self.spec = manifest.spec
        self.run_directory = run_directory
        self.device = device
        self._data = data
        self.thread_count = self.spec.resources.cpus or 1
        self._rungs = set(self.spec.rung_checks)

    def set_requests(self, requests: list[Request]) -> None:
        self._requests = {request.key: request for request in requests}
        self._trials: dict[str, _Trial] = {}
        self._start_time = time.time()
        self._check_seconds = 0.0
        self._next_checkpoint_time = time.monotonic() + self.spec.checkpoint_seconds

    def run_step(self) -> dict[str, TrialUpdate]:
        """Run until the next rung, or for about `REPORT_SECONDS`, whichever comes first."""
        updates = {
            key: TrialUpdate(
                start_time=self._start_time, threads=self.thread_count, device=self.device
            )
            for key in self._requests
        }
        first_request = next(iter(self._requests.values()))
        start_time = time.monotonic()
        self._active_key = first_request.key
        try:
            if isinstance(first_request, TestRequest):
                self._run_test(first_request)
                updates[first_request.key].state = "complete"
            else:
                assert isinstance(first_request, TrialRequest)
                self._train_trials(updates, start_time + REPORT_SECONDS, first_request.deadline)
        except (DeadlineExceeded, Exception) as error:
            self._handle_error(updates, error)
        for key, update in updates.items():
            if trial := self._trials.get(key):
                trial.elapsed_seconds += (time.monotonic() - start_time) / len(updates)
                update.check_offset = trial.reported_check_count
                update.checks = trial.checks[trial.reported_check_count :]
                trial.reported_check_count = len(trial.checks)
                update.seconds = trial.elapsed_seconds
            if update.has_ended:
                del self._requests[key]
        return updates

    @cached_property
    def _trainer(self) -> Trainer:
        task = get_task_class(self.spec)
        metric = self.spec.objective
        return task.create_trainer(self._data.training, metric, self.device, self.thread_count)

    def _handle_error(self, updates: dict[str, TrialUpdate], error: BaseException) -> None:
        """An exception fails only the active trial. A timeout or a device failure ends them all."""
        failure = TrialUpdate(device=self.device)
        _record_error(failure, error)
        for key, update in updates.items():
            if update.state:
                continue
            if key == self._active_key or failure.deadline_exceeded or failure.device_failed:
                _record_error(update, error)
            else:
                # The exception may have left a shared stack or cache half updated, so restart.
                self._trials.pop(key, None)
                vars(self).pop("_trainer", None)

    @contextmanager
    def _enforce_deadline(self, deadline: float | None) -> Iterator[None]:
        exit_time = deadline + EXIT_SECONDS if deadline and self._may_exit else None
        with exit_process_at(exit_time), interrupt_at(deadline and deadline + GRACE_SECONDS):
            yield

    def _run_test(self, request: TestRequest) -> None:
        run_test(request, self._data.tester, self.run_directory)

    def _train_trials(
        self, updates: dict[str, TrialUpdate], report_time: float, deadline: float | None
    ) -> None:
        for key in [key for key in updates if key not in self._trials]:
            if deadline and time.time() > deadline:
                raise DeadlineExceeded
            self._active_key = key
            trainer = self._trainer  # Its imports must not be interrupted.
            with self._enforce_deadline(deadline):
                self._trials[key] = self._start_trial(trainer, self._requests[key])
        running_trials = {key: self._trials[key] for key in updates}
        if time.monotonic() > self._next_checkpoint_time:
            self._save_checkpoints(running_trials)
        while running_trials:
            if deadline and time.time() + self._check_seconds > deadline + GRACE_SECONDS / 2:
                self._save_checkpoints(running_trials)
                raise DeadlineExceeded
            start_time = time.monotonic()
            for key, trial in list(running_trials.items()):
                self._active_key = key
                self._run_check(trial, updates[key], deadline)
                if updates[key].state:
                    del running_trials[key]
            self._check_seconds = time.monotonic() - start_time
            is_at_rung = any(len(trial.checks) in self._rungs for trial in running_trials.values())
            if is_at_rung or time.monotonic() > report_time:
                return

    def _run_check(self, trial: _Trial, update: TrialUpdate, deadline: float | None) -> None:
        try:
            with self._enforce_deadline(deadline):
                trial.checks.append(trial.replicates.train_and_validate())
        except Diverged as error:
            update.state = "diverged"
            update.error = str(error)
            return
        if trial.checks[-1].finished:
            self._save_weights(trial)
            update.state = "complete"

    def _start_trial(self, trainer: Trainer, request: Request) -> _Trial:
        assert isinstance(request, TrialRequest)
        params = self.spec.create_configuration(request.params)
        trial = _Trial(request, trainer.create_replicates(params, self.spec.replicate_seeds))
        if checkpoint := Checkpoint.load(
            self.run_directory.get_checkpoint_location(request.key),
            self._compute_context_hash(request),
        ):
            trial.replicates.load_state(checkpoint.state)
            trial.checks = checkpoint.checks
            trial.elapsed_seconds = checkpoint.elapsed_seconds
        return trial

    def _compute_context_hash(self, request: Request) -> str:
        """Hash all inputs that a trial's result depends on, except its parameters."""
        spec = self.spec
        manifest = self.manifest
        hash_inputs = [
            __version__,
            self.device,
            self.thread_count,
            manifest.data_hash,
            manifest.tags,
        ]
        hash_inputs += [
            spec.seed,
            spec.seeds,
            spec.folds,
            spec.metric,
            spec.get_plugin_code(request.params),
        ]
        return hashlib.sha256(json.dumps(hash_inputs, sort_keys=True).encode()).hexdigest()

    def _save_checkpoints(self, trials: dict[str, _Trial]) -> None:
        for key, trial in trials.items():
            if trial.checks:
                self._active_key = key
                context_hash = self._compute_context_hash(trial.request)
                state = trial.replicates.get_state()
                checkpoint = Checkpoint(trial.checks, trial.elapsed_seconds, context_hash, state)
                checkpoint.save(self.run_directory.get_checkpoint_location(key))
        self._next_checkpoint_time = time.monotonic() + self.spec.checkpoint_seconds

    def _save_weights(self, trial: _Trial) -> None:
        """Save only a trial that may be the best of its group, or may join its ensemble."""

        def get_signed_score(candidate: _Trial) -> float:
            return self.spec.sign * fmean(candidate.checks[-1].best)

        get_group = self.spec.search_space.get_group_name
        group_scores = (
            get_signed_score(other_trial)
            for other_trial in self._trials.values()
            if other_trial.checks and other_trial.checks[-1].finished
            if get_group(other_trial.request.params) == get_group(trial.request.params)
        )
        if self.spec.ensemble or get_signed_score(trial) >= max(
            trial.request.score_to_beat, *group_scores
        ):
            self.run_directory.remove_weights(trial.request.key)
            weights_location = self.run_directory.weights / trial.request.key
            if self.spec.entry.data.predictions:
                logits = cast(PredictingReplicates, trial.replicates).get_val_logits()
                self.run_directory.write_val_logits(trial.request.key, logits)
            with weights_location.open_local_directory(download=False) as local_directory:
                trial.replicates.save(local_directory)
                weights_location.upload_directory(local_directory)


def _record_error(update: TrialUpdate, error: BaseException) -> None:
    if isinstance(error, DeadlineExceeded):
        update.deadline_exceeded = True
        return
    from amr_models.training.errors import is_device_failure, is_out_of_memory  # Needs torch.

    update.state = "failed"
    update.error = "".join(traceback.format_exception(error))
    update.out_of_memory = is_out_of_memory(error)
    update.device_failed = update.device == "cuda" and is_device_failure(error)
    update.disk_is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
