"""Parsing a column heading into a drug and a kind of result."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from data_prep.drugs.catalogue import Drug, compute_phonetic_key, find_drug
from data_prep.labels.cells import VENDORS
from data_prep.tables.columns import HEADING_SEPARATOR
from data_prep.tables.reader import normalize_name

ResultKind = Literal["call", "mic", "zone", ""]
_HEADING_PATTERNS = [
    (re.compile(entry["pattern"], re.I | re.S), entry["holds"], entry["rank"])
    for entry in VENDORS["headings"]
]
_VITEK_MIC = re.compile(r"(?P<code>[a-z\d]+)[\W_](?!Other[\W_])(?P<drug>.+)", re.I)
_VITEK_CALL = re.compile(r"([a-z\d]+)[\W_]Other[\W_]", re.I)


class Heading(NamedTuple):
    drug: str
    """The catalogue name if the drug has one, and otherwise the name in the table."""
    result_kind: ResultKind = ""
    """Empty if the heading does not specify it."""
    rank: int = 1
    is_drug: bool = False
    """Whether the name alone identifies an antimicrobial."""
    code: str = ""
    """The heading, if it consists only of a short code."""


def parse_headings(names: Collection[str], drug_index: dict[str, Drug]) -> dict[str, Heading]:
    """Parse a table's headings together, because only one of them names a VITEK code's drug."""
    codes_with_calls = {match[1].upper() for match in filter(None, map(_VITEK_CALL.match, names))}
    drug_by_vitek_code = {}
    for match in filter(None, map(_VITEK_MIC.fullmatch, names)):
        code = match["code"].upper()
        code_drug = (
            find_drug(VENDORS["vitek_codes"].get(code, code), drug_index) if len(code) < 4 else None
        )
        if code in codes_with_calls or (
            code_drug and code_drug == find_drug(match["drug"], drug_index)
        ):
            drug_by_vitek_code[code] = match["drug"]
    headings = {}
    for name in names:
        candidates = [
            _resolve_drug(candidate, drug_index)
            for candidate in _iter_candidate_headings(name, drug_by_vitek_code)
        ]
        candidates_with_kind = (candidate for candidate in candidates if candidate.result_kind)
        drug_candidates = (candidate for candidate in candidates if candidate.is_drug)
        heading = next(drug_candidates, None) or next(candidates_with_kind, candidates[-1])
        if not heading.is_drug and HEADING_SEPARATOR in name:
            upper_row_drug = find_drug(name.partition(HEADING_SEPARATOR)[0], drug_index)
            heading = Heading(upper_row_drug.name, is_drug=True) if upper_row_drug else heading
        headings[name] = heading
    return headings


def is_marker(name: str) -> bool:
    """Return whether `name` denotes a screen, a resistance mechanism or a patient attribute."""
    return re.search(VENDORS["not_drugs"], name.replace("_", " "), re.I) is not None


def compute_spelling_key(drug: str) -> str:
    """Return one key for uncatalogued variants such as Cefalexin and Cephalexin.

    Short codes keep distinct keys.
    """
    key = normalize_name(drug)
    ascii_key = unicodedata.normalize("NFKD", key).encode("ascii", "ignore").decode()
    return compute_phonetic_key(key) if re.fullmatch(VENDORS["drug_words"], ascii_key) else key


def _iter_candidate_headings(name: str, drug_by_vitek_code: dict[str, str]) -> Iterator[Heading]:
    """Yield the possible parses of a heading, most likely first.

    The lower row is also parsed alone, because the upper row may name only a drug class.
    """
    if (match := _VITEK_MIC.fullmatch(name)) and drug_by_vitek_code.get(
        match["code"].upper()
    ) == match["drug"]:
        yield Heading(match["drug"], "mic", 0)
    for text in dict.fromkeys((name, name.rpartition(HEADING_SEPARATOR)[2])):
        for pattern, result_kind, rank in _HEADING_PATTERNS:
            if match := pattern.fullmatch(text):
                code = match.groupdict().get("code", "").upper()
                drug = (
                    drug_by_vitek_code.get(code)
                    or VENDORS["vitek_codes"].get(code)
                    or code
                    or match["drug"]
                )
                yield Heading(drug, result_kind, rank)
                break
        yield Heading(text, code=text.upper() if len(text) <= 3 else "")


def _resolve_drug(heading: Heading, drug_index: dict[str, Drug]) -> Heading:
    if drug := find_drug(heading.drug, drug_index):
        return heading._replace(drug=drug.name, is_drug=True)
    words = re.findall(r"[^\W_]+", heading.drug.casefold())
    has_only_drug_words = all(re.fullmatch(VENDORS["drug_words"], word) for word in words)
    is_drug = (
        has_only_drug_words
        and any(len(word) > 5 for word in words)
        and HEADING_SEPARATOR not in heading.drug
    )
    return heading._replace(is_drug=is_drug)
