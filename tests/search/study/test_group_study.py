"""Sampling and pruning, without training."""

import pytest

from search import load_spec
from search.study.group_study import GroupStudy
from search.trial import PruneDecision, TrialResult

ASHA = {"first_rung": 2, "reduction": 2}


def create_study(records=(), **settings):
    spec = load_spec({"space": {"lr": [1, 2, 3, 4]}, "pruning": ASHA} | settings)
    return GroupStudy(spec, {}, records)


def run_next_trial(study, curve, state="complete"):
    """Run the next trial with the scores `curve(params)`, or `curve` itself if it is a list."""
    trial = study.ask()
    values = curve(trial.params) if callable(curve) else curve
    if decision := study.should_prune(trial.key, values):
        values = values[: decision.check]
        state = "pruned"
    record = TrialResult(
        *vars(trial).values(), state, values, values[-1:], 0, 0, 1, "cpu", decision
    )
    study.tell(record)
    return record


def test_trial_is_pruned_only_against_same_model_kind():
    space = {"embedder": ["onehot", "morgan"], "lr": [1e-4, 1e-3]}
    study = GroupStudy(load_spec({"space": space, "pruning": {"first_rung": 1}}), {})
    decisions = {}
    for value in (0.9, 0.7, 0.8, 0.6):
        trial = study.ask()
        decisions[trial.params["embedder"], value] = study.should_prune(trial.key, [value])
    assert {key: decision and decision.cutoff for key, decision in decisions.items()} == {
        ("onehot", 0.9): None,
        ("morgan", 0.7): None,
        ("onehot", 0.8): 0.9,
        ("morgan", 0.6): 0.7,
    }


def test_prune_decision_records_rung_value_and_cutoff():
    study = create_study()
    run_next_trial(study, [0.5, 0.6, 0.7, 0.8, 0.9])
    assert run_next_trial(study, [0.4, 0.5, 0.95]).cut == PruneDecision(0, 2, 0.5, 0.6)
    assert run_next_trial(study, [0.5, 0.7, 0.7, 0.7, 0.99]).cut == PruneDecision(1, 4, 0.7, 0.8)
    assert study.best_trial.val_mean == 0.9


@pytest.mark.parametrize("resumed", [False, True])
def test_complete_trial_sets_cutoff_at_later_rungs(resumed):
    study = create_study()
    first_record = run_next_trial(study, [0.5, 0.6, 0.9])
    study = create_study([first_record]) if resumed else study
    assert run_next_trial(study, [0.6, 0.7, 0.8, 0.8, 0.8]).cut == PruneDecision(1, 4, 0.8, 0.9)


def test_best_pruned_trial_is_rerun_if_cutoff_trial_diverged():
    study = create_study(space={"lr": [1, 2, 3]})
    run_next_trial(study, [0.8, 0.9], "diverged")
    pruned_records = [run_next_trial(study, [0.1, value, 0.7]) for value in (0.6, 0.5)]
    assert not study.testable_winner
    assert (
        run_next_trial(study, [0.1, 0.6, 0.7]).key == pruned_records[0].key == study.best_trial.key
    )
    assert study.testable_winner


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_finite_space_is_sampled_without_duplicates(sampler):
    study = create_study(space={"lr": [*range(1, 15)]}, sampler=sampler, trials=99, pruning="none")
    sampled_rates = [
        run_next_trial(study, lambda params: [params["lr"]]).params["lr"] for _ in range(14)
    ]
    assert sorted(sampled_rates) == [*range(1, 15)] and study.ask() is None


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_resumed_study_samples_same_trials(sampler):
    space = {"lr": {"low": 1e-5, "high": 1, "log": True}, "patience": {"low": 1, "high": 9}}
    settings = {"space": space, "sampler": sampler, "trials": 16}

    def compute_curve(params):
        return [-abs(params["lr"] - 0.01)] * 3

    uninterrupted_study = create_study(**settings)
    records = [run_next_trial(uninterrupted_study, compute_curve) for _ in range(16)]
    resumed_study = create_study(records[:12], **settings)
    assert [run_next_trial(resumed_study, compute_curve) for _ in range(4)] == records[12:]
    assert create_study(**settings, seed=1).ask().params != records[0].params


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_samples_respect_branches(sampler):
    spec = load_spec("icu", [f"sampler={sampler}", "trials=30"])
    study = GroupStudy(spec, {})
    sampled_params = [
        run_next_trial(study, lambda params: [params.get("alpha", 0)]).params for _ in range(30)
    ]
    assert all(params in spec.search_space.get_grid({}) for params in sampled_params)
    assert len({params["loss"] for params in sampled_params}) == 4


def test_tpe_converges_to_optimum():
    space = {"lr": {"low": 0.001, "high": 1}}
    study = create_study(space=space, sampler="tpe", trials=50, pruning="none")
    errors = [
        -run_next_trial(study, lambda params: [-abs(params["lr"] - 0.8)]).val_mean
        for _ in range(50)
    ]
    assert sum(errors[30:]) / 20 < 0.2  # Random sampling has a mean error of 0.34.


def test_trials_outside_the_space_inform_tpe():
    def compute_curve(params):
        return [-abs(params["lr"] - 0.55)]

    wide_study = create_study(
        space={"lr": {"low": 0.001, "high": 0.6}}, sampler="random", trials=40
    )
    outside_records = [run_next_trial(wide_study, compute_curve) for _ in range(40)]
    spec = load_spec({"space": {"lr": {"low": 0.3, "high": 9}}, "sampler": "tpe", "trials": 8})

    def compute_mean_error(prior_records):
        study = GroupStudy(spec, {}, outside_records=prior_records)
        return sum(-run_next_trial(study, compute_curve).val_mean for _ in range(8)) / 8

    assert compute_mean_error(outside_records) < compute_mean_error(()) / 2
