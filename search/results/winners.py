"""A run's tested winners, with their predictions. Does not import torch."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

from amr_models.metrics.calls import CallRules, ErrorLimits
from amr_models.metrics.predictions import Predictions
from amr_models.metrics.scores import SINGLE
from amr_models.params import PARTITION
from search.results.run_results import RunResults
from search.trial import TrialResult, find_best_trial


@dataclass
class Winner:
    """One group's winner, or the winners of groups with different test labels as one model."""

    name: str
    records: list[TrialResult]
    results: RunResults

    @cached_property
    def predictions(self) -> Predictions:
        return _concatenate_predictions(self._group_predictions)

    @cached_property
    def predictions_with_calls(self) -> Predictions:
        """The same predictions, with the thresholds that an export would have."""
        all_rules = (fit_call_rules(self.results, record) for record in self.records)
        parts_with_rules = zip(self._group_predictions, all_rules, strict=True)
        return _concatenate_predictions(
            [part.with_rules(rules) if rules.pairs else part for part, rules in parts_with_rules]
        )

    @property
    def error_limits(self) -> ErrorLimits | None:
        has_calls = "s_below" in self.predictions_with_calls.labels
        return (
            self.results.error_limits or self.predictions.DEFAULT_ERROR_LIMITS
            if has_calls
            else None
        )

    def select_first_partition(self) -> "Winner":
        """Restrict to the first partition: test sets overlap, so they cannot be concatenated."""
        if not self.results.space.is_repeated:
            return self
        partition = min(record.params[PARTITION] for record in self.records)
        return replace(
            self,
            records=[record for record in self.records if record.params[PARTITION] == partition],
        )

    @cached_property
    def _group_predictions(self) -> list[Predictions]:
        results = self.results
        return [
            results.run_directory.read_test_predictions(
                results.result_keys[record.key], results.spec, scores
            )
            for record in self.records
            if (scores := results.scores[record.key])
        ]


def fit_call_rules(results: RunResults, winner: TrialResult, is_single: bool = False) -> CallRules:
    """Fit the call rules of a group's result. They are empty until it is tested.

    With `is_single`, fit those of the winner alone instead of its group's ensemble.
    """
    predictions = results.run_directory.read_val_predictions(
        results.result_keys[winner.key], results.spec
    )
    if predictions is None or (is_single and SINGLE not in predictions.references):
        return CallRules()
    predictions = (
        predictions.with_reference_logits(predictions.references[SINGLE])
        if is_single
        else predictions
    )
    return predictions.fit_rules(
        results.error_limits or predictions.DEFAULT_ERROR_LIMITS,
        results.spec.entry.calibrates_pairs,
    )


def _concatenate_predictions(parts: list[Predictions]) -> Predictions:
    return parts[0] if len(parts) == 1 else type(parts[0]).concat(parts)


def get_tested_winners(results: RunResults, pool_by: str, per_group: bool = False) -> list[Winner]:
    """Return the tested winners: only the best if they share a test set, unless `per_group`.

    `pool_by` is a trait of `DataAxis`. Groups that differ only along such axes count as one model.
    """
    space = results.space
    winners_by_group = defaultdict(list)
    pooled_axes = space.get_data_axes(pool_by)
    for record in results.winners.values():
        if results.scores[record.key] is not None:
            winners_by_group[space.get_group_name(record.params, *pooled_axes)].append(record)
    if space.has_one_test_set and not per_group:
        best_trial = find_best_trial(
            record for members in winners_by_group.values() for record in members
        )
        return (
            [Winner(_format_winner_name(results, best_trial), [best_trial], results)]
            if best_trial
            else []
        )
    axis_names = " and ".join(name for name in pooled_axes if name in space.varying)
    return [
        Winner(
            _format_pooled_name(name, axis_names)
            if axis_names
            else _format_winner_name(results, members[0]),
            members,
            results,
        )
        for name, members in winners_by_group.items()
    ]


def _format_winner_name(results: RunResults, winner: TrialResult) -> str:
    if len(results.get_ensemble_members(winner)) < 2:
        return winner.name
    group = results.space.get_group_name(winner.params)
    return "the ensemble" if group == "all" else f"the ensemble for {group}"


def _format_pooled_name(group: str, axis_names: str) -> str:
    return f"a model for each {axis_names}" if group == "all" else f"{group}, for each {axis_names}"
