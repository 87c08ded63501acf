"""Converting results to binary labels: mapping I to a class, and resolving repeated results."""

import numpy as np
import pandas as pd

from data_prep.errors import InputError
from data_prep.labels.breakpoints import BreakpointTable
from data_prep.labels.cells import I, R, S
from data_prep.labels.interpretation import apply_breakpoints
from data_prep.options import Intermediate

MAX_CONFLICT_FRACTION = 0.2
_COMPOSITE_ID_HINT = (
    "If an id has two isolates, add the column that distinguishes them: "
    "--column id=A --column id=B."
)
_CALL_BY_INTERMEDIATE_OPTION = {"resistant": R, "susceptible": S, "drop": I, None: I}


def convert_to_labels(
    results: pd.DataFrame,
    species: pd.Series,
    breakpoints: BreakpointTable | None,
    intermediate: Intermediate | None,
    notes: list[str],
) -> pd.DataFrame:
    """Return `spectrum_id`, `drug` and `resistant` for each id and drug whose results agree.

    `results` is the output of `read_results`, with an `id` column and `line` values that are unique
    across tables. `species` is indexed by id.
    """
    drug_codes, drugs = pd.factorize(results["drug"])
    id_codes, ids = pd.factorize(results["id"])
    outcome_table = _build_outcome_table(intermediate)
    calls = results["call"].to_numpy(copy=True)
    # One drug's results in one line of a table are one test: its calls and its measurements.
    test_indices = pd.factorize(results["line"].to_numpy() * len(drugs) + drug_codes)[0]
    ranks = results["rank"].where(calls > 0, -1)
    calls[ranks < ranks.groupby(test_indices).transform("max")] = 0
    if breakpoints is not None:
        results = results.assign(
            call=calls,
            test=test_indices,
            species=results["id"].map(species).astype(object).fillna(""),
        )
        calls = apply_breakpoints(
            results, breakpoints, outcome_table, intermediate is not None, notes
        )
    rows = np.flatnonzero(outcome_table[calls] > 0)

    pair_codes, pair_keys = pd.factorize(id_codes[rows] * len(drugs) + drug_codes[rows])
    pair_calls = np.zeros(len(pair_keys), np.int64)
    np.bitwise_or.at(pair_calls, pair_codes, outcome_table[calls[rows]])
    is_conflicting = ~np.isin(pair_calls, (S, I, R))
    if is_conflicting.sum() > max(3, MAX_CONFLICT_FRACTION * len(pair_keys)):
        first_pair_key = pair_keys[is_conflicting][0]
        raise InputError(
            f"The results disagree for {is_conflicting.sum():,} of {len(pair_keys):,} pairs of "
            f"id and drug, such as {ids[first_pair_key // len(drugs)]} and "
            f"{drugs[first_pair_key % len(drugs)]}. That is too many for retests. "
            f"{_COMPOSITE_ID_HINT} If a column names each row's drug: --column drug=NAME."
        )
    if is_conflicting.any():
        notes.append(
            f"Conflicting retests (no label assigned): {is_conflicting.sum():,}. "
            f"{_COMPOSITE_ID_HINT}"
        )
    is_label = np.isin(pair_calls, (S, R))
    return pd.DataFrame(
        {
            "spectrum_id": ids[pair_keys[is_label] // len(drugs)],
            "drug": drugs[pair_keys[is_label] % len(drugs)],
            "resistant": pair_calls[is_label] == R,
        }
    )


def _build_outcome_table(intermediate: Intermediate | None) -> np.ndarray:
    """Map each bitmask of possible calls to the single call that it resolves to, or to 0."""
    call_mapping = {S: S, I: _CALL_BY_INTERMEDIATE_OPTION[intermediate], R: R}
    mapped_call_sets = [
        {call_mapping[call] for call in call_mapping if bitmask & call} for bitmask in range(8)
    ]
    return np.array([calls.pop() if len(calls) == 1 else 0 for calls in mapped_call_sets])
