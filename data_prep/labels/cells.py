"""Parsing one cell of a result table: a call, a binary flag or a measurement."""

import math
import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Literal, NamedTuple

from data_prep.errors import require_choice
from data_prep.tables.reader import normalize_cell

VENDORS = tomllib.loads(files("data_prep.labels").joinpath("vendors.toml").read_text("utf-8"))

S = 1
I = 2  # noqa: E741 - the standard susceptibility category
R = 4
"""Calls are bit flags, because a censored measurement can be consistent with several calls."""
_CALL_BY_NAME = {"S": S, "I": I, "R": R, "untested": 0}
_CALL_BY_WORD = {
    word: _CALL_BY_NAME[call] for call, words in VENDORS["words"].items() for word in words
}
UNTESTED_WORDS = VENDORS["words"]["untested"]
_CALL_AND_VALUE_BY_FLAG = {
    **dict.fromkeys(("1", "1.0", "1,0"), (R, 1.0)),
    **dict.fromkeys(("0", "0.0", "0,0"), (S, 0.0)),
    "true": (R, math.nan),
    "false": (S, math.nan),
}
_NUMBER = r"(?:\d+(?:[.,]\d+)?|[.,]\d+)(?:e[+-]?\d{1,2})?"
_UNIT = r"mg ?/ ?l|(?:[μu]|mc)g ?/ ?ml|mm"
# The number after a slash is the concentration of a combination's second drug.
MEASUREMENT = re.compile(
    rf"(?:(?P<sign>[<>]=?|==?) *)?(?P<value>{_NUMBER})(?: */ *(?P<second>{_NUMBER}))?"
    rf"(?: *(?P<unit>{_UNIT}))?"
)
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_SIGN_SPELLINGS = {"[≤≦⩽]|=<|< =": "<=", "[≥≧⩾]|=>|> =": ">="}


class Cell(NamedTuple):
    kind: Literal["untested", "call", "mapped", "flag", "measurement", "unknown"]
    """`mapped` is a call from the `results` option, and `flag` is 0, 1, TRUE or FALSE."""
    call: int = 0
    sign: str = ""
    """<, <=, >, >=, or empty for an exact value."""
    value: float = math.nan
    second_value: float = math.nan
    """The concentration of a combination's second drug."""
    method: str = ""
    """`mic` or `zone` if the cell has a unit."""
    decimal_mark: str = ""
    may_be_grouped: bool = False
    """Whether `decimal_mark` could also be a thousands separator, as in 2,000."""


def normalize_result(text: str) -> str:
    """Casefold `text`, and convert the variants of <= and >= to ASCII."""
    text = text.casefold()
    for pattern, sign in _SIGN_SPELLINGS.items():
        text = re.sub(pattern, sign, text)
    return text


def parse_unit(text: str) -> str | None:
    """Return `mic` for mg/L or µg/mL, `zone` for mm, and None for any other text."""
    text = text.casefold()
    if re.fullmatch(_UNIT, text) is None:
        return None
    return "zone" if text == "mm" else "mic"


def parse_result_mapping(result_mapping: Mapping[str, str]) -> dict[str, int]:
    """Return the call for each word of a mapping such as `{"NS": "R", "pending": "untested"}`."""
    calls = {}
    for word, call_name in result_mapping.items():
        call_name = call_name.upper() if len(call_name) == 1 else call_name.lower()
        require_choice("meaning of a result", call_name, _CALL_BY_NAME)
        calls[normalize_result(normalize_cell(word))] = _CALL_BY_NAME[call_name]
    return calls


def parse_cell(text: str, custom_calls: Mapping[str, int]) -> Cell:
    text = normalize_result(text)
    # A mapping for a censored value also applies where a unit column has added the unit.
    word = re.sub(rf"^([<>].*?) *(?:{_UNIT})$", r"\1", text) if text not in custom_calls else text
    if word in custom_calls:
        return Cell("mapped", custom_calls[word]) if custom_calls[word] else Cell("untested")
    if text in _CALL_AND_VALUE_BY_FLAG:
        return Cell("flag", _CALL_AND_VALUE_BY_FLAG[text][0], "", _CALL_AND_VALUE_BY_FLAG[text][1])
    text = text.strip("* ")  # An asterisk marks a call that an expert rule has changed.
    if text in _CALL_BY_WORD:
        return Cell("call", _CALL_BY_WORD[text]) if _CALL_BY_WORD[text] else Cell("untested")
    if (match := MEASUREMENT.search(text)) is None:
        return Cell("unknown")
    remainder = text[: match.start()] + text[match.end() :]
    if not remainder:
        return _parse_measurement(match)
    # A call may precede or follow the measurement: ">32 R", "S (0.5)".
    if call := _CALL_BY_WORD.get(remainder.strip(" ()[]*/,;:|")):
        return _parse_measurement(match)._replace(kind="call", call=call)
    return Cell("unknown")


def _parse_measurement(match: re.Match[str]) -> Cell:
    number = match["value"]
    may_be_grouped = _GROUPED_NUMBER.fullmatch(number) is not None
    # 1024 and 2048 are twofold dilutions, and 1.024 and 2.048 are not.
    if may_be_grouped and int(digits := re.sub("[.,]", "", number)).bit_count() == 1:
        number = digits
        may_be_grouped = False
    return Cell(
        "measurement",
        sign=(match["sign"] or "").lstrip("="),
        value=float(number.replace(",", ".")),
        second_value=float((match["second"] or "nan").replace(",", ".")),
        method=parse_unit(match["unit"] or "") or "",
        decimal_mark=re.sub("[^.,]", "", number),
        may_be_grouped=may_be_grouped,
    )
