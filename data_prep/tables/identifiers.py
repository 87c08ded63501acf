"""Recognising identifier columns and summary rows by their names."""

import re

from data_prep.tables.patients import is_patient_id
from data_prep.tables.reader import normalize_name

_IDENTIFIER_SUFFIXES = {
    "id",
    "uid",
    "uuid",
    "guid",
    "identifier",
    "mrn",
    "ssn",
    "accession",
    "barcode",
}
_STANDALONE_NAMES = (
    "patient|subject|participant|sample|specimen|isolate|accession|mrn|pid|pesel|dob|birthdate"
)
_IDENTIFIER_PREFIXES = (
    "pat|pt|patienten|person|case|fall|record|medicalrecord|chart|hospital|nhs|insurance|"
    "socialsecurity|encounter|visit|admission|hadm|stay|icustay|episode|spec|lab|order|study|"
    "identification|id|row"
)
_IDENTIFIER = re.compile(
    rf"({_STANDALONE_NAMES})|({_STANDALONE_NAMES}|{_IDENTIFIER_PREFIXES})(id|no|nr|nbr|num|number|nummer|code|key|name)|dateofbirth"
)
_AMINOGLYCOSIDE_GENE = re.compile(r"(?i:(?<![a-z])(aac|aad|ant|aph))[\W_]*\d[\W_]*(?i:id)$")
"""These genes' subtypes are a Roman numeral and a letter, as in `aph(6)-Id`."""
_SUMMARY_ROW = re.compile("(grand|sub)?totals?|sum|summe|gesamt|mean|average|median")
SUMMARY_ROW_REASON = "a summary row, not a sample"


def is_summary_row(row_id: str) -> bool:
    """Return whether `row_id` names a spreadsheet's aggregate row, such as `Total`."""
    return _SUMMARY_ROW.fullmatch(normalize_name(row_id)) is not None


def is_identifier(name: str) -> bool:
    """Return whether a column is named like `mrn`, `PatientID` or `accession_no`."""
    if _AMINOGLYCOSIDE_GENE.search(name):
        return False
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=I[Dd]$)", " ", name).casefold())
    return bool(words) and (
        words[-1] in _IDENTIFIER_SUFFIXES
        or words[0] == "mrn"
        or is_patient_id(name)
        or _IDENTIFIER.fullmatch(normalize_name(name)) is not None
    )
