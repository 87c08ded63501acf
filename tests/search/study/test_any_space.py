"""Every valid spec yields valid, distinct trials, and terminates."""

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from data_prep import InputError
from search import load_spec
from search.results.edges import format_edge_hints
from search.study.studies import build_studies
from search.trial import TrialResult

VALUES = {
    "icu": {
        "hidden": [5, 6, 7, 10],
        "loss": ["bce", "balanced", "focal"],
        "alpha": [0.2, 0.5, 0.8],
        "gamma": [0.5, 1, 2],
        "features": ["all", "antibiotics"],
        "lr": [0.001, 0.0010000000000000002, 0.1],
    },
    "recommender": {
        "embedder": ["onehot", "morgan", "cnn", "image"],
        "kernel": [3, 5, 9],
        "bits": [8, 9, 512],
        "size": ["S", "M"],
        "batching": ["pairs", "spectra"],
        "patience": [1, 2, 4],
    },
}


@st.composite
def generate_spaces(draw, values, depth=0):
    space = {}
    unused_values = dict(values)
    for name in draw(st.lists(st.sampled_from(sorted(values)), max_size=3 - depth, unique=True)):
        options = unused_values.pop(name)
        chosen_values = draw(
            st.lists(st.sampled_from(options), min_size=1, max_size=3, unique=True)
        )
        form = draw(st.sampled_from(["list", "range", "branches"]))
        space[name] = chosen_values
        if form == "range" and len(chosen_values) > 1 and not isinstance(chosen_values[0], str):
            space[name] = {
                "low": min(chosen_values),
                "high": max(chosen_values),
                "log": draw(st.booleans()),
            }
        elif form == "branches" and depth < 1 and unused_values:
            branch_lists = st.lists(
                generate_spaces(unused_values, depth + 1), min_size=1, max_size=2
            )
            space[name] = {
                value: draw(branch_lists | generate_spaces(unused_values, depth + 1))
                for value in chosen_values
            }
    return space


@st.composite
def generate_specs(draw):
    task = draw(st.sampled_from(sorted(VALUES)))
    return {
        "task": task,
        "space": draw(generate_spaces(VALUES[task])),
        "best_per": draw(st.lists(st.sampled_from(sorted(VALUES[task])), max_size=2, unique=True)),
        **draw(
            st.sampled_from(
                [{}, *({"sampler": sampler, "trials": 12} for sampler in ("random", "tpe"))]
            )
        ),
    }


def run_all_trials(spec, records=()):
    new_records = []
    for study in build_studies(spec, records, keys_with_weights={record.key for record in records}):
        while trial := study.ask():
            score = [hash(int(trial.key, 16)) % 100 / 100]
            new_records.append(
                TrialResult(*vars(trial).values(), "complete", score, score, 1, 1, 1, "")
            )
            study.tell(new_records[-1])
            assert (
                spec.search_space.get_group_name(trial.params) == study.name
                and len(new_records) < 5000
            )
        assert study.testable_winner
    return new_records


def make_random_icu_spec(space, **more):
    return {"task": "icu", "space": space, "sampler": "random", "trials": 10} | more


FEW_WIDTHS = make_random_icu_spec({"hidden": {"low": 5, "high": 10}})
NO_GAMMA = make_random_icu_spec(
    {"loss": ["bce", "focal"], "gamma": {"low": 0, "high": 2}}, best_per="loss"
)
ODD_KERNELS = make_random_icu_spec(
    {"embedder": "cnn", "kernel": {"low": 3, "high": 9}}, task="recommender"
)
TWO_RANGES = make_random_icu_spec(
    {"threshold": {"half": {"hidden": {"low": 1, "high": 3}}, "fitted": {"hidden": [8, 9]}}}
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(generate_specs(), generate_specs())
@example(FEW_WIDTHS, TWO_RANGES)
def test_trials_are_valid_and_distinct_after_space_change(first, second):
    records = []
    for settings_ in (first, first | {"space": second["space"]}):
        try:
            spec = load_spec(settings_)
        except InputError:
            assume(records)
            return
        space = spec.search_space
        new_records = run_all_trials(spec, records)
        assert records or len(new_records) <= spec.trial_count
        records += new_records
        assert all(
            record.params in space and space.compute_key(record.params) == record.key
            for record in new_records
        )
        assert len({record.key for record in records}) == len(records)
        assert len({record.name for record in new_records}) == len(new_records)
        assert run_all_trials(spec, records) == []
        assert all(
            "space." in hint
            for hint in format_edge_hints(spec, [trial.params for trial in new_records])
        )


@pytest.mark.parametrize(
    ("settings_", "count"), [(FEW_WIDTHS, 6), (NO_GAMMA, 11), (ODD_KERNELS, 4), (TWO_RANGES, 5)]
)
def test_small_ranges_are_counted_and_sampled_exhaustively(settings_, count):
    spec = load_spec(settings_)
    assert len(run_all_trials(spec)) == spec.trial_count == count
