import time

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from data_prep.splits import group_by_shared_ids, split_units

ID_STRATEGY = st.none() | st.integers(0, 25).map(str)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(ID_STRATEGY, ID_STRATEGY), min_size=1, max_size=60), st.integers(0, 9))
def test_each_patient_and_isolate_is_in_one_split(rows, seed):
    spectra = pd.DataFrame(rows, columns=["patient", "isolate"], dtype=object)
    units = pd.Series(group_by_shared_ids(spectra["patient"], spectra["isolate"]))
    split = split_units(units, round(0.7 * len(rows)), seed)
    assert split.isin(["train", "val", "test"]).all()
    for role in spectra:
        assert (split.groupby(spectra[role]).nunique() == 1).all()


def test_split_has_requested_sizes_and_depends_on_seed():
    units = pd.Series(range(2000))
    split = split_units(units, 1000, 0)
    assert split.value_counts().to_dict() == {"train": 1000, "val": 500, "test": 500}
    assert split.equals(split_units(units, 1000, 0))
    assert not split.equals(split_units(units, 1000, 1))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(ID_STRATEGY, ID_STRATEGY), min_size=1, max_size=30))
def test_groups_are_indexed_by_first_row(rows):
    expected_groups = list(range(len(rows)))
    for i, row in enumerate(rows):
        for j, other_row in enumerate(rows[:i]):
            if any(
                row_id is not None and row_id == other_id
                for row_id, other_id in zip(row, other_row, strict=True)
            ):
                low, high = sorted((expected_groups[i], expected_groups[j]))
                expected_groups = [low if group == high else group for group in expected_groups]
    table = pd.DataFrame(rows, dtype=object)
    assert group_by_shared_ids(table[0], table[1]).tolist() == [
        sorted(set(expected_groups)).index(group_index) for group_index in expected_groups
    ]


def test_long_id_chain_is_grouped_within_time_limit():
    rows = pd.Series(np.random.default_rng(0).permutation(200_000))
    start = time.process_time()
    assert not group_by_shared_ids(rows // 2, (rows + 1) // 2).any()
    assert time.process_time() - start < 5
