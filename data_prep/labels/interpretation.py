"""Combining breakpoints with the calls that the laboratory reported."""

import numpy as np
import pandas as pd

from data_prep.errors import InputError, format_truncated_list
from data_prep.labels.breakpoints import BreakpointTable
from data_prep.labels.cells import I, R, S

_CENSORING_REMEDY = (
    "Add the laboratory's calls, give --breakpoints a table that the tested range covers, or state "
    "the call with --result 'VALUE=S' or 'VALUE=R', which applies to every drug."
)


def apply_breakpoints(
    results: pd.DataFrame,
    breakpoints: BreakpointTable,
    outcome_table: np.ndarray,
    has_intermediate: bool,
    notes: list[str],
) -> np.ndarray:
    """Return each result's call, or 0 where another result of the same test takes precedence.

    A measurement takes precedence unless it gives no call or the laboratory reported R: that R may
    come from an expert rule, which no breakpoint reproduces.

    Args:
        results: the results with `species`, the `test` index, and only each test's final `call`.
        breakpoints: the table that interprets the measurements.
        outcome_table: the call that each bitmask of possible calls resolves to, or 0.
        has_intermediate: whether the `intermediate` option was given.
        notes: the list to which notes for the user are appended.
    """
    if (results["method"] == "").all():
        raise InputError("There are no MICs or zone sizes to interpret. Omit --breakpoints.")
    test_indices = results["test"].to_numpy()
    reported_calls = results["call"].to_numpy()
    test_reported_calls = _combine_by_test(reported_calls, test_indices)
    possible_calls = _interpret_measurements(results, breakpoints)
    if not has_intermediate and (intermediate_count := np.sum(possible_calls == I)):
        raise InputError(
            f"By {breakpoints.version}, {intermediate_count:,} measurements are I. "
            "Specify their label with --intermediate resistant, susceptible or drop. "
            "Since 2019 EUCAST defines I as 'susceptible, increased exposure'."
        )
    is_conclusive = outcome_table[possible_calls] > 0
    is_reported_resistant = test_reported_calls & R > 0
    is_decisive = is_conclusive & ~is_reported_resistant
    calls = _select_calls(possible_calls, reported_calls, is_decisive, test_indices)

    is_measured = (results["method"] != "").to_numpy()
    is_unlabelled = is_measured & (_combine_by_test(calls, test_indices) == 0)
    is_straddling = is_unlabelled & (possible_calls > 0)
    is_biased = _find_biased_pairs(
        results, outcome_table[calls], is_straddling, outcome_table, notes
    )
    is_decisive &= ~is_biased
    calls = _select_calls(possible_calls, reported_calls, is_decisive, test_indices)

    has_reported_call = test_reported_calls > 0
    is_conflicting = has_reported_call & (
        outcome_table[possible_calls] != outcome_table[test_reported_calls]
    )
    masks = {
        "Censored values that straddle a breakpoint (no label assigned)": is_straddling,
        "The laboratory's calls kept where the measurement gives none": (
            is_measured & has_reported_call & ~is_conclusive
        ),
        "The laboratory's R kept against the breakpoints": (
            is_conclusive & is_reported_resistant & is_conflicting
        ),
        "The laboratory's calls that the breakpoints overruled": is_decisive & is_conflicting,
    }
    interpreted_count = np.sum(is_conclusive & ~is_biased)
    notes.append(f"Measurements interpreted by {breakpoints.version}: {interpreted_count:,}.")
    notes.extend(f"{text}: {mask.sum():,}." for text, mask in masks.items() if mask.any())
    _report_missing_breakpoints(results[is_unlabelled & (possible_calls == 0)], notes)
    return calls


def _combine_by_test(calls: np.ndarray, test_indices: np.ndarray) -> np.ndarray:
    """Return, for each result, the bitwise OR of the calls of its test."""
    combined = np.zeros(test_indices.max() + 1, np.int64)
    np.bitwise_or.at(combined, test_indices, calls)
    return combined[test_indices]


def _select_calls(
    possible_calls: np.ndarray,
    reported_calls: np.ndarray,
    is_decisive: np.ndarray,
    test_indices: np.ndarray,
) -> np.ndarray:
    measured_calls = possible_calls * is_decisive
    return np.where(
        _combine_by_test(measured_calls, test_indices) > 0, measured_calls, reported_calls
    )


def _interpret_measurements(results: pd.DataFrame, breakpoints: BreakpointTable) -> np.ndarray:
    """Return each measurement's possible calls, or 0 without a measurement or a breakpoint."""
    calls = np.zeros(len(results), np.int64)
    sign_codes, signs = pd.factorize(results["sign"])
    value_codes, values = pd.factorize(results["value"])
    codes = value_codes * len(signs) + sign_codes
    for key, rows in results.groupby(["species", "drug", "method"]).indices.items():
        if (limits := breakpoints.find_breakpoint(*key)) is None:
            continue
        distinct_codes, inverse = np.unique(codes[rows], return_inverse=True)
        distinct_calls = [
            limits.compute_possible_calls(signs[code % len(signs)], values[code // len(signs)])
            for code in distinct_codes
        ]
        calls[rows] = np.array(distinct_calls)[inverse]
    return calls


def _find_biased_pairs(
    results: pd.DataFrame,
    labels: np.ndarray,
    is_straddling: np.ndarray,
    outcome_table: np.ndarray,
    notes: list[str],
) -> np.ndarray:
    """Return a row mask of the species-drug pairs where censoring removes most of one class.

    A left-censored MIC is usually S and a right-censored one R, so dropping them is not random.
    """
    is_biased = np.zeros(len(results), bool)
    signs = results["sign"].to_numpy()
    is_low = np.isin(signs, ("<", "<=")) != (results["method"] == "zone").to_numpy()
    likely_labels = np.where(is_low, S, R) * is_straddling
    reported_labels = outcome_table[results["call"].to_numpy()]
    descriptions = []
    for (species, drug), rows in results.groupby(["species", "drug"]).indices.items():
        for label in (S, R):
            dropped_rows = rows[likely_labels[rows] == label]
            if len(dropped_rows) <= np.sum(labels[rows] == label) or not labels[rows].any():
                continue
            example = results.iloc[dropped_rows[0]]
            description = (
                f"{_format_pair(species, drug)} ({len(dropped_rows):,} such as "
                f"{example['sign']}{example['value']:g})"
            )
            if set(reported_labels[rows]) - {0, I} == {S + R - label}:
                raise InputError(
                    f"Censored values that straddle a breakpoint leave only one class of "
                    f"{description}. {_CENSORING_REMEDY}"
                )
            is_biased[rows] = True
            descriptions.append(description)
    if descriptions:
        notes.append(
            "No labels from measurements where censored values that straddle a breakpoint would "
            f"remove most of one class: {format_truncated_list(descriptions)}. {_CENSORING_REMEDY}"
        )
    return is_biased


def _report_missing_breakpoints(results: pd.DataFrame, notes: list[str]) -> None:
    if results.empty:
        return
    counts = results.value_counts(["species", "drug", "method"])
    descriptions = (
        f"{_format_pair(species, f'{drug} zone sizes' if method == 'zone' else drug)} ({count:,})"
        for (species, drug, method), count in counts.items()
    )
    notes.append(
        f"Measurements with no breakpoint (no label assigned): {len(results):,}. "
        f"They are {format_truncated_list(descriptions)}."
    )


def _format_pair(species: str, drug: str) -> str:
    return f"{drug} for {species or 'an unknown species'}"
