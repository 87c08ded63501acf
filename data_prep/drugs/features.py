"""The input features of each drug embedder (De Waele et al., eLife 13:RP93242, appendix B.1).

Each function returns one row per drug. Anything that is fitted is fitted on `reference_drugs`.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO

import numpy as np

from data_prep.errors import InputError, format_truncated_list

Structures = Mapping[str, str | None]
"""SMILES by drug name."""

PADDING_TOKEN = 0
UNKNOWN_TOKEN = 1


def encode_one_hot(drugs: Structures, reference_drugs: Sequence[str]) -> np.ndarray:
    """Return one column per reference drug. The rows of other drugs are all zeros."""
    return np.array(
        [[drug == reference_drug for reference_drug in reference_drugs] for drug in drugs],
        np.float32,
    )


def compute_morgan_fingerprints(
    drugs: Structures, reference_drugs: Sequence[str], bit_count: int = 512
) -> np.ndarray:
    """Return extended-connectivity fingerprints of diameter 4."""
    from rdkit.Chem import MolFromSmiles
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    generator = GetMorganGenerator(radius=2, fpSize=bit_count)
    rows = [
        generator.GetFingerprintAsNumPy(MolFromSmiles(smiles)) for smiles in require_smiles(drugs)
    ]
    return np.array(rows, np.float32)


def tokenize_structures(
    drugs: Structures, reference_drugs: Sequence[str], notation: str = "deepsmiles"
) -> np.ndarray:
    """Return the token indices of each structure in `notation`, padded on the right."""
    symbols_by_drug = dict(
        zip(drugs, map(_get_notation_encoder(notation), require_smiles(drugs)), strict=True)
    )
    alphabet = sorted({symbol for name in reference_drugs for symbol in symbols_by_drug[name]})
    token_by_symbol = {symbol: token for token, symbol in enumerate(alphabet, UNKNOWN_TOKEN + 1)}
    tokens = np.full((len(drugs), max(map(len, symbols_by_drug.values()))), PADDING_TOKEN, np.int64)
    for row, symbols in zip(tokens, symbols_by_drug.values(), strict=True):
        row[: len(symbols)] = [token_by_symbol.get(symbol, UNKNOWN_TOKEN) for symbol in symbols]
    return tokens


def render_structures(drugs: Structures, reference_drugs: Sequence[str]) -> np.ndarray:
    """Return 128 × 128 RGB images as uint8, inverted so that the background is zero."""
    from PIL import Image
    from rdkit.Chem import MolFromSmiles
    from rdkit.Chem.Draw import rdMolDraw2D

    images = []
    for smiles in require_smiles(drugs):
        canvas = rdMolDraw2D.MolDraw2DCairo(128, 128)
        rdMolDraw2D.PrepareAndDrawMolecule(canvas, MolFromSmiles(smiles))
        canvas.FinishDrawing()
        images.append(np.asarray(Image.open(BytesIO(canvas.GetDrawingText())).convert("RGB")))
    return 255 - np.array(images)


def compute_lingo_similarities(drugs: Structures, reference_drugs: Sequence[str]) -> np.ndarray:
    """Return the LINGO similarity (Vidal et al. 2005) of each drug to each reference drug."""
    counters = [_count_lingos(smiles) for smiles in require_smiles(drugs)]
    substrings = sorted(set().union(*counters))
    count_matrix = np.array(
        [[counter[substring] for substring in substrings] for counter in counters], np.float32
    )
    reference_counts = count_matrix[[list(drugs).index(name) for name in reference_drugs]]
    rows = []
    for drug_counts in count_matrix:
        total_counts = drug_counts + reference_counts
        agreement = (total_counts - abs(drug_counts - reference_counts)) / np.maximum(
            total_counts, 1
        )
        rows.append(agreement.sum(1) / (total_counts > 0).sum(1))
    return np.array(rows, np.float32)


def _get_notation_encoder(notation: str) -> Callable[[str], Sequence[str]]:
    """Return a converter from SMILES to `notation`.

    DeepSMILES is from O'Boyle and Dalke (2018), and SELFIES from Krenn et al. (2020).
    """
    if notation == "deepsmiles":
        from deepsmiles import Converter

        return Converter(rings=True, branches=True).encode
    if notation == "selfies":
        import selfies

        return lambda smiles: [*selfies.split_selfies(selfies.encoder(smiles, strict=False))]
    return str


def _count_lingos(smiles: str) -> Counter[str]:
    """Count the 4-character substrings. Ring numbers are arbitrary, so they all become 0."""
    text = re.sub(r"(\[.*?\])|%\d\d|\d", lambda match: match[1] or "0", smiles)
    return Counter(text[start : start + 4] for start in range(max(1, len(text) - 3)))


def require_smiles(drugs: Structures) -> list[str]:
    if missing_names := [name for name, smiles in drugs.items() if smiles is None]:
        raise InputError(
            f"No structure is known for {format_truncated_list(missing_names)}, "
            "and only the onehot embedder "
            "needs none. Prepare the data again with --drugs FILE (columns drug, smiles)."
        )
    return [smiles for smiles in drugs.values() if smiles is not None]
