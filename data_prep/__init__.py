"""Conversion of instrument and laboratory files to Parquet datasets."""

from typing import TYPE_CHECKING

from data_prep.errors import InputError
from data_prep.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from data_prep.icu.dataset import IcuDataset
    from data_prep.icu.events import prepare_icu
    from data_prep.icu.mimic import prepare_mimic
    from data_prep.icu.rules import IcuRules
    from data_prep.options import LabelOptions
    from data_prep.simulate.icu import simulate_icu
    from data_prep.simulate.maldi import simulate_maldi
    from data_prep.sources.driams import prepare_driams
    from data_prep.sources.feature_table import prepare_table
    from data_prep.sources.spectrum_directory import prepare_spectra
    from data_prep.spectra.dataset import Dataset, Manifest

__all__ = [
    "Dataset",
    "IcuDataset",
    "IcuRules",
    "InputError",
    "LabelOptions",
    "Manifest",
    "prepare_driams",
    "prepare_icu",
    "prepare_mimic",
    "prepare_spectra",
    "prepare_table",
    "simulate_icu",
    "simulate_maldi",
]

__getattr__ = create_lazy_getattr(
    __name__,
    Dataset="spectra.dataset",
    IcuDataset="icu.dataset",
    IcuRules="icu.rules",
    LabelOptions="options",
    Manifest="spectra.dataset",
    prepare_driams="sources.driams",
    prepare_icu="icu.events",
    prepare_mimic="icu.mimic",
    prepare_spectra="sources.spectrum_directory",
    prepare_table="sources.feature_table",
    simulate_icu="simulate.icu",
    simulate_maldi="simulate.maldi",
)
