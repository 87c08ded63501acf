"""`simulate maldi`: a simulated cohort in the DRIAMS directory layout."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from data_prep.errors import InputError, require_choice
from data_prep.io.parallel import parallel_map, track_progress
from data_prep.io.staging import stage_directory
from data_prep.options import SITES, DriamsStage
from data_prep.simulate.instrument import DEFAULT_DIFFICULTY, Difficulty, simulate_spectrum
from data_prep.simulate.population import MAX_SPECIES, PANELS, sample_isolates, sample_results
from data_prep.sources.driams import DIRECTORY_BY_STAGE, normalize_site_names
from data_prep.spectra.preprocess import BIN_COUNT, preprocess_spectrum

MAX_SPECTRA = 1_000_000


def simulate_maldi(
    out: str | Path,
    *,
    n: int = 3000,
    seed: int = 0,
    sites: Sequence[str] = (),
    stage: DriamsStage = "binned",
    lineages: int = DEFAULT_DIFFICULTY.lineages,
    marker_height: float = DEFAULT_DIFFICULTY.marker_height,
    jitter_ppm: float = DEFAULT_DIFFICULTY.jitter_ppm,
    species: int = len(PANELS),
) -> Path:
    """Write simulated spectra and their results to a directory that `prepare_driams` reads.

    Args:
        out: the output directory.
        n: the number of spectra.
        seed: the random seed.
        sites: the sites, of A to D, that share the spectra in DRIAMS's proportions; by default all.
        stage: `binned` (0.1 MB per spectrum) or `raw` (0.4 MB).
        lineages: the number of lineages per species. Resistance depends on the lineage, so more
            lineages make the task harder.
        marker_height: the height of lineage-specific peaks, as a multiple of an ordinary peak's.
        jitter_ppm: the standard deviation of a spectrum's m/z error.
        species: the number of species, most frequent first. Those after the tenth are synthetic.
    """
    require_choice("stage", stage, DIRECTORY_BY_STAGE)
    if not 1 <= n <= MAX_SPECTRA or seed < 0:
        raise InputError(
            f"n must be from 1 to {MAX_SPECTRA:,}, and the seed at least 0; got n={n}, seed={seed}."
        )
    if not (1 <= lineages <= 1000 and 0 <= marker_height <= 100 and 0 <= jitter_ppm <= 10_000):
        raise InputError(
            "lineages must be from 1 to 1,000, marker_height from 0 to 100, and jitter_ppm from 0 "
            f"to 10,000; got {lineages}, {marker_height} and {jitter_ppm}."
        )
    if not 1 <= species <= MAX_SPECIES:
        raise InputError(f"species must be from 1 to {MAX_SPECIES}; got {species}.")
    difficulty = Difficulty(lineages, marker_height, jitter_ppm)
    isolates = sample_isolates(n, normalize_site_names(sites or SITES), seed, lineages, species)
    results = sample_results(isolates, seed, lineages, species)
    with stage_directory(out, "simulation") as root:
        (root / "SIMULATED.txt").write_text(
            f"Simulated by amr-search (n={n}, seed={seed}). No real patient or isolate is here.\n"
        )
        for (site, year), rows in isolates.groupby(["site", "year"]):
            (root / site / DIRECTORY_BY_STAGE[stage] / str(year)).mkdir(parents=True)
            _write_ids(root / site / "id" / str(year), rows, results.loc[rows.index])
        jobs = list(isolates[["site", "year", "code", "species", "lineage"]].itertuples(name=None))
        completions = parallel_map(
            partial(_write_spectrum, root.absolute(), stage, seed, difficulty), jobs
        )
        deque(track_progress(completions, n, "Simulating"), maxlen=0)
    return Path(out)


def _write_ids(directory: Path, isolates: pd.DataFrame, results: pd.DataFrame) -> None:
    directory.mkdir(parents=True)
    # Unlike a marker file, the `simulated` column is preserved when the labels are copied.
    clean_table = isolates[["code", "species"]].assign(simulated="yes").join(results)
    clean_table.to_csv(directory / f"{directory.name}_clean.csv", index=False)
    if isolates["site"].iloc[0] == "DRIAMS-A":
        strat_table = clean_table.assign(
            patient_no=isolates["patient"], acquisition_date=isolates["date"]
        )
        strat_table.to_csv(directory / f"{directory.name}_strat.csv", index=False)


def _write_spectrum(
    root: Path,
    stage: DriamsStage,
    seed: int,
    difficulty: Difficulty,
    job: tuple[int, str, int, str, str, int],
) -> None:
    spectrum_index, site, year, code, species, lineage = job
    mz, counts = simulate_spectrum(seed, spectrum_index, site, species, lineage, difficulty)
    if stage == "raw":
        header = f'#  simulated\n#  {code}\n"mass" "intensity"\n'
        columns = [mz.round(11), counts]
    else:
        bins = preprocess_spectrum(mz, counts, "driams").astype(np.float32)
        header = "bin_index binned_intensity\n"
        columns = [np.arange(BIN_COUNT), bins]
    with (root / site / DIRECTORY_BY_STAGE[stage] / str(year) / f"{code}.txt").open("wb") as file:
        file.write(header.encode())
        options = csv.WriteOptions(include_header=False, delimiter=" ")
        csv.write_csv(pa.table(columns, names=["x", "y"]), file, options)
