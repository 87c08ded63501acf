"""An interrupted extension keeps the tested result until a new one exists."""

import pytest

import search
from search.results.run_results import RunResults
from tests.helpers import run_in_process

SPEC = {"task": "families", "seeds": 1, "folds": 2, "pruning": "none", "metric": "log_loss"}


def make_spec(values, ensemble):
    """C=100 overfits and so loses to any of the smaller values."""
    return SPEC | {"space": {"classifier": {"logistic": {"C": values}}}, "ensemble": ensemble}


def export_model_files(run, output_directory, report=False):
    search.export(run, output_directory, report=report)
    paths = (output_directory / "models/all").iterdir()
    files = {path.name: path.read_bytes() for path in paths if path.suffix == ".safetensors"}
    return files, search.status(run).leaders


@pytest.mark.parametrize("ensemble", [False, True])
@pytest.mark.parametrize("extended_values", [[100, 0.01, 0.02, 0.03], [0.01, 0.02, 0.03]])
def test_interrupted_extension_keeps_tested_result(
    small_dataset_path, tmp_path, ensemble, extended_values
):
    run = tmp_path / "run"
    run_in_process(make_spec([100], ensemble), small_dataset_path, run)
    expected = export_model_files(run, tmp_path / "export")
    (previous_key,) = RunResults(run).result_keys.values()

    extended_spec = make_spec(extended_values, ensemble) | {"time_budget": "1h"}
    for _ in range(2):
        run_in_process(extended_spec, small_dataset_path, run, stop_after=1)
        results = RunResults(run)
        assert max(results.records, key=lambda record: record.signed_score).params["C"] != 100
        assert results.run_directory.read_val_predictions(previous_key, results.spec) is not None
        assert export_model_files(run, tmp_path / "export") == expected
    export_model_files(run, tmp_path / "export", report=True)
    status = search.status(run)
    assert status.state == "unfinished"
    assert any("was extended" in caveat for caveat in status.caveats)

    run_in_process(extended_spec, small_dataset_path, run)
    results = RunResults(run)
    assert results.is_finished
    assert results.winners["all"].params["C"] != 100
    assert not results.usage.previous_results
    assert any("evaluated 2 times" in caveat for caveat in results.format_caveats())
    if 100 in extended_values:
        assert not results.run_directory.has_weights(previous_key)
        assert not any(run.glob(f"tests/{previous_key}*"))


def test_finish_replaces_previous_result(small_dataset_path, tmp_path):
    run_in_process(make_spec([100], False), small_dataset_path, tmp_path)
    run_in_process(
        make_spec([100, 0.01, 0.02], False),
        small_dataset_path,
        tmp_path,
        "time_budget=1h",
        stop_after=1,
    )
    result = search.finish(tmp_path, quiet=True)
    assert result.state == "finished"
    assert result.leaders[0].params["C"] != 100


def test_unchanged_winner_is_not_tested_again(small_dataset_path, tmp_path):
    run_in_process(make_spec([0.01], False), small_dataset_path, tmp_path)
    run_in_process(make_spec([0.01, 100], False), small_dataset_path, tmp_path)
    results = RunResults(tmp_path)
    assert results.is_finished
    assert results.usage.tests == {"all": 1}
