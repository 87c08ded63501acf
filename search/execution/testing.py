"""Evaluation of a group's best trial, or of an ensemble of its trials, on the test split."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast

from amr_models.metrics.selection import Candidates
from amr_models.serialization import StoredModel
from search.storage.run_directory import RunDirectory
from search.study.messages import TestRequest
from search.tasks.base import EnsembleTester, Tester, TrainedModel


def run_test(request: TestRequest, tester: Tester, run_directory: RunDirectory) -> None:
    with _open_trained_model(run_directory, request.key) as best_trial:
        if request.ensemble_key is None:
            run_directory.write_test_result(
                request.key, tester.evaluate_model(best_trial, request.forest_seconds)
            )
            return
        _choose_ensemble(request.ensemble_key, request, cast(EnsembleTester, tester), run_directory)
        with _open_trained_model(run_directory, request.ensemble_key) as ensemble:
            run_directory.write_test_result(
                request.ensemble_key,
                tester.evaluate_model(ensemble, request.forest_seconds, best_trial),
            )


@contextmanager
def _open_trained_model(run_directory: RunDirectory, key: str) -> Iterator[TrainedModel]:
    with (run_directory.weights / key).open_local_directory() as model_directory:
        yield TrainedModel(model_directory, run_directory.read_val_logits(key))


def _choose_ensemble(
    key: str, request: TestRequest, tester: EnsembleTester, run_directory: RunDirectory
) -> None:
    """Build the ensemble, but keep a better previous one, so that resuming never worsens it."""
    # A trial can lack its weights if it became a candidate when the space was narrowed.
    stored_logits = {
        trial_key: run_directory.read_val_logits(trial_key) for trial_key in request.candidate_keys
    }
    candidate_logits = {
        trial_key: trial_logits
        for trial_key, trial_logits in stored_logits.items()
        if trial_logits is not None
    }
    candidates = Candidates(
        candidate_logits,
        lambda trial_key: (run_directory.weights / trial_key).open_local_directory(),
    )
    run_directory.remove_weights(key)
    previous_key = request.earlier_ensemble_key or key
    with (run_directory.weights / key).open_local_directory(download=False) as output_directory:
        logits = tester.write_ensemble(output_directory, request.params, candidates)
        previous_logits = run_directory.read_val_logits(previous_key)
        compute_signed_score = partial(tester.compute_signed_val_score, request.params)
        if previous_logits is not None and compute_signed_score(
            previous_logits
        ) > compute_signed_score(logits):
            with (run_directory.weights / previous_key).open_local_directory() as model_directory:
                StoredModel.open(model_directory).copy_to(output_directory)
            logits = previous_logits
        run_directory.write_val_logits(key, [logits])
        (run_directory.weights / key).upload_directory(output_directory)
