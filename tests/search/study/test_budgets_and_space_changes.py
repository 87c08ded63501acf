"""Time budgets, `finish`, failed trials and changed spaces, on trials that only sleep."""

import shlex
import time

import pytest

import search
from benchmarks import sleeping
from data_prep import InputError
from search.execution.deadline import DeadlineExceeded, interrupt_at
from tests.helpers import read_leaderboard, run_in_process


def make_spec(numbers, seconds=0.0, checks=2, **more):
    space = {"number": numbers, "seconds": seconds, "checks": checks}
    return {"task": "sleeping", "space": space, "seeds": 1, "pruning": "none"} | more


def get_trial_numbers(trial_params):
    return [params["number"] for params in trial_params]


class FakeClock:
    """A fake clock that advances only in `sleep`, so that tests do not depend on CPU load."""

    now = time.time() + 10**6

    def sleep(self, seconds):
        self.now += seconds

    def time(self):
        return self.now

    monotonic = time


@pytest.fixture
def now(monkeypatch):
    monkeypatch.setattr(sleeping, "time", now := FakeClock())
    for module in ("api.run", "study.time_budget", "study.controller", "execution.worker"):
        monkeypatch.setattr(f"search.{module}.time", now)
    return now


@pytest.fixture
def run(small_dataset_path, tmp_path, now):
    return lambda spec, *overrides, **options: run_in_process(
        spec, small_dataset_path, tmp_path, *overrides, **options
    )


def test_time_budget_ends_with_tested_winner_and_larger_budget_resumes(run, now, tmp_path):
    settings = make_spec([*range(40)], 7.0, 4)
    start_time = now.time()
    first_trials = run(settings, "time_budget=10m")
    assert 585 < now.time() - start_time <= 600
    status = search.status(tmp_path)
    assert status.state == "finished" and status.leaders[0].scores is not None
    assert 0 < status.ended["complete"] < 40 and "Not tried: " in status.caveats[0]
    assert run(settings, "time_budget=10m") == [] and search.status(tmp_path) == status

    second_trials = run(settings, "time_budget=1h")
    status = search.status(tmp_path)
    assert status.ended == {"complete": 40} and len(first_trials + second_trials) <= 41
    assert status.caveats == []  # The winner is unchanged, so it was tested only once.


def test_expensive_portfolio_entry_is_deferred_until_budget_allows(run, tmp_path):
    portfolio = [{"seconds": 5.0, "checks": 1}, {"seconds": 5.0, "checks": 8}]
    settings = make_spec(0, sampler="random", portfolio=portfolio)
    settings["space"] = {"seconds": 5.0, "checks": {1: {"number": [*range(500)]}, 8: {}}}
    first_trials = run(settings, "time_budget=100s")
    assert len(first_trials) > 10 and {params["checks"] for params in first_trials} == {1}
    assert search.status(tmp_path).caveats == []
    assert 8 in [params["checks"] for params in run(settings, "time_budget=200s")[:2]]


def test_timed_out_trial_cannot_win_and_resumes_from_checkpoint(run, tmp_path):
    settings = make_spec(0)
    settings["space"] = {"seconds": 1.0, "number": {0: {"checks": 1}, 1: {"checks": 150}}}
    assert get_trial_numbers(run(settings, "time_budget=100s")) == [0, 1]
    status = search.status(tmp_path)
    assert status.leaders[0].params["number"] == 0 and "Interrupted trials" in status.caveats[0]
    assert any(tmp_path.glob("checkpoints/*.npz"))
    run(settings, "time_budget=165s")  # Too short for a restart from the first check.
    assert read_leaderboard(tmp_path)[["number", "checks"]].iloc[0].tolist() == [1, 150]


def test_trials_within_budget_run_first(run):
    settings = make_spec(0)
    settings["space"] = {"checks": 1, "seconds": [900.0, 1.0], "number": [0, 1, 2]}
    assert [params["seconds"] for params in run(settings, "time_budget=1m")] == [1] * 3 + [900]


def test_long_check_is_interrupted_at_deadline():
    with pytest.raises(DeadlineExceeded), interrupt_at(time.time() + 0.05):
        time.sleep(1000)


