"""Recognising columns that identify a patient, by their headings."""

import re

from data_prep.tables.reader import normalize_name

_PERSON = r"pa[tczs]i[eë]nt(?:en|e|s)?|subject|participant|person|individual"
_ID_PREFIX = r"pat|pt|pac|subj|host|donor|animal"
_IDENTIFIER = (
    r"u?u?id|ident\w*|no?|nr|nbr|num(?:ber|mer|[eé]ro)?|code|c[oó]digo|key|ref(?:erence)?|hash"
    r"|pseudonym|mrn"
)
_MODIFIER = r"(?:anon|pseudo|deidentified|hashed|coded|unique|study|local|host)\w*?"
_PATIENT_ID = re.compile(
    rf"(?:{_MODIFIER})?(?:(?:{_PERSON}|{_ID_PREFIX})(?:{_IDENTIFIER})"
    rf"|(?:{_IDENTIFIER})(?:de|du|del)?(?:{_PERSON})|medicalrecord(?:{_IDENTIFIER}))"
)
_PATIENT_PROXY = re.compile(
    rf"(?:{_MODIFIER})?(?:pat|pt|subj|pid|e?mpi|ipp|nip|nhc|nhi|bsn|ssn|pesel|u?mrn"
    r"|(?:last|family|sur|full|nach|pat|pt)name|dob|birthdate|dateofbirth|geburtsdatum"
    r"|(?:nhs|chi|hospital|chart|record|medrec|insurance|socialsecurity|national|personal|case|fall"
    rf"|encounter|admission|hadm|visit|stay|episode)(?:{_IDENTIFIER}))"
)
_ATTRIBUTE = re.compile(
    r"age|alter|sex|gender|geschlecht|class|type|typ|category|status|location|ward|unit|room|bed"
    r"|department|group|origin|setting|outcome|diagnosis|weight|height|race|ethnicity|country|city"
    r"|region|zip|days|count|comments?|notes?|date|year"
)


def is_patient_id(heading: str) -> bool:
    """Return whether `heading` names a patient id unambiguously, as `Patient Identifier` does."""
    return _PATIENT_ID.fullmatch(normalize_name(heading)) is not None


def may_identify_patient(heading: str) -> bool:
    """Return whether `heading` may identify a patient: by id, name, birth date or admission."""
    key = normalize_name(heading)
    if is_patient_id(heading) or _PATIENT_PROXY.fullmatch(key):
        return True
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())
    has_person = any(re.fullmatch(rf"(?:{_PERSON})(?:name)?|mrn", word) for word in words)
    return has_person and not any(map(_ATTRIBUTE.fullmatch, words))
