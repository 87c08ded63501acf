import re
from datetime import date
from unittest.mock import patch

import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna_dashboard._importance import get_param_importance_from_trials_cache
from optuna_dashboard._inmemory_cache import InMemoryCache
from selenium.webdriver.support.wait import WebDriverWait

import search
from data_prep import InputError
from search.reports.summary import compute_p_value
from search.results.importance import compute_importances
from search.results.run_results import RunResults
from search.storage.run_directory import RunDirectory
from tests.helpers import (
    SMALL_ICU_SPEC,
    SMALL_SPEC,
    prepare_table_dataset,
    read_leaderboard,
    read_test_predictions,
    run_in_process,
)
from tests.search.reports.pages import open_report

UNSAFE_NAME = '=<img src=x onerror="document.title=1">$\\frac$/../大腸菌'


def test_spectra_report_escapes_special_characters(browser, tables, tmp_path):
    features, labels = (table[:400] for table in tables)
    labels = labels.replace({"Escherichia coli": UNSAFE_NAME}).rename(
        columns={"Ciprofloxacin": f"@{UNSAFE_NAME}"}
    )
    data = prepare_table_dataset(features.iloc[:, :100], labels, tmp_path)
    run = tmp_path / "<b>run"
    overrides = "space.size=[S,Linear]", "pruning.first_rung=2"
    run_in_process(
        SMALL_SPEC, data, run, *overrides, "space.embedder=onehot", "space.scaling=global"
    )
    sections = open_report(browser, search.report(run))
    assert list(sections)[:2] == ["The answer", "Species-drug pairs"]
    assert browser.title == f"<b>run: recommender search on the dataset data, {date.today()}"
    expected_figure_titles = {
        "Embedder and size",
        "Learning rate",
        "Learning curves",
        "Calibration",
        "Embeddings",
    }
    expected_figure_titles |= {"ROC and precision-recall curves", "Decision curve"}
    assert expected_figure_titles <= {
        title for title, (_, figure_count) in sections.items() if figure_count
    }
    for title in ("Species-drug pairs", "By drug, pooled", "By species, pooled", "Cohort"):
        assert UNSAFE_NAME in sections[title][0]
    assert all(
        "size=Linear" in sections[title][0] for title in ("Learning rate", "Learning curves")
    )
    assert "spectrum_auc is how well" in sections["The answer"][0]
    assert all(word in sections["Words"][0] for word in ("check", "rung"))
    assert all(name in sections["Leaderboard"][0] for name in read_leaderboard(run)["trial"])
    assert "6 configurations of the task recommender" in sections["Methods"][0]
    assert "simulated data" in browser.find_element("css selector", ".warning").text
    assert (
        "unfinished" in sections["Learning rate"][0]
        and "ASHA cut" in sections["Learning curves"][0]
    )

    test_scores = search.status(run).leaders[0].test
    assert (
        f"test spectrum_auc {test_scores['ensemble_spectrum_auc']:.4f} ("
        in sections["The answer"][0]
    )
    assert f"against {test_scores['baseline_spectrum_auc']:.4f} (" in sections["The answer"][0]

    pair_table = browser.find_element("css selector", "#s2 table")
    pair_table.find_element("xpath", ".//th[contains(., 'ROC-AUC')]").click()
    sort_keys_script = (
        "return [...arguments[0].tBodies[0].rows].map(row => +row.cells[3].dataset.order)"
    )
    WebDriverWait(browser, 10).until(
        lambda _: (
            (sort_keys := browser.execute_script(sort_keys_script, pair_table)) == sorted(sort_keys)
        )
    )
    patient_counts = read_test_predictions(run).groupby(["species", "drug"])["unit"].nunique()
    assert (
        len(browser.execute_script(sort_keys_script, pair_table))
        == (patient_counts >= 10).sum() + 1
    )
    assert "other" in pair_table.text


def test_reports_for_running_grouped_transfer_and_partitioned_searches(
    browser, general_export, hospital_datasets, small_dataset_path, tmp_path
):
    run = tmp_path / "groups"
    live_sections = {}
    original_add = RunDirectory.write_record

    def add_and_report(run_directory, *record):
        original_add(run_directory, *record)
        live_sections.update(
            {}
            if live_sections
            else open_report(browser, search.report(run, tmp_path / "live.html"))
        )

    with patch.object(RunDirectory, "write_record", add_and_report):
        run_in_process(
            SMALL_SPEC,
            small_dataset_path,
            run,
            "space.embedder=[onehot,morgan]",
            "best_per=embedder",
            "seeds=1",
        )
    assert (
        "nothing has been tested" in live_sections["The answer"][0]
        and "Leaderboard" in live_sections
    )
    assert "embedder=morgan" in open_report(browser, search.report(run))["Groups"][0]

    overrides = "space.train_spectra=[50,100]", "space.lr=1e-3", "space.max_epochs=2", "seeds=1"
    run_in_process(
        "transfer",
        hospital_datasets[1],
        tmp_path / "transfer",
        f"source={general_export}",
        *overrides,
    )
    sections = open_report(browser, search.report(tmp_path / "transfer"))
    assert sections["Transfer"][1] == 1 and "fine-tuned" in sections["Transfer"][0]

    run_in_process(
        SMALL_SPEC,
        small_dataset_path,
        tmp_path / "repeated",
        "partitions=2",
        "folds=2",
        "seeds=1",
        "space.lr=1e-3",
    )
    sections = open_report(browser, search.report(tmp_path / "repeated"))
    assert "are of one partition" in sections["The answer"][0]
    assert "repeated on 2 partitions" in sections["Methods"][0]


