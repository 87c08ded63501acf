"""The task registry. A task's module is imported only when a search starts: it needs torch."""

from pkgutil import resolve_name
from typing import NamedTuple

from amr_models.icu.params import IcuParams
from amr_models.metrics.registry import ICU_METRICS, SPECTRA_METRICS, Metric
from amr_models.params import Parameters
from amr_models.recommender.params import RecommenderParams


class DataKind(NamedTuple):
    """Properties shared by all tasks on one kind of dataset."""

    name: str
    """The dataset kind, as recorded in its manifest."""
    metrics: dict[str, Metric]
    predictions: str | None = None
    """The `Predictions` class, as `module:class`."""
    report: str | None = None
    """A module with the functions `build_search_sections` and `build_details`."""


class TaskEntry(NamedTuple):
    params_class: type[Parameters] | str
    """As `module:class` where it imports the model families, which import NumPy."""
    data: DataKind
    implementation: str
    """The `Task` class, as `module:class`."""
    libraries: tuple[str, ...] = ()
    """The distributions that the task's workers import."""
    calibrates_pairs: bool = False
    """Whether calibration may be per pair. The papers' models have no species input."""

    @property
    def params(self) -> type[Parameters]:
        params_class = self.params_class
        return resolve_name(params_class) if isinstance(params_class, str) else params_class


SPECTRA = DataKind(
    "dataset",
    SPECTRA_METRICS,
    "amr_models.spectra.predictions:SpectraPredictions",
    "search.reports.spectra",
)
ICU = DataKind(
    "ICU dataset", ICU_METRICS, "amr_models.icu.predictions:IcuPredictions", "search.reports.icu"
)
_LIBRARIES = (
    *("filelock", "joblib", "numpy", "optuna", "packaging", "pandas", "psutil", "pyarrow"),
    *("pydantic", "ruamel.yaml", "safetensors", "scikit-learn", "scipy", "threadpoolctl", "torch"),
)
_CLASSIFIER_LIBRARIES = (*_LIBRARIES, "lightgbm", "skops")

TASKS = {
    "recommender": TaskEntry(
        RecommenderParams,
        SPECTRA,
        "search.tasks.recommender:RecommenderTask",
        (*_LIBRARIES, "deepsmiles", "pillow", "rdkit", "selfies"),
    ),
    "baselines": TaskEntry(
        "amr_models.specialists.params:SpecialistParams",
        SPECTRA,
        "search.tasks.baselines:BaselinesTask",
        _CLASSIFIER_LIBRARIES,
    ),
    "families": TaskEntry(
        "amr_models.families.params:FamilyParams",
        SPECTRA,
        "search.tasks.families:FamiliesTask",
        _CLASSIFIER_LIBRARIES,
        calibrates_pairs=True,
    ),
    "icu": TaskEntry(IcuParams, ICU, "search.tasks.icu:IcuTask", _LIBRARIES),
    "icu-families": TaskEntry(
        "amr_models.icu_families.params:IcuFamilyParams",
        ICU,
        "search.tasks.icu_families:IcuFamiliesTask",
        _CLASSIFIER_LIBRARIES,
    ),
}


def get_data_kind(predictions: object) -> DataKind:
    name = f"{type(predictions).__module__}:{type(predictions).__name__}"
    return next(entry.data for entry in TASKS.values() if entry.data.predictions == name)
