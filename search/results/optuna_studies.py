"""A run's trials as Optuna studies, one for each group."""

import warnings
from datetime import datetime, timedelta

import optuna
from optuna.exceptions import ExperimentalWarning

from search.spec.distributions import DIRECTIONS, STATES, Distributions
from search.storage.manifest import RunManifest
from search.trial import TrialResult


class OptunaStudies:
    def __init__(
        self, manifest: RunManifest, storage: optuna.storages.BaseStorage | None = None
    ) -> None:
        self._manifest = manifest
        self._space = manifest.spec.search_space
        self._storage = storage
        self._distributions: dict[str, Distributions] = {}
        self.by_group: dict[str, optuna.Study] = {}

    def add_trial(self, record: TrialResult) -> None:
        """Add `record`, which must be in the search space, to its group's study."""
        group = self._space.get_group_name(record.params)
        if group not in self.by_group:
            self._create_study(group)
        values, distributions = self._distributions[group].to_optuna_params(record.params)
        user_attributes = {"name": record.name, "state": record.state, "steps": record.steps}
        trial = optuna.trial.create_trial(
            state=STATES[record.state],
            value=record.val_mean if record.has_score else None,
            params=values,
            distributions=distributions,
            intermediate_values=dict(enumerate(record.values, 1)),
            user_attrs=user_attributes | (vars(record.cut) if record.cut else {}),
        )
        trial.datetime_start = datetime.fromtimestamp(record.started)
        trial.datetime_complete = trial.datetime_start + timedelta(seconds=record.seconds)
        self.by_group[group].add_trial(trial)

    def _create_study(self, group: str) -> None:
        spec = self._manifest.spec
        tags = self._manifest.tags
        name = f"{group} ({', '.join(tags.values())})" if tags else group
        study = optuna.create_study(
            storage=self._storage, study_name=name, direction=DIRECTIONS[spec.sign]
        )
        study.set_user_attr("metric", spec.metric)
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            study.set_metric_names([spec.metric])
        self.by_group[group] = study
        self._distributions[group] = Distributions(
            self._space, self._space.groups[group], merged=True
        )
