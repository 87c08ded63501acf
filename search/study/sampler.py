"""Sampling of untried configurations, at random or by TPE."""

import zlib
from collections.abc import Container, Iterator

import optuna
from optuna.samplers import RandomSampler, TPESampler
from pydantic import ValidationError

from search.spec.distributions import Distributions
from search.spec.schema import Spec
from search.spec.space import Point

TPE_ATTEMPTS = 3
MAX_ATTEMPTS = 100
TPE_STARTUP_TRIAL_COUNT = 10


class Sampler:
    """Samples depend on the seed, the group and the index, so a resumed search repeats them."""

    def __init__(self, spec: Spec, group: Point, study: optuna.Study) -> None:
        self._spec = spec
        self._group = group
        self._study = study
        self._space = spec.search_space
        self.distributions = Distributions(self._space, group)

    def sample_points(self, index: int, tried_keys: Container[str]) -> Iterator[Point]:
        """Yield configurations not in `tried_keys`, the sampler's preferred one first."""
        group_name = self._space.get_group_name(self._group)
        for attempt in range(MAX_ATTEMPTS):
            seed = zlib.crc32(f"{self._spec.seed} {group_name} {index} {attempt}".encode())
            # TPE keeps proposing its best point, even after that point was tried.
            use_tpe = self._spec.sampler == "tpe" and attempt < TPE_ATTEMPTS
            point = self._sample_point(
                TPESampler(seed=seed, n_startup_trials=TPE_STARTUP_TRIAL_COUNT)
                if use_tpe
                else RandomSampler(seed)
            )
            if point is not None and self._space.compute_key(point) not in tried_keys:
                yield point
        # Few points are left, if any, so enumerate them in order.
        for point in self._space.iterate_points(self._group):
            if point is not None and self._space.compute_key(point) not in tried_keys:
                yield point

    def _sample_point(self, sampler: optuna.samplers.BaseSampler) -> Point | None:
        self._study.sampler = sampler
        trial = self._study.ask()
        try:
            return self.distributions.suggest_point(trial)
        except ValidationError:  # For example, an even kernel between two odd bounds.
            return None
        finally:
            # Optuna ignores failed trials. The point is added again if it is selected.
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
