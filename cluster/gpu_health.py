"""Attribution of failures to a faulty GPU or to a faulty trial."""

from collections import defaultdict
from typing import NamedTuple

MAX_CONSECUTIVE_FAILURES = 2
MAX_CONSECUTIVE_FAILED_TRIALS = 3


class Gpu(NamedTuple):
    node_id: str
    """The node's id."""
    device_id: str


class GpuHealth:
    """Quarantines a GPU after two consecutive failures with no success in between.

    If the trial then also fails on another GPU, the trial is marked as faulty and the first GPU is
    released. A GPU stays quarantined if three different trials failed on it, or if it failed its
    device check.
    """

    def __init__(self) -> None:
        self._failed_trials: dict[Gpu, list[str]] = defaultdict(list)
        self._last_failure_times: dict[Gpu, int] = {}
        self._faulty_trials: set[str] = set()
        self._faulty_gpus: set[Gpu] = set()
        self.logical_time = 0
        """The failure count. Read it when a trial starts, and pass it to `record_failure`."""

    @property
    def quarantined_gpus(self) -> set[Gpu]:
        return self._faulty_gpus | {
            gpu for gpu in self._failed_trials if self._has_reached_failure_limit(gpu)
        }

    def record_failure(self, gpu: Gpu, trial_key: str, start_time: int) -> bool:
        """Return whether the failure is new. One GPU fault fails all trials that share the GPU."""
        if start_time < self._last_failure_times.get(gpu, 0):
            return False
        self.logical_time += 1
        self._last_failure_times[gpu] = self.logical_time
        self._failed_trials[gpu].append(trial_key)
        return True

    def record_success(self, gpu: Gpu) -> None:
        self._failed_trials.pop(gpu, None)

    def mark_gpu_faulty(self, gpu: Gpu) -> None:
        self._faulty_gpus.add(gpu)

    def mark_trial_faulty(self, trial_key: str) -> None:
        self._faulty_trials.add(trial_key)

    def _has_reached_failure_limit(self, gpu: Gpu) -> bool:
        failed_trials = self._failed_trials[gpu]
        unexplained_failures = [
            trial for trial in failed_trials if trial not in self._faulty_trials
        ]
        return (
            len(unexplained_failures) >= MAX_CONSECUTIVE_FAILURES
            or len(set(failed_trials)) >= MAX_CONSECUTIVE_FAILED_TRIALS
        )
