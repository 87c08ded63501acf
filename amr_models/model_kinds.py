"""The kinds of stored model, and the functions that apply each kind."""

from typing import NamedTuple


class Application(NamedTuple):
    """The inference functions for one input type, each as `module:function`."""

    data: str
    """The input type, as shown in error messages."""
    predict: str
    """Takes a model directory, input paths and options. Returns a table and notes."""
    evaluate: str
    """Returns an `Evaluation`."""
    explain: str
    """Returns an `Explanation`."""


class ModelKind(NamedTuple):
    model_class: str
    """As `module:class`, so that a model without a network loads without torch."""
    application: Application


_SPECTRA = Application(
    "spectra",
    "amr_models.inference.rank_drugs:rank_drugs",
    "amr_models.inference.evaluate_spectra:evaluate_spectra_model",
    "amr_models.explain.spectra:explain_spectra_model",
)
_ICU = Application(
    "ICU stays",
    "amr_models.inference.icu_risk:predict_icu_risks",
    "amr_models.inference.evaluate_icu:evaluate_icu_model",
    "amr_models.explain.icu:explain_icu_model",
)

MODEL_KINDS = {
    "recommender": ModelKind("amr_models.recommender.model:Model", _SPECTRA),
    "specialist": ModelKind("amr_models.specialists.model:Specialist", _SPECTRA),
    "pairs": ModelKind("amr_models.families.pair_models:PairModels", _SPECTRA),
    "ensemble": ModelKind("amr_models.families.weighted_ensemble:WeightedEnsemble", _SPECTRA),
    "router": ModelKind("amr_models.inference.router:Router", _SPECTRA),
    "icu": ModelKind("amr_models.icu.model:IcuModel", _ICU),
    "icu classifiers": ModelKind("amr_models.icu_families.classifiers:IcuClassifiers", _ICU),
    "icu ensemble": ModelKind(
        "amr_models.icu_families.weighted_ensemble:IcuWeightedEnsemble", _ICU
    ),
}
SPECTRA_KINDS = [name for name, kind in MODEL_KINDS.items() if kind.application is _SPECTRA]
