"""Metadata and labels of spectra, before their files are read."""

from dataclasses import dataclass, field

import pandas as pd

from data_prep.errors import InputError


@dataclass
class Cohort:
    spectra: pd.DataFrame
    """Indexed by spectrum id: species, site, patient, unit, split and source-specific columns."""
    labels: pd.DataFrame
    """spectrum_id, drug, resistant."""
    smiles: dict[str, str | None]
    intermediate: str | None = None
    simulated: bool = False
    split_method: str = ""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    """The role assigned to each column of the label tables."""
    breakpoints: str | None = None
    split_history: pd.DataFrame | None = None
    """With `--splits-from`: the ids, digest and split of each spectrum of the earlier datasets."""

    def get_copy_keys(self) -> pd.Series:
        """A key that copies of one measurement share. It is NaN until the features are read."""
        return self.spectra.reindex(columns=["copy_key"])["copy_key"].astype(object)

    def filter_spectra(self, row_mask: pd.Series, skip_reason: str) -> None:
        """Drop the spectra outside `row_mask`, and record them as skipped with `skip_reason`."""
        self.skipped += [(name, skip_reason) for name in self.spectra.index[~row_mask]]
        self.spectra = self.spectra[row_mask].copy()
        if self.spectra.empty:
            raise InputError(f"No spectrum is left: {skip_reason}.")

    def drop_unlabelled(self) -> None:
        self.filter_spectra(
            self.spectra.index.isin(self.labels["spectrum_id"].unique()), "no result"
        )
