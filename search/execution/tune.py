"""Running trials with Ray Tune. Its searcher, scheduler and callback only call the dispatcher."""

import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, override

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cluster.environment import set_environment_variables
from cluster.scratch import open_scratch_directory
from search.execution.dispatch import Dispatcher, GpuReport
from search.execution.trainable import WorkerConfig

TUNE_VARIABLES = {
    # The run directory has the logs and the state to resume from, so Tune's are not needed.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),
    "RAY_AIR_NEW_OUTPUT": "0",
}


def run_tune(
    trainable: type[tune.Trainable], dispatcher: Dispatcher, poll: Callable[[], None]
) -> None:
    """Run all pending requests on the connected Ray. `poll` is called many times a second."""
    callback = _Callback(dispatcher, poll)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with set_environment_variables(TUNE_VARIABLES), open_scratch_directory() as scratch:
        tune.run(
            trainable,
            name="search",
            search_alg=_Searcher(dispatcher, callback),
            scheduler=_Scheduler(dispatcher, callback),
            callbacks=[callback],
            num_samples=-1,
            reuse_actors=True,
            storage_path=str(scratch.path),
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )


class _Callback(tune.Callback):
    def __init__(self, dispatcher: Dispatcher, poll: Callable[[], None]) -> None:
        self._dispatcher = dispatcher
        self._poll = poll
        self._error: Exception | None = None

    @contextmanager
    def defer_errors(self) -> Iterator[None]:
        """Tune swallows or wraps errors in most hooks, so `on_step_end` raises them."""
        try:
            yield
        except Exception as error:
            self._error = self._error or error

    @override
    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self._error:
            raise self._error
        self._poll()

    @override
    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        del result["payload"]  # Tune would keep it for as long as the search lasts.

    @override
    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        with self.defer_errors():
            self._dispatcher.on_worker_exit(trial.trial_id, str(trial.get_error()))


class _Searcher(Searcher):
    def __init__(self, dispatcher: Dispatcher, callback: _Callback) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        self._callback = callback

    @override
    def suggest(self, trial_id: str) -> Any:
        dispatcher = self._dispatcher
        with self._callback.defer_errors():
            if not (assignment := dispatcher.assign_requests(trial_id)):
                return Searcher.FINISHED if dispatcher.is_finished else None
            requests = [*assignment.requests.values()]
            quarantined_gpus = dispatcher.health.quarantined_gpus
            worker_config = WorkerConfig(
                requests, assignment.device, quarantined_gpus, dispatcher.checked_gpu_types
            )
            return {"worker_config": pickle.dumps(worker_config), "resources": assignment.resources}
        return Searcher.FINISHED  # After an error. On None, Tune would wait for a trial.

    @override
    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler or the callback has already notified the dispatcher."""


class _Scheduler(FIFOScheduler):
    def __init__(self, dispatcher: Dispatcher, callback: _Callback) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        self._callback = callback

    @override
    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        payload = pickle.loads(result["payload"])
        should_continue = False
        with self._callback.defer_errors():
            if isinstance(payload, GpuReport):
                should_continue = self._dispatcher.on_gpu_report(trial.trial_id, payload)
            else:
                should_continue = self._dispatcher.on_updates(trial.trial_id, payload)
        return self.CONTINUE if should_continue else self.STOP

    @override
    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials in order anyway. FIFO's version scans every trial so far."""
