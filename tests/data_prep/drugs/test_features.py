import pytest

from data_prep import InputError
from data_prep.drugs.catalogue import load_catalogue
from data_prep.drugs.features import (
    UNKNOWN_TOKEN,
    compute_lingo_similarities,
    compute_morgan_fingerprints,
    encode_one_hot,
    render_structures,
    tokenize_structures,
)

DRUGS = {"benzene": "c1ccccc1", "renumbered": "c2ccccc2", "chloroethanol": "ClCCO"}
TRAINING_DRUGS = ["benzene", "renumbered"]


def test_features_are_fitted_on_training_drugs_only():
    assert encode_one_hot(DRUGS, TRAINING_DRUGS).tolist() == [[1, 0], [0, 1], [0, 0]]
    assert compute_lingo_similarities(DRUGS, TRAINING_DRUGS).tolist() == [[1, 1], [1, 1], [0, 0]]
    assert tokenize_structures(DRUGS, TRAINING_DRUGS).tolist() == [[3] * 6 + [2]] * 2 + [
        [UNKNOWN_TOKEN] * 5 + [0, 0]
    ]


def test_lingo_matches_manual_calculation():
    # CCCC has counts 2 and 1, a similarity of 2/3; CCCO occurs in only one of the two drugs.
    kernel = compute_lingo_similarities({"a": "CCCCC", "b": "CCCCO"}, ["a", "b"])
    assert kernel[0, 1] == pytest.approx((2 / 3 + 0) / 2)


def test_ring_numbers_are_not_oxygen():
    assert (
        compute_lingo_similarities(
            {"benzene": "c1ccccc1", "furan": "c1coccc1"}, ["benzene", "furan"]
        )[0, 1]
        < 0.2
    )


def test_fingerprints_and_drawings():
    fingerprints = compute_morgan_fingerprints(DRUGS, TRAINING_DRUGS)
    images = render_structures(DRUGS, TRAINING_DRUGS)
    assert fingerprints.shape == (3, 512) and fingerprints[0].sum() == 3
    assert images.shape == (3, 128, 128, 3)
    assert images[:, 0, 0].max() == 0 and images[0].max() > 200


def test_missing_structure_error_names_drug():
    with pytest.raises(InputError, match=r"Novomycin.*--drugs"):
        compute_morgan_fingerprints({"Novomycin": None}, [])


@pytest.mark.parametrize(("notation", "length"), [("smiles", 8), ("deepsmiles", 7), ("selfies", 8)])
def test_notations_give_distinct_token_sequences(notation, length):
    assert tokenize_structures({"benzene": "c1ccccc1"}, ["benzene"], notation).shape == (1, length)
    drugs = {name: drug.smiles for name, drug in load_catalogue().items()}
    tokens = tokenize_structures(drugs, list(drugs), notation)
    assert len({row.tobytes() for row in tokens}) == len(set(drugs.values()))
