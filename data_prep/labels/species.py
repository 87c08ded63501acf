"""Canonicalising species names, and matching species against groups of organisms."""

import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from importlib.resources import files

from data_prep.errors import InputError
from data_prep.tables.reader import normalize_name

_SPECIES_TABLE = tomllib.loads(
    files("data_prep.labels").joinpath("species.toml").read_text("utf-8")
)
_KNOWN_SPECIES = [
    *_SPECIES_TABLE["species"],
    *_SPECIES_TABLE["codes"].values(),
    *_SPECIES_TABLE["synonyms"],
]
_BINOMIAL = re.compile(r"([^\W\d_]+[.\s_]+[^\W\d_]+)(.*)")
_SUBSPECIES = re.compile(r" (subsp|ssp|ss)\b.*", re.I)
_GROUPS = {name.casefold(): members for name, members in _SPECIES_TABLE["groups"].items()}
_TERM = re.compile(
    "|".join(map(re.escape, sorted(_GROUPS, key=len, reverse=True)))
    + r"|(?:\b(?!and\b)[a-z]+\b\.? ?)+"
)
_UNSPECIFIED_EPITHETS = ("", "sp", "spp", "species")
MATCH_ANY = 1
MATCH_GROUP = 2
MATCH_GENUS = 3
MATCH_SPECIES = 4
"""The specificity with which a description of organisms matches a species."""


class AmbiguousSpeciesError(InputError):
    """An abbreviation matches several species."""


def resolve_species_names(
    names: Collection[str], overrides: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Map each of `names` to its full name: `P. aeruginosa` and `pae` to Pseudomonas aeruginosa.

    Abbreviations are matched against the common species and the unabbreviated entries of `names`.
    `overrides` is the user's mapping from abbreviations to full names.
    """
    override_by_key = {
        normalize_name(name): full_name for name, full_name in (overrides or {}).items()
    }
    overridden_names = {name: override_by_key.get(normalize_name(name), name) for name in names}
    unabbreviated_names = {
        name.capitalize()
        for name in overridden_names.values()
        if re.fullmatch("[A-Za-z]{6,} [A-Za-z]{4,}", name)
        and normalize_name(name) not in _COMMON_SPECIES_BY_ABBREVIATION
    }
    candidates = _index_by_abbreviation([*_KNOWN_SPECIES, *unabbreviated_names])
    return {name: _expand_species_name(text, candidates) for name, text in overridden_names.items()}


def match_species_key(name: str, keys: Collection[str]) -> str:
    """Return the entry of `keys` that denotes the species `name`, or else the key of `name`.

    `keys` are a model's normalised species names.
    """
    name_key = normalize_name(name)
    if name_key in keys or not name_key:
        return name_key
    canonical_key = _compute_canonical_key(name)
    matching_keys = {key for key in keys if _compute_canonical_key(key) == canonical_key}
    if not matching_keys and (
        parts := re.fullmatch(r"([^\W\d_]+)[. _]+([^\W\d_]{4,})", name.casefold())
    ):
        # For an uncommon species, either `name` or the key may have an abbreviated genus.
        genus, epithet = parts.groups()
        genus_by_key = {key: key.removesuffix(epithet) for key in keys if key.endswith(epithet)}
        matching_keys = {
            key
            for key, key_genus in genus_by_key.items()
            if key_genus
            and (key_genus.startswith(genus) or genus.startswith(key_genus))
            and not {key, name_key} & _COMMON_SPECIES_BY_ABBREVIATION.keys()
        }
    return (
        canonical_key
        if canonical_key in matching_keys or len(matching_keys) != 1
        else matching_keys.pop()
    )


@cache
def _compute_canonical_key(name: str) -> str:
    """Return the normalised full name of a common species, and otherwise the normalised `name`."""
    try:
        return normalize_name(_expand_species_name(name, _COMMON_SPECIES_BY_ABBREVIATION))
    except AmbiguousSpeciesError:
        return normalize_name(name)


def _index_by_abbreviation(species: Iterable[str]) -> dict[str, set[str]]:
    species_by_abbreviation = {code: {name} for code, name in _SPECIES_TABLE["codes"].items()}
    for name in species:
        genus, epithet = name.casefold().split()
        canonical_name = _SPECIES_TABLE["synonyms"].get(name, name)
        for length in range(1, len(genus) + 1):
            species_by_abbreviation.setdefault(genus[:length] + epithet, set()).add(canonical_name)
    return species_by_abbreviation


_COMMON_SPECIES_BY_ABBREVIATION = _index_by_abbreviation(_KNOWN_SPECIES)


def _expand_species_name(name: str, candidates: dict[str, set[str]]) -> str:
    parts = _BINOMIAL.fullmatch(name)
    binomial, suffix = parts.groups() if parts else (name, "")
    matches = candidates.get(normalize_name(binomial), set())
    if len(matches) > 1:
        choices = " or ".join(sorted(matches))
        raise AmbiguousSpeciesError(f"The species '{name}' could be {choices}. Use the full name.")
    return min(matches) + _SUBSPECIES.sub("", suffix) if matches else name


@cache
def compute_match_specificity(organisms: str, species: str) -> int:
    """Return the specificity with which `organisms` matches `species`, or 0 if it does not.

    `organisms` is a description such as "Klebsiella spp. (except K. aerogenes)".
    """
    if organisms in ("", "*"):
        return MATCH_ANY
    if normalize_name(organisms) == normalize_name(species):
        return MATCH_SPECIES
    text = " ".join(organisms.casefold().split())
    exclusion_pattern = r"\((?:except|other than) ([^)]*)\)"
    included, *excluded = re.split(
        r"\b(?:except|other than)\b", re.sub(exclusion_pattern, "", text)
    )
    excluded += re.findall(exclusion_pattern, text)
    genus, epithet, *_ = *re.findall(r"[^\W\d_]+", species.casefold()), "", ""
    for term in _TERM.findall(",".join(excluded)):
        # An isolate that is identified only to genus level could be the excluded species.
        may_be_excluded = epithet in _UNSPECIFIED_EPITHETS and genus.startswith(
            term.split()[0].rstrip(".")
        )
        if may_be_excluded or _compute_term_specificity(term, genus, epithet):
            return 0
    terms = _TERM.findall(re.sub(r"\(.*?\)", "", included))
    return max((_compute_term_specificity(term, genus, epithet) for term in terms), default=0)


def _compute_term_specificity(term: str, genus: str, epithet: str) -> int:
    if term in _GROUPS:
        return MATCH_GROUP if compute_match_specificity(_GROUPS[term], f"{genus} {epithet}") else 0
    term_genus, term_epithet, *_ = *re.findall("[a-z]+", term), ""
    if term_epithet in _UNSPECIFIED_EPITHETS:
        return MATCH_GENUS if term_genus == genus else 0
    return MATCH_SPECIES if term_epithet == epithet and term_genus in (genus, genus[:1]) else 0
