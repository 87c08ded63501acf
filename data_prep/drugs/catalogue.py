"""The built-in drug catalogue, and a user's additions to it."""

import re
import tomllib
import unicodedata
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path

from data_prep.errors import InputError, require_path
from data_prep.tables.reader import find_column, normalize_name, read_table

MAX_SMILES_LENGTH = 2000
_PHONETIC_SUBSTITUTIONS = {
    r"\b(acid[eo]?|saure)\b": "",
    r"\b(clavulan|fusid)\w*": r"\1",
    r"\bes(?=t)": "s",
    "ph": "f",
    "mf": "nf",
    "th": "t",
    "ch|k|z": "c",
    "y": "i",
    "ll": "l",
    r"(?<=\w{4})[aeo]\b": "",
}
"""Substitutions that unify the French, German, Spanish and international spellings of a drug."""


@dataclass(frozen=True)
class Drug:
    name: str
    smiles: str | None = None
    family: str | None = None
    aliases: list[str] = field(default_factory=list)
    driams: list[str] = field(default_factory=list)


@cache
def load_catalogue() -> dict[str, Drug]:
    entries = tomllib.loads(files("data_prep.drugs").joinpath("catalogue.toml").read_text("utf-8"))
    return {name: Drug(name, **entry) for name, entry in entries.items()}


def build_drug_index(additions_path: str | Path | None = None) -> dict[str, Drug]:
    """Index the drugs by each of their normalised names.

    `additions_path` is a `drug, smiles` table that adds drugs or overrides their structures.
    """
    drugs = {
        key: drug
        for drug in load_catalogue().values()
        for name in (drug.name, *drug.aliases)
        for key in (normalize_name(name), compute_phonetic_key(name))
    }
    if additions_path is not None:
        for name, smiles in read_structures(require_path("drug table", additions_path)):
            drug = Drug(
                drugs[normalize_name(name)].name if normalize_name(name) in drugs else name, smiles
            )
            drugs |= {
                alias: drug
                for alias, existing_drug in drugs.items()
                if existing_drug.name == drug.name
            }
            drugs[normalize_name(name)] = drug
    return drugs


def find_drug(name: str, drug_index: dict[str, Drug]) -> Drug | None:
    """Find a drug by name, including French, German and Spanish names and bracketed codes."""
    unaccented_key = normalize_name(_strip_accents(name))
    variant_keys = (
        [unaccented_key + "e", unaccented_key.removesuffix("e"), compute_phonetic_key(name)]
        if len(unaccented_key) > 5
        else []
    )
    if drug := next(
        (
            drug_index[key]
            for key in (normalize_name(name), unaccented_key, *variant_keys)
            if key in drug_index
        ),
        None,
    ):
        return drug
    part_drugs = [
        find_drug(part, drug_index)
        for part in re.findall(r"[^()]+", name)
        if part != name and normalize_name(part)
    ]
    return (
        part_drugs[0] if part_drugs and all(drug == part_drugs[0] for drug in part_drugs) else None
    )


def _strip_accents(name: str) -> str:
    return "".join(
        character
        for character in unicodedata.normalize("NFKD", name)
        if not unicodedata.combining(character)
    )


def compute_phonetic_key(name: str) -> str:
    """Return a key that is the same for Chloramphenicol, Chloramphénicol and Cloranfenicol."""
    text = " ".join(re.findall(r"[^\W_]+", _strip_accents(name).casefold()))
    for pattern, replacement in _PHONETIC_SUBSTITUTIONS.items():
        text = re.sub(pattern, replacement, text)
    return "~" + " ".join(sorted(text.split()))


def read_structures(path: Path) -> list[tuple[str, str]]:
    from rdkit import Chem, rdBase

    table = read_table(path, ["smiles"])
    name_column, smiles_column = (
        find_column(table.columns, [role], path) for role in ("drug", "smiles")
    )
    if name_column is None:
        raise InputError(f"'{path}' needs the columns drug and smiles.")
    structure_by_key: dict[str, tuple[str, str]] = {}
    for line, name, smiles in table[[name_column, smiles_column]].itertuples():
        location = f"'{path}' line {line}"
        if len(smiles) > MAX_SMILES_LENGTH:
            raise InputError(
                f"{location}: the SMILES is longer than {MAX_SMILES_LENGTH:,} characters."
            )
        with rdBase.BlockLogs():
            molecule = Chem.MolFromSmiles(smiles)
        # RDKit parses any text after a space as the molecule's name.
        if not name or molecule is None or len(smiles.split()) != 1:
            raise InputError(f"{location}: '{name}', '{smiles}' is not a name and a valid SMILES.")
        # String embedders depend on the exact SMILES, so canonicalise it as in the catalogue.
        smiles = Chem.MolToSmiles(molecule, isomericSmiles=False)
        if structure_by_key.setdefault(normalize_name(name), (name, smiles))[1] != smiles:
            raise InputError(f"{location}: {name} is listed twice, with different structures.")
    return list(structure_by_key.values())
