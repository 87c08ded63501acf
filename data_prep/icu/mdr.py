"""Classification of an isolate as multidrug-resistant (MDR) from its antibiogram."""

import re
import tomllib
from collections.abc import Collection
from importlib.resources import files

MIN_MDR_CATEGORY_COUNT = 3
_RULES = tomllib.loads(files("data_prep.icu").joinpath("mdr.toml").read_text("utf-8"))
_MRSA_SCREEN = re.compile(r"^POSITIVE FOR METHICILLIN RESISTANT STAPH|\bMRSA POSITIVE")


def is_mdr(organism: str, not_susceptible: Collection[str]) -> bool:
    """Whether the isolate is MRSA or VRE, or has acquired non-susceptibility in 3+ categories."""
    if _MRSA_SCREEN.search(organism):
        return True
    acquired_agents = set(not_susceptible)
    for rule in _RULES["intrinsic"]:
        if re.search("|".join(rule["organisms"]), organism):
            acquired_agents -= set(rule["agents"])
    for group in _RULES["groups"].values():
        if re.search(group["pattern"], organism):
            category_count = sum(
                not acquired_agents.isdisjoint(category) for category in group["categories"]
            )
            return category_count >= MIN_MDR_CATEGORY_COUNT or not acquired_agents.isdisjoint(
                group.get("alone", ())
            )
    return False
