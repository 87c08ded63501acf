"""The metrics by name. Imports nothing heavy, so that spec validation is fast."""

from typing import Any, Literal, NamedTuple

Grouping = Literal["spectra", "drugs", "species-drug pairs", "labels"]


class Metric(NamedTuple):
    measure: Any
    """A `Measure` as `module:class`, or a function that makes one from the `Groups`."""
    over: Grouping = "labels"
    """The metric is the mean score of these groups. `labels` puts all labels in one group."""
    higher_is_better: bool = True
    always_reported: bool = True
    """If not, it is reported only by a search that optimizes it."""
    is_proportion: bool = True
    """Whether the value is in [0, 1]."""
    is_weighted: bool = False
    """Whether groups have inverse-variance weights, which grow with the minority-class count."""

    @property
    def sign(self) -> int:
        """Scores multiplied by this are better when they are higher."""
        return 1 if self.higher_is_better else -1


_ROC_AUC = "amr_models.metrics.ranking:RocAuc"
_AVERAGE_PRECISION = "amr_models.metrics.ranking:AveragePrecision"
_LOG_LOSS = Metric(
    "amr_models.metrics.log_loss:LogLoss",
    higher_is_better=False,
    always_reported=False,
    is_proportion=False,
)

SPECTRA_METRICS = {
    "spectrum_auc": Metric(_ROC_AUC, "spectra"),
    "prec_at_1": Metric("amr_models.metrics.ranking:LowestIsNegative", "spectra"),
    "drug_auc": Metric(_ROC_AUC, "drugs"),
    "micro_auc": Metric(_ROC_AUC),
    "pair_auc": Metric(_ROC_AUC, "species-drug pairs"),
    "weighted_pair_auc": Metric(
        _ROC_AUC, "species-drug pairs", always_reported=False, is_weighted=True
    ),
    "pair_ap": Metric(_AVERAGE_PRECISION, "species-drug pairs"),
    "log_loss": _LOG_LOSS,
}
ICU_METRICS = {
    "roc_auc": Metric(_ROC_AUC),
    "average_precision": Metric(_AVERAGE_PRECISION),
    "f1": Metric("amr_models.metrics.confusion:F1"),
    "accuracy": Metric("amr_models.metrics.confusion:Accuracy"),
    "sensitivity": Metric("amr_models.metrics.confusion:Sensitivity"),
    "specificity": Metric("amr_models.metrics.confusion:Specificity"),
    "log_loss": _LOG_LOSS,
}


def select_reported_metrics(metrics: dict[str, Metric]) -> dict[str, Metric]:
    return {name: metric for name, metric in metrics.items() if metric.always_reported}