def test_raises_if_no_trial_finishes_within_budget(run, tmp_path):
    with pytest.raises(search.SearchError, match=r"No trial finished within 1m"):
        run(make_spec(0, 1.0, 1000), "time_budget=1m")
    assert search.status(tmp_path).state == "unfinished"


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_trial_count_is_optional_with_time_budget(run, tmp_path, sampler):
    assert len(run(make_spec({"low": 0, "high": 6}, sampler=sampler), "time_budget=1h")) == 7
    assert search.status(tmp_path).state == "finished"
    assert (
        len(run(make_spec({"low": 0, "high": 9999}, 1.0, sampler=sampler), "time_budget=1m")) > 20
    )
    assert search.status(tmp_path).state == "finished"


def test_finish_selects_winner_among_complete_trials(run, tmp_path):
    run(make_spec([*range(6)]), stop_after=0)
    with pytest.raises(InputError, match="no winner can be selected"):
        search.finish(tmp_path)
    completed_numbers = get_trial_numbers(run(make_spec([*range(6)]), stop_after=2))
    result = search.finish(tmp_path, quiet=True)
    assert result.state == "finished" and result.leaders[0].params["number"] in completed_numbers
    assert "ended early with finish. Not tried: 4" in result.caveats[0]
    assert len(run(make_spec([*range(6)]))) == 4 and "finish" not in str(
        search.status(tmp_path).caveats
    )


def test_search_with_failed_trial_is_reported_as_incomplete(run, tmp_path, monkeypatch):
    original_advance = sleeping.Sleeper.train_and_validate
    with monkeypatch.context() as patch:
        patch.setattr(
            sleeping.Sleeper,
            "train_and_validate",
            lambda sleeper: 1 / sleeper.params.number and original_advance(sleeper),
        )
        with pytest.raises(search.SearchError, match=r"(?s)1 of 3 trials failed.*ZeroDivision"):
            run(make_spec([0, 1, 2]))
    assert search.status(tmp_path).state == "unfinished" and not any(tmp_path.glob("tests/*"))
    result = search.finish(tmp_path, quiet=True)
    assert result.state == "finished" and "1 of 3 trials failed" in result.caveats[0]
    best_table = search.export(tmp_path, tmp_path / "export")
    assert best_table[["partial", "failed_trials"]].iloc[0].tolist() == [True, 1]
    assert get_trial_numbers(run(make_spec([0, 1, 2]))) == [0]


def test_trials_outside_narrowed_space_are_retained_but_cannot_win(run, tmp_path):
    run(make_spec([1, 2, 3]))
    assert search.status(tmp_path).leaders[0].params["number"] == 1
    # Only the best trial's weights were retained, so the new best trial is rerun.
    assert get_trial_numbers(run(make_spec([2, 3, 4]))) == [2, 4]
    table = read_leaderboard(tmp_path)
    assert table["number"].tolist() == [2, 3, 4, 1]
    assert table["in_space"].tolist() == [True, True, True, False]
    assert table["best"].tolist() == [True, False, False, False]
    assert run(make_spec([1, 2, 3, 4])) == [] and read_leaderboard(tmp_path)["number"][0] == 1


def test_trials_pruned_by_outside_trial_are_rerun(run, tmp_path):
    asha = {"pruning": {"first_rung": 1, "reduction": 2}}
    run(make_spec([0, 1, 5], checks=3) | asha, "space.number=[1,3,4]")
    run(make_spec([4], checks=3) | asha)
    assert read_leaderboard(tmp_path)[["number", "state", "best"]].iloc[0].tolist() == [
        4,
        "complete",
        True,
    ]
    assert run(make_spec([4], checks=3) | asha) == []


def test_edge_hint_contains_override_that_widens_axis(run, tmp_path):
    run(make_spec([1, 2, 3]))
    (hint,) = search.status(tmp_path).hints
    assert "number is at the low end" in hint
    assert get_trial_numbers(
        run(make_spec([1, 2, 3]), shlex.split(hint.partition(" with ")[2])[0])
    ) == [0]
    assert search.status(tmp_path).hints == []
