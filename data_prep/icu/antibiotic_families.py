"""Mapping of drug names to antibiotic families."""

import re
import tomllib
from dataclasses import dataclass
from importlib.resources import files

from data_prep.errors import InputError, require_path, suggest_closest_match
from data_prep.icu.rules import IcuRules
from data_prep.tables.reader import find_column, read_table

NON_GROUPED = "non_grouped"
NOT_ANTIBIOTIC = "not_antibiotic"
VENTILATION = "ventilation"


@dataclass(frozen=True)
class AntibioticFamilies:
    names: list[str]
    by_drug: dict[str, str]
    """Keys are lower-case words with single spaces."""

    @classmethod
    def from_rules(cls, rules: IcuRules) -> "AntibioticFamilies":
        table = tomllib.loads(files("data_prep.icu").joinpath("families.toml").read_text("utf-8"))
        drugs_by_family = table["paper"] | (table["extended"] if rules.extended else {})
        family_by_drug = {
            _normalize_words(drug): family
            for family, drugs in (
                drugs_by_family | table["other"] | {NON_GROUPED: NON_GROUPED}
            ).items()
            for drug in (family, *drugs.split(","))
        }
        families = cls([*drugs_by_family, NON_GROUPED], family_by_drug)
        if rules.families is not None:
            families._extend_from_table(rules)
        return families

    def find_families(self, drug: str) -> set[str]:
        """Return the families of the known names in `drug`, preferring the longest match."""
        words = _normalize_words(drug).split()
        matched_families = set()
        while words:
            prefixes = (" ".join(words[:word_count]) for word_count in range(len(words), 0, -1))
            matched_name = next((name for name in prefixes if name in self.by_drug), None)
            if matched_name:
                matched_families.add(self.by_drug[matched_name])
            words = words[len(matched_name.split()) if matched_name else 1 :]
        return matched_families or {NON_GROUPED}

    def _extend_from_table(self, rules: IcuRules) -> None:
        path = require_path("family table", rules.families or "")
        table = read_table(path, ["family"])
        columns = [find_column(table.columns, [name], path) for name in ("drug", "family")]
        if None in columns:
            raise InputError(f"'{path}' needs the columns drug and family.")
        for line, drug, family_cell in table[columns].itertuples():
            family = _normalize_words(family_cell).replace(" ", "_")
            if not _normalize_words(drug) or family in ("", VENTILATION):
                raise InputError(f"'{path}' line {line} needs a drug and its family.")
            if family not in (*self.names, NOT_ANTIBIOTIC):
                if hint := suggest_closest_match(family, self.names, cutoff=0.94):
                    raise InputError(f"'{path}' line {line}: unknown family '{family_cell}'.{hint}")
                self.names.append(family)
                self.by_drug[_normalize_words(family_cell)] = family
            self.by_drug[_normalize_words(drug)] = family


def _normalize_words(text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|\d+", text.casefold()))
