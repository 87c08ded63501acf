"""Interpreting MICs and zone sizes by a table of breakpoints."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from data_prep.drugs.catalogue import Drug, find_drug
from data_prep.errors import InputError, require_path
from data_prep.labels.cells import I, R, S
from data_prep.labels.headings import compute_spelling_key
from data_prep.labels.species import compute_match_specificity, resolve_species_names
from data_prep.tables.reader import find_column, normalize_name, raise_for_invalid_cells, read_table

_LIMIT_COLUMNS = {"mic": ("s_le", "r_gt", "r_ge"), "zone": ("s_ge", "r_lt", "r_le")}
"""Column names by method: the susceptible limit, then EUCAST's and CLSI's resistant limits."""
_ABBREVIATION_BY_SYMBOL = {"<=": "le", "≤": "le", ">=": "ge", "≥": "ge", "<": "lt", ">": "gt"}
_OFF_SCALE_MIC = 0.001
"""EUCAST's susceptible breakpoint where no isolate is S, and the wild type is I."""


class Breakpoint(NamedTuple):
    organisms: tuple[str, ...]
    """Descriptions that a species must all match, such as a group and some of its members."""
    drug: str
    method: str
    susceptible: float
    resistant: float
    includes_resistant: bool = False
    """Whether a value equal to `resistant` is R, as in CLSI's tables. In EUCAST's it is not."""
    preference: int = 0
    """If several breakpoints match, the one with the lowest value is used."""

    def compute_possible_calls(self, sign: str, value: float) -> int:
        """Return the bitmask of all calls that are consistent with a measurement."""
        scaled_value, susceptible, resistant = map(
            self._scale_value, (value, self.susceptible, self.resistant)
        )
        if self.method == "zone":
            sign = sign.translate(str.maketrans("<>", "><"))
        elif susceptible % 1 == resistant % 1 == 0:
            # A gradient strip's half step counts as the next dilution, which >1.5 still allows.
            scaled_value = math.floor(scaled_value) if sign == ">" else math.ceil(scaled_value)
        if self.susceptible == _OFF_SCALE_MIC:
            susceptible = -math.inf
        # On this scale the next dilution, or the next millimetre, is 1 away.
        lower_bound = {"<": -1e9, "<=": -1e9, ">": scaled_value + 1}.get(sign, scaled_value)
        upper_bound = {">": 1e9, ">=": 1e9, "<": scaled_value - 1e-6}.get(sign, scaled_value)

        def classify_value(x: float) -> int:
            if x > resistant or (x == resistant and self.includes_resistant):
                return R
            return S if x <= susceptible else I

        return classify_value(lower_bound) | classify_value(upper_bound)

    def _scale_value(self, value: float) -> float:
        """Map a measurement to a scale that increases with resistance."""
        if self.method == "zone":
            return -value
        # VITEK reports the sum of both drugs. Breakpoints refer to trimethoprim, which is 1/20.
        if self.drug == "cotrimoxazole" and value >= 10 and math.log2(value / 10) % 1 == 0:
            value /= 20
        # 0.06, 0.063 and 0.064 all denote the same dilution.
        log2_value = math.log2(value)
        return round(log2_value) if abs(log2_value - round(log2_value)) < 0.15 else log2_value


class BreakpointTable:
    def __init__(self, version: str, rows: Iterable[Breakpoint]) -> None:
        self.version = version
        self._breakpoints_by_key = defaultdict(list)
        for row in rows:
            self._breakpoints_by_key[compute_spelling_key(row.drug), row.method].append(row)

    def find_breakpoint(self, species: str, drug: str, method: str) -> Breakpoint | None:
        """Return the most specific matching breakpoint, or None if equally specific ones differ."""
        rows_by_rank = defaultdict(list)
        for row in self._breakpoints_by_key.get((compute_spelling_key(drug), method), ()):
            specificities = [
                compute_match_specificity(organisms, species) for organisms in row.organisms
            ]
            if all(specificities):
                rows_by_rank[row.preference, -specificities[0], -specificities[-1]].append(row)
        best_rows = rows_by_rank[min(rows_by_rank)] if rows_by_rank else []
        limits = {(row.susceptible, row.resistant) for row in best_rows}
        return best_rows[0] if len(limits) == 1 else None


