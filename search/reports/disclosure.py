"""Redaction of small groups from a run's manifest, for reports, exports and model cards."""

import re

import pandas as pd
from packaging.version import Version

from amr_models.metrics.predictions import Cohort
from amr_models.metrics.small_groups import OTHER, OTHER_SUFFIX
from search.storage.manifest import RunManifest

TOTALS_ONLY_NOTE = (
    "An earlier release counted this cohort without a minimum group size, so only its totals are "
    "shown. Repeat the run command to count its groups again; no finished trial is repeated."
)


def has_merged_groups(manifest: RunManifest) -> bool:
    """Before release 0.4, `cohort` and `methods` named groups of any size."""
    return Version(manifest.versions.get("amr-search", "0")).release >= (0, 4)


def redact_cohort(manifest: RunManifest) -> Cohort:
    if has_merged_groups(manifest):
        return manifest.cohort
    return {
        split_name: {row: count for row, count in counts.items() if ": " not in row}
        for split_name, counts in manifest.cohort.items()
    }


def redact_methods(manifest: RunManifest) -> str:
    if has_merged_groups(manifest):
        return manifest.methods
    return re.sub(r"(?s) from .*(?=, with [\d,]+ susceptibility results)", "", manifest.methods)


def redact_notes(manifest: RunManifest) -> list[str]:
    """The notes that `run` prints, without their lists of sites and of skipped groups."""
    return [
        re.sub(r"(?s)^Spectra from .*: ", "Spectra: ", note)
        for note in manifest.notes
        if not note.startswith("Skipped")
    ]


def redact_skipped_groups(manifest: RunManifest) -> pd.DataFrame:
    """A skipped group is named only if the cohort table or the search space names its parts."""
    space = manifest.spec.search_space
    public_names = {
        row.partition(": ")[2].removesuffix(OTHER_SUFFIX)
        for counts in redact_cohort(manifest).values()
        for row in counts
        if row.startswith(("species: ", "site: "))
    }
    for axis in {"species", "pair", "site"}.intersection(space.names):
        public_names.update(space.get_values(axis))
    rows = [
        (group, reason)
        for group, reason in manifest.skipped.items()
        if all(
            part in public_names or part.startswith("train_spectra=") for part in group.split(", ")
        )
    ]
    if hidden_count := len(manifest.skipped) - len(rows):
        rows.append((OTHER, f"{hidden_count:,} more, which only the run's own skipped.csv names"))
    return pd.DataFrame(rows, columns=["group", "reason"])
