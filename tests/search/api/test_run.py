"""End-to-end searches, with an in-process worker instead of Ray."""

import json
import shutil

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import search
from amr_models import Model
from amr_models.recommender.replicates import RecommenderReplicates
from data_prep import Dataset, InputError
from search.storage.lease import Lease
from search.storage.run_directory import RunDirectory
from tests.helpers import (
    SMALL_SPEC,
    apply_calibration,
    prepare_table_dataset,
    read_leaderboard,
    run_cli,
    run_in_process,
)

GROUP_OVERRIDES = "space.embedder=[morgan,onehot]", "best_per=embedder", "pruning.first_rung=3"


@pytest.fixture(scope="module")
def finished_run(small_dataset_path, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    return run_directory, run_in_process(
        SMALL_SPEC, small_dataset_path, run_directory, *GROUP_OVERRIDES
    )


def test_groups_alternate_and_each_point_runs_once(finished_run):
    run_directory, executed_trials = finished_run
    assert [(params["embedder"], params["lr"]) for params in executed_trials] == [
        (embedder, lr) for lr in (1e-3, 1e-2, 1e-4) for embedder in ("morgan", "onehot")
    ]
    table = read_leaderboard(run_directory)
    assert table.groupby("embedder")["best"].sum().tolist() == [1, 1]
    assert set(table.query("best")["state"]) == {"complete"}
    pruned = table.query("state == 'pruned'")
    assert len(pruned) and (pruned["val_mean"] < pruned["cutoff"]).all()
    assert (
        len([*run_directory.glob("weights/*/")])
        == len([*run_directory.glob("weights/*.logits")])
        == 2
    )


def test_optuna_studies_match_leaderboard(finished_run):
    run_directory, _ = finished_run
    storage = JournalStorage(JournalFileBackend(str(run_directory / "optuna/journal.log")))
    for embedder, rows in read_leaderboard(run_directory).groupby("embedder"):
        study = optuna.load_study(study_name=f"embedder={embedder} (simulated)", storage=storage)
        states = {trial.params["lr"]: trial.state.name.lower() for trial in study.trials}
        assert states == dict(zip(rows["lr"], rows["state"], strict=True))
        assert study.best_value == rows.query("best")["val_mean"].item()


def test_optuna_dashboard_opens_studies(finished_run):
    from optuna_dashboard import wsgi
    from werkzeug.test import Client

    storage = JournalStorage(JournalFileBackend(str(finished_run[0] / "optuna/journal.log")))
    pages = [Client(wsgi(storage)).get(f"/api/studies/{study_id}").json for study_id in (0, 1)]
    states = [trial["state"].lower() for page in pages for trial in page["trials"]]
    assert sorted(states) == sorted(read_leaderboard(finished_run[0])["state"])


def test_tensorboard_logs_match_leaderboard(finished_run):
    run_directory, _ = finished_run
    for row in read_leaderboard(run_directory).itertuples():
        events = EventAccumulator(str(run_directory / "tensorboard" / row.trial)).Reload()
        assert {"train/loss", "val/spectrum_auc", "val_replicates/1"} < set(
            events.Tags()["scalars"]
        )
        best = events.Scalars("val/spectrum_auc_best")
        assert [event.step for event in best] == [*range(1, row.checks + 1)]
        assert best[-1].value == pytest.approx(row.val_mean)


def test_export_reproduces_scores_and_predictions(finished_run, small_dataset_path, tmp_path):
    run_directory, _ = finished_run
    search.export(run_directory, tmp_path / "export")
    best = pd.read_csv(tmp_path / "export/best.csv")
    assert (
        best["val_mean"].tolist()
        == read_leaderboard(run_directory).query("best")["val_mean"].tolist()
    )
    assert best[["test_pair_ap", "test_spectrum_auc_sd"]].notna().all(axis=None)
    assert set(best["data"]) == {"simulated"}
    run_in_process(tmp_path / "export/best.yaml", small_dataset_path, tmp_path / "again")
    assert read_leaderboard(tmp_path / "again")["val_mean"].item() == best["val_mean"].max()

    model = Model.load(tmp_path / "export" / best["model"][0])
    key = search.load_spec(SMALL_SPEC).search_space.compute_key(model.params.model_dump())
    stored = pd.read_parquet(run_directory / f"tests/{key}.parquet")
    ids = Dataset(small_dataset_path).spectra["spectrum_id"][stored["row"]]
    predicted = model.predict(Dataset(small_dataset_path)).stack()[
        list(zip(ids, stored["drug"], strict=True))
    ]
    expected = (1 / (1 + np.exp(-stored.filter(like="logit_")))).mean(axis=1)
    np.testing.assert_allclose(predicted, apply_calibration(expected, stored), atol=1e-6)

    (tmp_path / "export/models/mine.txt").touch()
    with pytest.raises(InputError, match="contains other files"):
        search.export(run_directory, tmp_path / "export")


def test_status_as_json(finished_run):
    status = json.loads(run_cli("status", finished_run[0], "--json").stdout)
    assert (status["state"], status["trials"], status["simulated"]) == ("finished", 6, True)
    assert [leader["group"] for leader in status["leaders"]] == [
        "embedder=morgan",
        "embedder=onehot",
    ]


def test_interrupted_run_is_partial_and_resumes_to_same_result(
    finished_run, small_dataset_path, tmp_path
):
    run = tmp_path / "run"
    initial_trials = run_in_process(
        SMALL_SPEC, small_dataset_path, run, *GROUP_OVERRIDES, stop_after=5
    )
    assert search.status(run).state == "unfinished"
    best = search.export(run, tmp_path / "export")
    assert best["partial"].tolist() == best["test_micro_auc"].isna().tolist() == [False, True]
    assert (
        initial_trials + run_in_process(SMALL_SPEC, small_dataset_path, run, *GROUP_OVERRIDES)
        == finished_run[1]
    )
    pd.testing.assert_frame_equal(read_leaderboard(run), read_leaderboard(finished_run[0]))


def test_wider_space_runs_new_points_and_disabling_pruning_reruns_pruned(
    finished_run, small_dataset_path, tmp_path
):
    run = shutil.copytree(finished_run[0], tmp_path / "run")
    wider_overrides = *GROUP_OVERRIDES, "space.lr=[1e-4,1e-3,3e-3,1e-2]"
    assert run_in_process(SMALL_SPEC, small_dataset_path, run, *wider_overrides, stop_after=0) == []
    status = search.status(run)
    assert status.state == "unfinished"
    assert all(leader.test for leader in status.leaders)  # The previous result remains.
    assert [
        params["lr"]
        for params in run_in_process(SMALL_SPEC, small_dataset_path, run, *wider_overrides)
    ] == [
        3e-3,
        3e-3,
    ]
    pruned_count = (read_leaderboard(run)["state"] == "pruned").sum()
    assert (
        len(run_in_process(SMALL_SPEC, small_dataset_path, run, *wider_overrides, "pruning=none"))
        == pruned_count
    )
    assert read_leaderboard(run)["state"].tolist() == ["complete"] * 8


@pytest.mark.parametrize(
    ("override", "message"),
    [("seeds=3", "seeds was 2 and is now 3"), ("best_per=[]", "best_per was")],
)
def test_conflicting_spec_is_rejected(finished_run, small_dataset_path, override, message):
    with pytest.raises(InputError, match=message):
        run_in_process(SMALL_SPEC, small_dataset_path, finished_run[0], *GROUP_OVERRIDES, override)


def test_different_data_foreign_files_and_second_driver_are_rejected(
    finished_run, small_dataset_path, spectra_data
):
    with pytest.raises(InputError, match="data had the hash"):
        run_in_process(SMALL_SPEC, spectra_data.path, finished_run[0], *GROUP_OVERRIDES)
    with pytest.raises(InputError, match="contains other files"):
        run_in_process(SMALL_SPEC, small_dataset_path, small_dataset_path.parent)
    with (
        Lease(RunDirectory(finished_run[0])).acquire(),
        pytest.raises(InputError, match=r"running .* already"),
    ):
        run_in_process(SMALL_SPEC, small_dataset_path, finished_run[0], *GROUP_OVERRIDES)


def test_trial_with_truncated_record_is_rerun(finished_run, small_dataset_path, tmp_path):
    run = shutil.copytree(finished_run[0], tmp_path / "run")
    record = run / "trials" / f"{next(run.glob('weights/*/')).name}.json"
    record.write_bytes(record.read_bytes()[:100])
    assert "damaged" in search.status(run).problems[0]
    run_in_process(SMALL_SPEC, small_dataset_path, run, *GROUP_OVERRIDES)
    actual, expected = (
        read_leaderboard(directory).query("best") for directory in (run, finished_run[0])
    )
    assert actual["val_mean"].tolist() == expected["val_mean"].tolist()


def test_diverged_trial_is_marked_and_search_continues(small_dataset_path, tmp_path):
    run_in_process(SMALL_SPEC, small_dataset_path, tmp_path, "space.lr=[1e-3,1e30]")
    table = read_leaderboard(tmp_path)
    assert table["state"].tolist() == ["complete", "diverged"]
    assert np.isnan(table["val_mean"][1]) and "NaN or infinite" in table["error"][1]


def test_search_reports_cause_when_all_trials_fail_and_can_be_retried(
    small_dataset_path, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(RecommenderReplicates, "train_and_validate", lambda self: 1 / 0)
        with pytest.raises(search.SearchError, match="ZeroDivisionError"):
            run_in_process(SMALL_SPEC, small_dataset_path, tmp_path, *GROUP_OVERRIDES)
    assert read_leaderboard(tmp_path)["state"].tolist() == ["failed"] * 4
    assert len(run_in_process(SMALL_SPEC, small_dataset_path, tmp_path, *GROUP_OVERRIDES)) == 6


def test_single_drug_dataset_defaults_to_drug_auc(tables, tmp_path):
    features, labels = tables
    data = prepare_table_dataset(
        features[:300], labels[["code", "split", "Ciprofloxacin"]][:300], tmp_path
    )
    with pytest.raises(InputError, match="spectrum_auc cannot be computed"):
        run_in_process(SMALL_SPEC, data, tmp_path / "run", "metric=spectrum_auc")
    run_in_process(SMALL_SPEC, data, tmp_path / "run", "space.lr=1e-3")
    assert search.status(tmp_path / "run").metric == "drug_auc"


def test_plan_counts_trials_and_estimates_cost(small_dataset_path):
    plan = search.plan(
        SMALL_SPEC, small_dataset_path, [*GROUP_OVERRIDES, "resources.concurrency=1"]
    )
    assert (plan.trials, plan.groups, plan.fits, plan.at_once) == (6, 2, 12, 1)
    assert 0 < plan.seconds_pruned < plan.seconds_unpruned <= plan.seconds_at_most
    assert plan.trial_memory > 1e8


def test_overwriting_dataset_during_run_does_not_change_results(
    tables, small_dataset_path, tmp_path, monkeypatch
):
    features = tables[0].iloc[:200, :100]
    labels = tables[1][:200]
    data = prepare_table_dataset(features, labels, tmp_path)
    save = RecommenderReplicates.save
    run_in_process(SMALL_SPEC, data, tmp_path / "quiet", "space.lr=1e-3")

    def overwrite_dataset_and_save(*arguments):
        prepare_table_dataset(features[::-1].set_axis(features.index), labels, tmp_path)
        save(*arguments)

    monkeypatch.setattr(RecommenderReplicates, "save", overwrite_dataset_and_save)
    run_in_process(SMALL_SPEC, data, tmp_path / "disturbed", "space.lr=1e-3")
    expected, actual = (
        search.status(tmp_path / name).leaders[0].test for name in ("quiet", "disturbed")
    )
    assert expected == actual and Dataset(data).manifest != Dataset(small_dataset_path).manifest


def test_species_models_can_extend_a_general_run(general_export, hospital_datasets, tmp_path):
    run = shutil.copytree(general_export.parent / "run", tmp_path / "run")
    executed_trials = run_in_process(
        run / "spec.yaml", hospital_datasets[0], run, "space.species=top2", "space.lr=1e-3"
    )
    assert (
        len(executed_trials) == 2
        and read_leaderboard(run)["in_space"].tolist() == [True] * 2 + [False] * 3
    )
    assert len(search.export(run, tmp_path / "export")) == 2


def test_minimized_metric_selects_lowest_value(small_dataset_path, tmp_path):
    run_in_process(
        SMALL_SPEC, small_dataset_path, tmp_path, "metric=log_loss", "pruning.first_rung=2"
    )
    table = read_leaderboard(tmp_path)
    result = search.finish(tmp_path, quiet=True)
    assert table["val_mean"][0] == table["val_mean"].min() == result.studies["all"].best_value
    pruned = table.query("state == 'pruned'")
    assert len(pruned) and (pruned["val_mean"] > pruned["cutoff"]).all()
    scores = result.leaders[0].test
    # Only the ensemble is calibrated, and on 30 validation spectra that can raise the loss.
    assert 0 < scores["ensemble_log_loss"] < 1.03 * scores["test_log_loss"]
    assert (
        f"test log_loss {scores['ensemble_log_loss']:.4f}" in (tmp_path / "report.html").read_text()
    )


def test_result_repr_shows_leaderboard(finished_run, small_dataset_path, tmp_path):
    run = shutil.copytree(finished_run[0], tmp_path / "run")
    result = search.run(SMALL_SPEC, small_dataset_path, run, GROUP_OVERRIDES, quiet=True)
    assert result.leaderboard["val_mean"].tolist() == pytest.approx(
        read_leaderboard(run)["val_mean"].tolist()
    )
    assert list(result.studies) == ["embedder=morgan", "embedder=onehot"]
    assert result._repr_html_().count("<tr") == len(repr(result).splitlines()) == 7