def compute_drug_key(name: str, drug_index: dict[str, Drug]) -> str:
    return normalize_name((find_drug(name, drug_index) or Drug(name)).name)


def read_breakpoints(source: str | Path, drug_index: dict[str, Drug]) -> BreakpointTable:
    """Read a user's table of `species`, `drug`, and the limits for MICs, zone sizes or both."""
    path = require_path("breakpoint table", source)
    table = read_table(path, ["drug"]).rename(columns=_replace_symbols)
    names = ("species", "drug", "version", *_LIMIT_COLUMNS["mic"], *_LIMIT_COLUMNS["zone"])
    column_by_name = {name: find_column(table.columns, [name], path) for name in names}
    table = pd.DataFrame({name: table[column] for name, column in column_by_name.items() if column})
    rows = [
        row
        for method in _LIMIT_COLUMNS
        for row in _parse_breakpoints(table, method, drug_index, path)
    ]
    if not rows:
        raise InputError(
            f"'{path}' needs the columns species and drug, and the limits: s_le with r_gt or r_ge "
            "for MICs, or s_ge with r_lt or r_le for zone sizes."
        )
    declared_version = ", ".join(filter(None, dict.fromkeys(table.get("version", ()))))
    digest = hashlib.sha256(repr(sorted(rows)).encode()).hexdigest()[:8]
    return BreakpointTable(f"{declared_version or 'own table'} ({digest})", rows)


def _replace_symbols(name: str) -> str:
    for symbol, abbreviation in _ABBREVIATION_BY_SYMBOL.items():
        name = name.replace(symbol, abbreviation)
    return name


def _parse_breakpoints(
    table: pd.DataFrame, method: str, drug_index: dict[str, Drug], path: Path
) -> list[Breakpoint]:
    susceptible_name, *resistant_names = _LIMIT_COLUMNS[method]
    present_names = [name for name in resistant_names if name in table]
    if not (present_names and susceptible_name in table and "species" in table):
        return []
    if len(present_names) > 1:
        raise InputError(f"'{path}' has both {' and '.join(present_names)}. Give one of them.")
    table = table[~table[[susceptible_name, *present_names]].isin(["", "-"]).all(axis=1)]
    limits = []
    for name in (susceptible_name, *present_names):
        limits.append(pd.to_numeric(table[name].str.replace(",", "."), errors="coerce"))
        is_invalid = ~limits[-1].between(1e-6, 1e6)
        raise_for_invalid_cells(
            path, table[name], is_invalid, f"under {name} is not a number above 0."
        )
    gap = limits[1] - limits[0] if method == "mic" else limits[0] - limits[1]
    includes_resistant = present_names[0] == resistant_names[1]
    is_overlapping = gap <= 0 if includes_resistant else gap < 0
    raise_for_invalid_cells(
        path, table["drug"], is_overlapping, "has limits that make one value both S and R."
    )
    species = table["species"].map(resolve_species_names(table["species"].unique()))
    drugs = table["drug"].map(lambda name: compute_drug_key(name, drug_index))
    pairs = pd.DataFrame({"species": species, "drug": drugs, "s": limits[0], "r": limits[1]})
    is_conflicting = pairs.duplicated(["species", "drug"]) & ~pairs.duplicated()
    raise_for_invalid_cells(
        path, table["drug"], is_conflicting, "has other limits for that species on an earlier line."
    )
    return [
        Breakpoint(
            (organisms,), drug, method, float(susceptible), float(resistant), includes_resistant
        )
        for organisms, drug, susceptible, resistant in pairs.itertuples(index=False)
    ]
