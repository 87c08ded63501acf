"""The recommender paper's other experiments, on small data."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import search
from amr_models import Model, predict
from amr_models.recommender.data import SpectraData
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.spectra.splits import SplitSource, Subset
from amr_models.training.microaggregation import microaggregate
from data_prep import Dataset, InputError
from tests.helpers import (
    SMALL_SPEC,
    read_leaderboard,
    read_test_predictions,
    run_and_export,
    run_in_process,
)

SMALL_BASELINE_OVERRIDES = (
    "space.pair=top2",
    "space.classifier=[logistic,xgboost,mlp-S]",
    "space.trees=[2,6]",
    "space.max_epochs=4",
)
SHORT_TRANSFER_OVERRIDES = (
    "space.train_spectra=[60,120,5000]",
    "space.lr=1e-3",
    "space.max_epochs=2",
    "seeds=2",
)


@pytest.fixture(scope="module")
def baselines(hospital_datasets, tmp_path_factory):
    return run_and_export(
        "baselines",
        hospital_datasets[0],
        tmp_path_factory.mktemp("pairs"),
        *SMALL_BASELINE_OVERRIDES,
    )


def test_each_species_is_searched_separately_or_skipped_with_reason(
    species_export, hospital_datasets
):
    best = pd.read_csv(species_export / "best.csv")
    skipped = pd.read_csv(species_export.parent / "run/skipped.csv")
    spectra = Dataset(hospital_datasets[0]).spectra
    assert sorted([*best["species"], *skipped["group"]]) == sorted(set(spectra["species"]))
    assert len(best) > 1 and skipped["reason"].str.contains("are needed").all()
    train_counts = spectra.query("split == 'train'")["species"].value_counts()
    assert best["spectra_train"].tolist() == train_counts[best["species"]].tolist()
    assert (
        best["baseline_spectrum_auc"].notna().all() and not (species_export / "best.yaml").exists()
    )
    assert (
        run_in_process(
            species_export.parent / "run/spec.yaml",
            hospital_datasets[0],
            species_export.parent / "run",
        )
        == []
    )


def test_export_routes_by_species_and_falls_back(
    species_export, general_export, hospital_datasets, tmp_path
):
    routed_predictions, general_predictions = (
        predict(m, hospital_datasets[0], split="test") for m in (species_export, general_export)
    )
    has_species_model = routed_predictions["species"].isin(
        pd.read_csv(species_export / "best.csv")["species"]
    )
    assert (
        routed_predictions["model"][has_species_model]
        == "species=" + routed_predictions["species"][has_species_model].str.replace(" ", "_")
    ).all()
    merged_predictions = routed_predictions[~has_species_model].merge(
        general_predictions, on=["spectrum_id", "drug"]
    )
    assert len(merged_predictions) == (~has_species_model).sum() > 0
    np.testing.assert_allclose(
        merged_predictions["probability_x"], merged_predictions["probability_y"], atol=1e-6
    )

    search.export(species_export.parent / "run", tmp_path)
    without_fallback = predict(tmp_path, hospital_datasets[0], split="test")
    unscored_rows = without_fallback[without_fallback["flags"] == "no model for this species"]
    assert set(unscored_rows["spectrum_id"]) == set(
        routed_predictions["spectrum_id"][~has_species_model]
    )
    with pytest.raises(InputError, match="not a model for all species"):
        search.export(species_export.parent / "run", tmp_path, fallback=species_export)


def test_misspelt_species_and_undersized_groups_are_rejected(small_dataset_path, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'Escherichia coli'"):
        run_in_process("species", small_dataset_path, tmp_path, "space.species=Escherischia coli")
    with pytest.raises(InputError, match=r"No group can be searched.*are needed"):
        run_in_process("species", small_dataset_path, tmp_path)


def test_shared_fits_match_library_scores(baselines, hospital_datasets):
    pool = SplitSource.from_dataset(Dataset(hospital_datasets[0]))
    table = read_leaderboard(baselines)
    assert table.groupby("classifier").size().to_dict() == {
        "logistic": 28,
        "mlp-S": 8,
        "xgboost": 16,
    }
    for row in table.query("classifier != 'mlp-S'").itertuples():
        split = pool.create_splits(Subset(pair=row.pair), [0])[0]
        train, val = (labels.intensities[labels.spectrum] for labels in (split.train, split.val))
        if row.classifier == "xgboost":
            model = XGBClassifier(n_estimators=int(row.trees), learning_rate=row.lr, n_jobs=1)
            train = microaggregate(train)
        else:
            scalers = [StandardScaler()] if row.scaling == "standard" else []
            model = make_pipeline(*scalers, LogisticRegression(alpha=1 / row.C, max_iter=500))
        model.fit(train, split.train.resistant)
        scores = (
            model.predict(val, output_margin=True)
            if row.trees > 0
            else model.decision_function(val)
        )
        # A warm start converges to a different point within the solver's tolerance.
        tolerance = 0.02 if row.scaling == "standard" else 0.002 if row.scaling == "none" else 1e-9
        assert row.val_mean == pytest.approx(
            roc_auc_score(split.val.resistant, scores), abs=tolerance
        )


def test_standalone_baseline_reproduces_shared_fit_score(baselines, hospital_datasets, tmp_path):
    best = pd.read_csv(baselines / "best.csv")
    for index, row in best[:3].iterrows():
        run_in_process(
            baselines / row["model"] / "spec.yaml", hospital_datasets[0], tmp_path / str(index)
        )
        assert read_leaderboard(tmp_path / str(index))["val_mean"].item() == pytest.approx(
            row["val_mean"], abs=1e-12
        )


def test_top_pairs_are_most_frequent_with_both_classes_in_every_split(baselines, hospital_datasets):
    data = Dataset(hospital_datasets[0])
    labels = data.labels.merge(data.spectra)
    labels_by_split = labels.groupby([labels["species"] + " + " + labels["drug"], "split"])[
        "resistant"
    ]
    is_usable = (labels_by_split.nunique().unstack() == 2).all(axis=1)
    sizes = labels_by_split.size().unstack()["train"]
    selected_pairs = set(read_leaderboard(baselines)["pair"])
    assert is_usable[list(selected_pairs)].all()
    assert sorted(sizes[list(selected_pairs)]) == sorted(sizes[is_usable].nlargest(2))
    mlp = Model.load(next(baselines.glob("models/classifier=mlp-S/pair=*")))
    assert mlp.weights[0]["spectra.layers.2.weight"].shape == (1, 128)
    predictions = predict(
        baselines / "models/classifier=xgboost", hospital_datasets[0], split="test"
    ).dropna(subset="drug")
    assert set(predictions["species"] + " + " + predictions["drug"]) == selected_pairs


def test_compare_uses_labels_common_to_all_runs(
    general_export, species_export, baselines, tmp_path
):
    runs = [export.parent / "run" for export in (general_export, species_export, baselines)]
    scores = search.compare(runs, tmp_path).set_index(["metric", "model"]).loc["micro_auc"]
    assert len(scores) == 1 + 1 + 3 + 1
    common_labels, *other_predictions = (
        read_test_predictions(run).drop_duplicates(["row", "drug"]) for run in runs
    )
    for predictions in other_predictions:
        common_labels = common_labels.merge(predictions[["row", "drug"]])
    assert set(scores["labels"]) == {len(common_labels)}
    expected = roc_auc_score(
        common_labels["resistant"], expit(common_labels.filter(like="logit_")).mean(axis=1)
    )
    assert scores["value"].iloc[0] == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(scores["difference"][1:], scores["value"][1:] - expected, atol=1e-6)
    assert ((scores["low"] <= scores["value"]) & (scores["value"] <= scores["high"])).all()
    pairs = pd.read_csv(tmp_path / "pairs.csv")
    assert pairs["labels"].sum() == len(common_labels) and set(pairs["baseline"]) == {0.5}


def test_transfer_to_site_with_unseen_drug(general_export, hospital_datasets, tmp_path):
    export = run_and_export(
        "transfer",
        hospital_datasets[1],
        tmp_path,
        f"source={general_export}",
        *SHORT_TRANSFER_OVERRIDES,
    )
    best = pd.read_csv(export / "best.csv").set_index(["start", "train_spectra"])
    assert (best["spectra_train"] + best["spectra_val"]).tolist() == [60, 120] * 2
    assert set(best["size"]) == {"S"} and best["untuned_spectrum_auc"].nunique() == 1
    assert (
        best.loc["source", "test_spectrum_auc"] > best.loc["scratch", "test_spectrum_auc"]
    ).all()
    assert "spectra to train with" in (export / "skipped.csv").read_text()
    tuned_model_path = export / best.loc[("source", 120), "model"]
    assert "Ciprofloxacin" in Model.load(tuned_model_path).provenance.trained_drugs
    assert (
        search.evaluate(tuned_model_path, hospital_datasets[0], tmp_path / "out")["validation"][0]
        == "held-out"
    )
    report_html = (tmp_path / "run/report.html", search.report(tmp_path / "run"))[0].read_text()
    assert "untuned: no spectra" in report_html and "validation spectra</th>" in report_html


@pytest.mark.parametrize("embedder", ["onehot", "none", "lingo", "gru"])
def test_fine_tuning_starts_from_source_predictions(hospital_datasets, embedder):
    source_data, target_data = (SpectraData.load(Dataset(data)) for data in hospital_datasets)
    params = search.load_spec({}).entry.params(embedder=embedder, size="S", scaling="standard")
    source = (
        RecommenderTrainer(source_data, "micro_auc").create_replicates(params, [0]).build_model()
    )
    trainer = RecommenderTrainer(
        SpectraData(target_data.pool, target_data.provenance, source=source), "micro_auc"
    )
    replicates = trainer.create_replicates(params.model_copy(update={"start": "source"}), [0])
    x = target_data.pool.labels.intensities[:20]
    source_logits, initial_logits = (
        pd.DataFrame(m.logits(x)[0], columns=[*m.provenance.drugs])
        for m in (source, replicates.build_model())
    )
    pd.testing.assert_frame_equal(source_logits, initial_logits[source_logits.columns], atol=1e-5)
    if embedder in ("onehot", "none"):
        np.testing.assert_allclose(
            initial_logits["Ciprofloxacin"], source_logits.mean(axis=1), atol=1e-5
        )
    replicates.train_steps(2)
    assert not np.allclose(
        replicates.fits[0].network.score_all(replicates.fits[0].device_split.spectra[:20]),
        initial_logits,
    )


def test_transfer_rejects_or_warns_about_incompatible_source(
    general_export, hospital_datasets, spectra_data, tmp_path
):
    def run_transfer(data, *overrides, source=general_export):
        return run_in_process(
            "transfer",
            data,
            tmp_path / "run",
            f"source={source}",
            *SHORT_TRANSFER_OVERRIDES,
            *overrides,
            stop_after=0,
        )

    with pytest.raises(InputError, match=r"recipe 'table'.*'driams'"):
        run_transfer(spectra_data.path)
    with pytest.raises(InputError, match="source model was trained on"):
        run_transfer(hospital_datasets[0])
    with pytest.raises(InputError, match="must be the source model's, which is S"):
        run_transfer(hospital_datasets[1], "space.size=M")
    model = Model.load(general_export / "models/all")
    object.__setattr__(model.provenance, "intermediate", "susceptible")
    model.save(tmp_path / "other")
    run_transfer(hospital_datasets[1], source=tmp_path / "other")
    assert "does not mean the same" in str(json.loads((tmp_path / "run/manifest.json").read_text()))


def test_wide_preset_samples_every_parameter(small_dataset_path, tmp_path):
    trial_params = run_in_process(
        "wide",
        small_dataset_path,
        tmp_path,
        "trials=12",
        "seeds=1",
        "space.size=S",
        "space.max_epochs=1",
    )
    distinct_counts = pd.DataFrame(trial_params).nunique()
    assert distinct_counts[["lr", "dropout", "weight_decay"]].tolist() == [12] * 3
    assert (distinct_counts[["embedder", "scaling", "batching", "batch_size"]] > 1).all()


def test_folds_are_replicates_and_partitions_are_aggregated(small_dataset_path, tmp_path):
    overrides = "space.lr=1e-3", "space.max_epochs=2", "folds=3"
    fold_export = run_and_export(SMALL_SPEC, small_dataset_path, tmp_path / "folds", *overrides)
    assert len(Model.load(fold_export / "models/all").weights) == 6
    export = run_and_export(
        SMALL_SPEC, small_dataset_path, tmp_path / "parts", *overrides, "seeds=1", "partitions=2"
    )
    best, partition_scores = (
        pd.read_csv(export / f"{name}.csv") for name in ("best", "partitions")
    )
    assert best["test_micro_auc"].item() == pytest.approx(partition_scores["test_micro_auc"].mean())
    assert len(partition_scores) == 2 and not (export / "models").exists()
    search.report(tmp_path / "parts/run")
    assert "no single winner" in (tmp_path / "parts/run/report.html").read_text()


def test_plan_counts_only_groups_with_enough_data(hospital_datasets):
    plan = search.plan("baselines", hospital_datasets[0], SMALL_BASELINE_OVERRIDES)
    assert (plan.groups, plan.trials) == (6, 52) and 0 < plan.seconds_at_most < float("inf")