def test_evaluation_and_comparison_reports_show_pairs_first(
    browser, general_export, species_export, hospital_datasets, tmp_path
):
    search.evaluate(general_export, hospital_datasets[1], tmp_path / "evaluation")
    search.compare(
        [general_export.parent / "run", species_export.parent / "run"], tmp_path / "comparison"
    )
    for name in ("evaluation", "comparison"):
        sections = open_report(browser, tmp_path / name / "report.html")
        assert (
            list(sections)[1] == "Species-drug pairs"
            and "pools all" in sections["Pooled scores"][0]
        )
    table = pd.read_csv(tmp_path / "comparison/pairs-by-model.csv").dropna(subset="roc_auc")
    first, second = (
        model_rows.set_index(["species", "drug"])
        for _, model_rows in table.groupby("model", sort=False)
    )
    assert second["difference"].to_dict() == pytest.approx(
        (second["roc_auc"] - first["roc_auc"]).to_dict()
    )


def test_icu_report_has_alerts_references_and_focal_heatmap(browser, icu_data, tmp_path):
    grid = (
        "space.loss=focal",
        "space.alpha=[0.4,0.6,0.8]",
        "space.gamma=[1,2]",
        "space.max_epochs=2",
    )
    run_in_process(SMALL_ICU_SPEC, icu_data, tmp_path, *grid)
    sections = open_report(browser, search.report(tmp_path))
    assert "anchor: risk-set" in browser.title and "sensitivity" in sections["Alerts"][0]
    for rival in ("logistic regression", "nearest neighbours", "the same network under plain BCE"):
        assert f"{rival} (0." in sections["The answer"][0] and rival in sections["Pooled scores"][0]
    assert "validation average_precision" in sections["Focal loss"][0].partition("The best")[0]
    assert sections["Outputs by class"][1] == sections["Focal loss"][1] == 1
    scores = pd.read_csv(tmp_path / "leaderboard.csv")["val_mean"]
    assert all(f"{score:.3f}" in sections["Focal loss"][0] for score in scores)


def test_importance_matches_optuna_dashboard(icu_data, tmp_path):
    losses = "space.loss={bce: {}, balanced: {alpha: [0.5, 0.9]}, focal: {alpha: [0.2, 0.6]}}"
    run_in_process(
        SMALL_ICU_SPEC,
        icu_data,
        tmp_path,
        losses,
        "space.hidden=[3,5]",
        "space.max_epochs=1",
        "folds=2",
    )
    storage = JournalStorage(JournalFileBackend(f"{tmp_path}/optuna/journal.log"))
    study = optuna.load_study(study_name=None, storage=storage)
    assert study.metric_names == ["average_precision"]
    arguments = InMemoryCache(), storage, study._study_id, 0, study.trials
    expected = {
        entry["name"]: entry["importance"]
        for entry in get_param_importance_from_trials_cache(*arguments)
    }
    results = RunResults(tmp_path)
    assert compute_importances(results.manifest, results.records) == pytest.approx(expected)
    assert set(expected) == {"hidden", "loss", "alpha"}


def test_export_sanitizes_species_name_in_paths_and_csv(tables, tmp_path):
    features, labels = (table[:900] for table in tables)
    data = prepare_table_dataset(
        features.iloc[:, :50], labels.replace({"Escherichia coli": UNSAFE_NAME}), tmp_path
    )
    run_in_process(
        SMALL_SPEC,
        data,
        tmp_path / "run",
        "space.species=top3",
        "space.lr=1e-3",
        "space.max_epochs=1",
    )
    best_table = search.export(tmp_path / "run", tmp_path / "export", report=False)
    assert all(re.fullmatch(r"models/all/[\w=.~+-]+", name) for name in best_table["model"])
    assert f"'{UNSAFE_NAME}" in pd.read_csv(tmp_path / "export/best.csv")["species"].tolist()


def test_report_flags_unfinished_run_and_loss_to_baseline(small_dataset_path, tmp_path):
    run = tmp_path / "run"
    page = tmp_path / "page.html"
    run_in_process(SMALL_SPEC, small_dataset_path, run, "space.lr=[1e-9,2e-9]", stop_after=1)
    search.report(run, page)
    assert (
        "Results are partial" in page.read_text() and "nothing has been tested" in page.read_text()
    )
    run_in_process(SMALL_SPEC, small_dataset_path, run, "space.lr=[1e-9,2e-9]")
    search.report(run, page)
    assert "It does not beat the baseline" in page.read_text()
    with pytest.raises(InputError, match="is not a report"):
        search.report(run, run / "spec.yaml")


def test_p_value_matches_the_closed_form_for_two_degrees_of_freedom():
    # The differences 1, 2 and 3 give t² = 12, and p = 1 - t / sqrt(t² + 2).
    assert compute_p_value([2, 12, 8], [1, 10, 5]) == pytest.approx(1 - (12 / 14) ** 0.5)
    assert compute_p_value([2, 12, 8], [2, 12, 8]) == 1
    assert compute_p_value([2, 12, 8], [1, 11, 7]) == 0
