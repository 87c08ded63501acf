"""Simulated cohorts for the benchmarks, generated once and cached in benchmarks/cache."""

import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from amr_models.recommender.data import SpectraData
from data_prep import (
    Dataset,
    IcuDataset,
    prepare_driams,
    prepare_icu,
    prepare_table,
    simulate_icu,
    simulate_maldi,
)
from data_prep.drugs.catalogue import load_catalogue
from data_prep.io.parallel import parallel_map
from data_prep.simulate.instrument import Difficulty, simulate_spectrum
from data_prep.simulate.population import sample_isolates, sample_results
from data_prep.spectra.cohort import Cohort
from data_prep.spectra.preprocess import preprocess_spectrum
from data_prep.spectra.writer import write_dataset

BENCHMARKS_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = BENCHMARKS_DIRECTORY / "cache"
DRIAMS_A_COUNTS = {"train": (28_331, 409_395), "val": (4_994, 76_431), "test": (4_999, 76_133)}


def _ensure_cached(name: str, create_dataset: Callable[[Path], object]) -> Path:
    if not (CACHE_DIRECTORY / name / "manifest.json").exists():
        create_dataset(CACHE_DIRECTORY / name)
    return CACHE_DIRECTORY / name


def get_site_cohort(spectrum_count: int, seed: int, site: str = "A", **difficulty: Any) -> Dataset:
    """Return the dataset that `simulate maldi --site SITE` and `prepare driams` produce."""

    def create_dataset(output_directory: Path) -> None:
        with TemporaryDirectory() as root:
            prepare_driams(
                simulate_maldi(root, n=spectrum_count, seed=seed, sites=[site], **difficulty),
                output_directory,
            )

    name = "-".join(map(str, ("site", site.lower(), spectrum_count, seed, *difficulty.values())))
    return Dataset(_ensure_cached(name, create_dataset))


def get_spectra_cohort(
    train_val_count: int,
    seed: int,
    *,
    tested: int,
    species: int = 10,
    drug: str | None = None,
    test_site: str = "A",
    shuffled: bool = False,
    **difficulty: Any,
) -> Dataset:
    """Return `train_val_count` site-A spectra and `tested` test spectra, without text files."""

    def create_dataset(output_directory: Path) -> None:
        settings = Difficulty(**difficulty)
        isolates = sample_isolates(
            train_val_count + tested * (test_site == "A"),
            ["DRIAMS-A"],
            seed,
            settings.lineages,
            species,
        )
        unit = pd.factorize(isolates["patient"])[0]
        rank = (unit + 0.5) / (unit.max() + 1) * len(isolates) / train_val_count
        isolates["split"] = np.select([rank < 0.85, rank < 1], ["train", "val"], "test")
        if test_site != "A":
            test_isolates = sample_isolates(
                tested, [f"DRIAMS-{test_site}"], seed + 1, settings.lineages, species
            )
            isolates = pd.concat([isolates, test_isolates.assign(split="test")], ignore_index=True)
        results = sample_results(isolates, seed, settings.lineages, species)
        results = results[[drug]] if drug else results
        if shuffled:
            rng = np.random.default_rng(seed)
            results = results.groupby(isolates["species"]).transform(
                lambda column: rng.permutation(column)
            )
        calls = results.set_axis(isolates["code"]).rename_axis(index="spectrum_id", columns="drug")
        calls = calls.stack().loc[lambda call: call != "-"]
        labels = (calls != "S").reset_index(name="resistant")
        metadata = isolates.assign(unit=pd.factorize(isolates["patient"])[0]).set_index("code")
        metadata = metadata[metadata.index.isin(labels["spectrum_id"].unique())]
        smiles = {name: entry.smiles for name, entry in load_catalogue().items()}
        isolate_rows = metadata[["site", "species", "lineage"]].itertuples(index=False, name=None)
        jobs = [(seed, index, *isolate, settings) for index, isolate in enumerate(isolate_rows)]
        cohort = Cohort(metadata, labels, smiles, simulated=True)
        write_dataset(
            cohort, parallel_map(_simulate_binned_spectrum, jobs), output_directory, "driams"
        )

    name_parts = (
        "spectra",
        train_val_count,
        seed,
        tested,
        species,
        drug,
        test_site,
        *difficulty.values(),
    )
    cache_name = "-".join(map(str, name_parts))
    if shuffled:
        cache_name += "-shuffled"
    return Dataset(_ensure_cached(cache_name, create_dataset))


