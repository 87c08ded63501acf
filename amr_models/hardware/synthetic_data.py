"""Synthetic data of a given shape, for running a network without a dataset."""

from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pandas as pd

from amr_models.hardware.devices import Network
from amr_models.icu.data import IcuData, IcuProvenance
from amr_models.plugins import Code
from amr_models.recommender.data import SpectraData
from amr_models.spectra.ensemble import SpectraProvenance
from amr_models.spectra.splits import SplitSource
from data_prep.drugs.catalogue import load_catalogue
from data_prep.drugs.features import Structures
from data_prep.icu.dataset import Windows
from data_prep.spectra.dataset import LabelledSpectra

VAL_SPECTRUM_COUNT = 8
ICU_SLOT_COUNT = 14
ICU_CHANNEL_COUNT = 16
ICU_FOLD_COUNT = 2


def get_catalogue_drugs(count: int = 74) -> dict[str, str | None]:
    structures = ((name, drug.smiles) for name, drug in load_catalogue().items() if drug.smiles)
    return dict(islice(structures, count))


@dataclass(frozen=True)
class DataShape:
    """What a network's size depends on, besides its parameters. The defaults are DRIAMS-A's."""

    feature_count: int = 6000
    drugs: Structures = field(default_factory=get_catalogue_drugs)
    spectrum_count: int = 28_331
    label_count: int = 409_395
    """`spectrum_count` and `label_count` refer to the training split."""
    code: Code = field(default_factory=dict)
    """Source code of plugin modules."""
    slot_count: int = ICU_SLOT_COUNT
    channel_count: int = ICU_CHANNEL_COUNT
    """`slot_count` and `channel_count` describe ICU windows."""


def adapt_to_synthetic_data(params: Network, **changes: object) -> Network:
    """Apply `changes` to `params`, and drop its data axes and source model."""
    values = params.model_dump(exclude={*params.DATA_AXES, "start"})
    return type(params)(
        **values
        | {name: value for name, value in changes.items() if name in type(params).model_fields}
    )


def generate_random_spectra(shape: DataShape, count: int) -> SpectraData:
    """Generate `count` training spectra and a few for validation, labelled for every drug."""
    rng = np.random.default_rng(0)
    names = list(shape.drugs)
    rows = np.arange(count + VAL_SPECTRUM_COUNT)
    # Positive with a few tall peaks, as spectra are.
    intensities = rng.standard_exponential((len(rows), shape.feature_count), np.float32) ** 3 / 100
    spectrum = np.repeat(rows, len(names))
    drug = np.tile(np.arange(len(names)), len(rows))
    resistant = rng.random(len(drug)) < 0.5
    labels = LabelledSpectra(intensities, np.zeros_like(rows), rows, spectrum, drug, resistant)
    split = np.where(rows < count, "train", "val")
    metadata = pd.DataFrame({"species": "random", "site": "random", "unit": rows, "split": split})
    provenance = SpectraProvenance(
        recipe="table",
        features=shape.feature_count,
        feature_names=None,
        intermediate=None,
        simulated=True,
        drugs=dict(shape.drugs),
        trained_drugs=[],
        reference_drugs=[],
    )
    return SpectraData(SplitSource(labels, metadata, names, None, ""), provenance, shape.code)


def generate_random_windows(count: int, shape: DataShape) -> IcuData:
    """Generate `count` training windows for each fold."""
    rng = np.random.default_rng(0)
    rows = np.arange(ICU_FOLD_COUNT * count)
    windows = Windows(
        exposure=rng.random((len(rows), shape.slot_count, shape.channel_count)) < 0.3,
        present=np.arange(shape.slot_count) >= rng.integers(shape.slot_count, size=(len(rows), 1)),
        mdr=rows % 2 == 0,
        unit=rows,
        test=np.zeros(len(rows), bool),
    )
    provenance = IcuProvenance(
        anchor="random",
        slots=shape.slot_count,
        slot_hours=24,
        channels=[f"channel {index}" for index in range(shape.channel_count)],
        families={},
        rules={},
        simulated=True,
        content_hash="",
    )
    return IcuData(windows, ICU_FOLD_COUNT, provenance, shape.code)
