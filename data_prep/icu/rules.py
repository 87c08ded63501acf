"""Parameters of the ICU cohort and its windows. Imports no heavy libraries."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from data_prep.errors import InputError, require_choice
from data_prep.options import Anchor

MAX_SLOTS = 1000
MAX_CONTROLS = 100


@dataclass(frozen=True)
class IcuRules:
    anchor: Anchor = "risk-set"
    """`risk-set`: a control window ends at its case's onset. `paper`: it starts at admission."""
    slots: int = 14
    """The number of time slots in a window."""
    slot_hours: float = 12
    """The duration of a slot, in hours."""
    min_hours: float = 48
    """Exclude cases whose culture was sampled fewer than this many hours after admission."""
    controls: int = 5
    """The number of controls for each case, under risk-set sampling."""
    cultured_controls: bool = False
    """Draw controls only from stays in which a culture was sampled."""
    extended: bool = False
    """Use separate families for vancomycin, macrolides, early cephalosporins and others."""
    families: str | Path | None = None
    """A `drug, family` table that extends or overrides the built-in table."""
    seed: int = 0
    """The random seed of the control sampling and the test split."""

    def __post_init__(self) -> None:
        require_choice("anchor", self.anchor, get_args(Anchor))
        limits = {
            "slots": (1, MAX_SLOTS),
            "slot_hours": (0.1, 1000),
            "min_hours": (0.1, 10_000),
            "controls": (1, MAX_CONTROLS),
            "seed": (0, 2**31),
        }
        for name, (minimum, maximum) in limits.items():
            if not minimum <= getattr(self, name) <= maximum:
                raise InputError(
                    f"{name} must be {minimum} to {maximum:,}; got {getattr(self, name)}."
                )
