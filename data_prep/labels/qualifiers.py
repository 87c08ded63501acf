"""Columns that qualify a measurement with its sign, its unit or its test method."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

from data_prep.drugs.catalogue import Drug
from data_prep.errors import InputError
from data_prep.labels.cells import (
    MEASUREMENT,
    UNTESTED_WORDS,
    VENDORS,
    normalize_result,
    parse_cell,
    parse_unit,
)
from data_prep.labels.headings import Heading, compute_spelling_key, parse_headings
from data_prep.tables.columns import RoleTable
from data_prep.tables.reader import raise_for_invalid_cells

_UNIT_BY_METHOD = {"mic": "mg/l", "zone": "mm"}
_SIGN_BY_WORD = {word: sign for sign, words in VENDORS["signs"].items() for word in words}
_QUALIFIER_HEADINGS = {
    role: re.compile(rf"(?P<target>.+?)[\W_]+(?:{words})\W*|(?:{words})[\W_]+(?P<last>.+)", re.I)
    for role, words in VENDORS["qualifier_headings"].items()
}


def parse_sign(text: str) -> str | None:
    """Return <, <=, >, >= or =, or None if `text` is not a sign."""
    return _SIGN_BY_WORD.get(normalize_result(text))


def parse_test_method(text: str) -> str | None:
    """Return `mic` or `zone` for a description such as "disk diffusion", or None."""
    patterns = VENDORS["test_methods"].items()
    return next((method for method, pattern in patterns if re.search(pattern, text, re.I)), None)


QUALIFIER_PARSERS: dict[str, Callable[[str], str | None]] = {
    "sign": parse_sign,
    "unit": parse_unit,
    "method": parse_test_method,
}


def match_wide_qualifiers(
    table: RoleTable, numeric_headings: Mapping[int, Heading], drug_index: dict[str, Drug]
) -> tuple[dict[int, dict[str, pd.Series]], dict[str, str]]:
    """Return the qualifiers of each column in `numeric_headings`, and each qualifier column's use.

    A column that is assigned a role applies to every drug, and "Gentamicin sign" to one.
    """
    shared_qualifiers = {
        role: table.roles[role] for role in QUALIFIER_PARSERS if role in table.roles
    }
    if "sign" in shared_qualifiers and len(numeric_headings) > 1:
        raise InputError(
            f"'{table.path}' has {len(numeric_headings)} columns of measurements, "
            "so one sign column is ambiguous. Add a sign column for each, "
            "with a heading such as 'Meropenem sign'."
        )
    qualifiers = {index: dict(shared_qualifiers) for index in numeric_headings}
    column_uses = {}
    for name, cells in table.unassigned.items():
        if (parts := _split_qualifier_heading(name)) is None:
            continue
        role, target_name = parts
        target = parse_headings([target_name], drug_index)[target_name]
        indices = [
            index
            for index, heading in numeric_headings.items()
            if compute_spelling_key(heading.drug) == compute_spelling_key(target.drug)
            and table.unassigned.columns[index] != name
            and (
                target.result_kind == heading.result_kind
                or not (target.result_kind and heading.result_kind)
            )
        ]
        if len(indices) == 1 and role not in qualifiers[indices[0]]:
            qualifiers[indices[0]][role] = cells
            column_uses[name] = role
    return {index: roles for index, roles in qualifiers.items() if roles}, column_uses


def _split_qualifier_heading(heading: str) -> tuple[str, str] | None:
    """Return the role and the remaining text of a heading such as "Gentamicin MIC sign"."""
    for role, pattern in _QUALIFIER_HEADINGS.items():
        if match := pattern.fullmatch(heading):
            return role, match["target"] or match["last"]
    return None


def apply_qualifiers(
    texts: pd.Series, qualifiers: Mapping[str, pd.Series], path: Path
) -> pd.Series:
    """Write each row's sign and unit into its measurement: `>`, `8` and `MIC` give `>8 mg/l`."""
    if not qualifiers:
        return texts
    has_number = texts.str.contains(r"\d")
    parsed = pd.DataFrame("", texts.index, list(QUALIFIER_PARSERS), dtype=object)
    for role, cells in qualifiers.items():
        values = cells.map({text: QUALIFIER_PARSERS[role](text) for text in cells.unique()})
        # Methods are free text. Without a known one, it is inferred from the heading or values.
        if role != "method":
            is_invalid = has_number & values.isna() & ~cells.str.casefold().isin(UNTESTED_WORDS)
            expected = "<, <=, =, >= or >" if role == "sign" else "mg/L, µg/mL or mm"
            reason = f"is not a {role} ({expected}). Correct it, or give --ignore-column NAME."
            raise_for_invalid_cells(path, cells, is_invalid, reason)
        parsed[role] = values.astype(object).fillna("")
    methods = parsed["unit"].mask(parsed["unit"] == "", parsed["method"])
    is_conflict = has_number & (parsed["method"] != "") & (parsed["method"] != methods)
    raise_for_invalid_cells(
        path, texts, is_conflict, "has a unit that contradicts its test method."
    )
    rows = list(zip(texts, parsed["sign"], methods, strict=True))
    qualified = {row: _qualify_cell(*row) for row in set(rows)}
    return pd.Series([qualified[row] for row in rows], texts.index, dtype=object)


def _qualify_cell(text: str, sign: str, method: str) -> str:
    """Add `sign` and the unit of `method` to `text`, unless it already has a sign or unit."""
    normalized = normalize_result(text)
    match = MEASUREMENT.search(normalized)
    # An unparseable cell is returned unchanged, for the error message.
    if match is None or not (sign or method) or parse_cell(text, {}).kind == "unknown":
        return text
    prefix = "" if match["sign"] else sign
    suffix = "" if match["unit"] or not method else f" {_UNIT_BY_METHOD[method]}"
    start, end = match.span()
    return f"{normalized[:start]}{prefix}{match[0].strip()}{suffix}{normalized[end:]}"