def get_peak_table(
    train_val_count: int, peak_count: int, seed: int, binary: bool, test_count: int = 2000
) -> Dataset:
    """Return a table of one species and one drug, with binary or small log-normal peaks.

    Resistance depends on the lineage, and on the interactions within three pairs of peaks.
    """

    def create_dataset(output_directory: Path) -> None:
        rng = np.random.default_rng(seed)
        row_count = train_val_count + test_count
        lineage_count = round(train_val_count**0.5 * 0.6)
        lineage = rng.integers(lineage_count, size=row_count)
        peak_probability = rng.beta(0.4, 1.0, peak_count) + rng.normal(
            0, 0.15, (lineage_count, peak_count)
        )
        log_mean_height = rng.normal(-8, 2, peak_count) + rng.normal(
            0, 0.5, (lineage_count, peak_count)
        )
        heights = 1.0 if binary else rng.lognormal(log_mean_height[lineage], 1.2)
        features = (rng.random((row_count, peak_count)) < peak_probability[lineage]) * heights
        markers = features[:, np.argsort(abs(peak_probability.mean(0) - 0.55))[:6]]
        is_high = markers > np.quantile(markers, 0.3, axis=0)
        liability = rng.normal(size=lineage_count)[lineage] + (
            is_high[:, :3] & ~is_high[:, 3:]
        ).sum(1)
        liability += rng.normal(0, 0.6, row_count)
        resistant = liability > np.quantile(liability, 0.65)
        split_names = np.repeat(
            ["train", "val", "test"],
            [train_val_count - train_val_count // 6, train_val_count // 6, test_count],
        )
        labels = {"Oxacillin": np.where(resistant, "R", "S"), "split": split_names, "simulated": 1}
        prepare_table(
            pd.DataFrame(features).add_prefix("peak"), pd.DataFrame(labels), output_directory
        )

    return Dataset(
        _ensure_cached(
            f"peaks-{train_val_count}-{peak_count}-{seed}-{binary}-{test_count}", create_dataset
        )
    )


def get_micromass_dataset(directory: Path) -> Dataset:
    """Return UCI's MicroMass, with a binary label per species and splits grouped by strain."""

    def create_dataset(output_directory: Path) -> None:
        metadata = pd.read_csv(directory / "species.csv")
        results = pd.get_dummies(metadata["species"]).replace({True: "R", False: "S"})
        labels = metadata[["id"]].assign(patient=metadata["strain"]).join(results)
        prepare_table(directory / "features.parquet", labels, output_directory)

    return Dataset(_ensure_cached("micromass", create_dataset))


def get_small_lab_cohort(seed: int, bin_count: int) -> Dataset:
    """Return about 1,000 training, 400 validation and 4,000 test spectra in `bin_count` bins."""

    def create_dataset(output_directory: Path) -> None:
        isolates = sample_isolates(5400, ["DRIAMS-A"], seed)
        isolate_rows = isolates[["site", "species", "lineage"]].itertuples()
        rows = [
            preprocess_spectrum(*simulate_spectrum(seed, *isolate), "driams")
            .reshape(bin_count, -1)
            .sum(1)
            for isolate in isolate_rows
        ]
        split_names = np.repeat(["train", "val", "test"], [5, 2, 20])
        labels = isolates[["code", "species", "patient"]].join(sample_results(isolates, seed))
        labels = labels.assign(
            split=split_names[pd.factorize(labels["patient"])[0] % 27], simulated=1
        )
        features = pd.DataFrame(np.array(rows), pd.Index(isolates["code"], name="id"))
        with TemporaryDirectory() as directory:
            features.add_prefix("bin").to_parquet(
                features_path := Path(directory, "features.parquet")
            )
            labels.to_csv(labels_path := Path(directory, "labels.csv"), index=False)
            prepare_table(features_path, labels_path, output_directory, intermediate="resistant")

    return Dataset(_ensure_cached(f"small-lab-{seed}-{bin_count}", create_dataset))


def get_icu_cohort(seed: int) -> IcuDataset:
    """Return a simulated ICU cohort of the paper's size."""

    def create_dataset(output_directory: Path) -> None:
        with TemporaryDirectory() as root:
            prepare_icu(simulate_icu(root, seed=seed), output_directory)

    return IcuDataset(_ensure_cached(f"icu-{seed}", create_dataset))


def get_driams_sized_cohort(scale: float = 1, drug_count: int = 74) -> Dataset:
    """Return a cohort with DRIAMS-A's sizes and drug frequencies, and random labels."""

    def create_dataset(output_directory: Path) -> None:
        rng = np.random.default_rng(0)
        counts = tomllib.loads((BENCHMARKS_DIRECTORY / "drug_counts.toml").read_text())
        names = sorted(load_catalogue(), key=lambda name: -counts.get(name, 0))[:drug_count]
        drug_fractions = np.array([counts.get(name, 10) for name in names]) / sum(counts.values())
        split_names = np.repeat(
            list(DRIAMS_A_COUNTS), [round(scale * count) for count, _ in DRIAMS_A_COUNTS.values()]
        )
        labels_per_spectrum = np.array(
            [
                DRIAMS_A_COUNTS[split_name][1] / DRIAMS_A_COUNTS[split_name][0]
                for split_name in split_names
            ]
        )
        rows, columns = np.nonzero(
            rng.random((len(split_names), drug_count))
            < labels_per_spectrum[:, None] * drug_fractions
        )
        isolates = sample_isolates(len(split_names), ["DRIAMS-A"], 0).set_index("code")
        labels = pd.DataFrame(
            {
                "spectrum_id": isolates.index[rows],
                "drug": np.array(names)[columns],
                "resistant": rng.random(len(rows)) < 0.25,
            }
        )
        metadata = isolates.assign(split=split_names, unit=range(len(split_names)))
        smiles = {name: load_catalogue()[name].smiles for name in names}
        isolate_rows = metadata[["site", "species", "lineage"]].itertuples(index=False, name=None)
        jobs = [(0, index, *isolate) for index, isolate in enumerate(isolate_rows)]
        cohort = Cohort(metadata, labels, smiles, simulated=True)
        write_dataset(
            cohort, parallel_map(_simulate_binned_spectrum, jobs), output_directory, "driams"
        )

    return Dataset(_ensure_cached(f"shaped-{scale:g}-{drug_count}", create_dataset))


def _simulate_binned_spectrum(job: tuple) -> np.ndarray:
    return preprocess_spectrum(*simulate_spectrum(*job), "driams").astype(np.float32)


def merge_bins(training_data: SpectraData, bin_count: int) -> SpectraData:
    """Sum adjacent bins. This preserves a spectrum's total, and so the scale of Adam's steps."""
    labels = training_data.pool.labels
    summed = labels.intensities.reshape(len(labels.species), bin_count, -1).sum(2)
    pool = replace(training_data.pool, labels=replace(labels, intensities=summed))
    return replace(
        training_data, pool=pool, provenance=replace(training_data.provenance, features=bin_count)
    )
