"""ASHA pruning, in which a trial is compared only with trials of the same model kind.

Kinds converge at different rates. For example, Morgan fingerprints score below one-hot drug
embeddings early and can score above them later, so an early comparison is uninformative. With
`batching=pairs` a check takes several times as many steps as with `batching=spectra`, so those also
have separate brackets.
"""

from collections import defaultdict, deque
from dataclasses import dataclass

import optuna
from optuna.pruners import SuccessiveHalvingPruner

from search.spec.distributions import DIRECTIONS
from search.spec.schema import Spec
from search.spec.space import Point
from search.trial import KIND_PARAMETERS, PruneDecision, TrialConfig

BRACKET_PARAMETERS = (*KIND_PARAMETERS, "batching")


def get_bracket_key(params: Point) -> tuple:
    return tuple(map(params.get, BRACKET_PARAMETERS))


@dataclass
class BracketTrial:
    """A running trial's state in its bracket."""

    bracket: optuna.Study
    trial: optuna.Trial
    remaining_rungs: deque[int]
    """The remaining checks at which the trial is compared with other trials."""


class Brackets:
    """One Optuna study per bracket, because a pruner compares all the trials of a study."""

    def __init__(self, spec: Spec) -> None:
        assert spec.pruning
        self._sign = spec.sign
        self._rungs = spec.rung_checks
        self._asha = spec.pruning
        self._studies: dict[tuple, optuna.Study] = defaultdict(self._create_study)

    def add_trial(self, trial: TrialConfig) -> BracketTrial:
        bracket = self._studies[get_bracket_key(trial.params)]
        return BracketTrial(bracket, bracket.ask(), deque(self._rungs))

    def should_prune(
        self, bracket_trial: BracketTrial, values: list[float], prunable: bool
    ) -> PruneDecision | None:
        """Report `values` at each newly reached rung, and return the decision if pruned."""
        while bracket_trial.remaining_rungs and bracket_trial.remaining_rungs[0] <= len(values):
            check = bracket_trial.remaining_rungs.popleft()
            bracket_trial.trial.report(values[check - 1], check)
            if bracket_trial.trial.should_prune() and prunable:
                rung = self._rungs.index(check)
                return PruneDecision(
                    rung, check, values[check - 1], self._compute_cutoff(bracket_trial, rung)
                )
        return None

    def finish_trial(self, bracket_trial: BracketTrial, values: list[float]) -> None:
        """Report a complete trial's final score at its remaining rungs, for later comparisons."""
        for check in bracket_trial.remaining_rungs:
            bracket_trial.trial.report(values[min(check, len(values)) - 1], check)
            bracket_trial.trial.should_prune()  # Records the value at the rung.

    def _create_study(self) -> optuna.Study:
        pruner = SuccessiveHalvingPruner(self._asha.first_rung, self._asha.reduction)
        return optuna.create_study(direction=DIRECTIONS[self._sign], pruner=pruner)

    def _compute_cutoff(self, bracket_trial: BracketTrial, rung: int) -> float:
        """Return the worst value that passes `rung`. Optuna does not expose this cutoff."""
        attribute_name = f"completed_rung_{rung}"
        trial_attributes = (
            trial.system_attrs for trial in bracket_trial.bracket.get_trials(deepcopy=False)
        )
        values = [
            attributes[attribute_name]
            for attributes in trial_attributes
            if attribute_name in attributes
        ]
        values.sort(reverse=self._sign > 0)
        return values[max(len(values) // self._asha.reduction - 1, 0)]
