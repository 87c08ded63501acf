"""Definitions of the report's terms, for a reader who has not read the manual."""

from collections.abc import Iterable

from search.reports.html import Section, Table

_AUC_SCALE = "0.5 is chance and 1 is perfect."
METRIC_DEFINITIONS = {
    "spectrum_auc": "how well each isolate's drugs are put in order, as a mean ROC-AUC over "
    "isolates. Knowing the species alone gives a high score.",
    "prec_at_1": "the share of isolates that are susceptible to the drug ranked first.",
    "drug_auc": "the mean ROC-AUC over drugs, each pooling all species.",
    "micro_auc": "the ROC-AUC of all results, pooled.",
    "pair_auc": f"the mean ROC-AUC within species-drug pairs. {_AUC_SCALE}",
    "weighted_pair_auc": "the mean ROC-AUC within species-drug pairs, in which pairs with more "
    f"labels of their rarer class count more. {_AUC_SCALE}",
    "pair_ap": "the mean average precision within species-drug pairs.",
    "log_loss": "the mean negative log-likelihood of the results. Lower is better.",
    "roc_auc": f"the chance that a case scores above a control. {_AUC_SCALE}",
    "average_precision": "the mean share of cases among the windows that score at least as high as "
    "a case. Chance gives the share of cases.",
    "f1": "the harmonic mean of sensitivity and precision, at the threshold that training chose.",
    "accuracy": "the share of windows on the right side of that threshold.",
    "sensitivity": "the share of cases above that threshold.",
    "specificity": "the share of controls below that threshold.",
}
SEARCH_DEFINITIONS = {
    "trial": "one choice of hyperparameters, with all its replicates.",
    "replicate": "one fit of a trial, with its own seed or fold.",
    "check": "a pause in training to score the validation data.",
    "rung": "a check at which a trial is compared with others of its kind, and may be pruned.",
    "pruned": "stopped by ASHA (asynchronous successive halving), for being behind at a rung.",
    "group": "trials that compete for one winner.",
}


def describe_metric(metric: str) -> str:
    return f"{metric} is {METRIC_DEFINITIONS[metric]}" if metric in METRIC_DEFINITIONS else ""


def build_glossary(metrics: Iterable[str], include_search_terms: bool) -> Section:
    definitions = {
        name: METRIC_DEFINITIONS[name] for name in metrics if name in METRIC_DEFINITIONS
    } | (SEARCH_DEFINITIONS if include_search_terms else {})
    rows = [(term, text[0].upper() + text[1:]) for term, text in definitions.items()]
    return Section("Words", [Table(["word", "meaning"], rows, words=True)], is_folded=True)
