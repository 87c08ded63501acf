"""EUCAST's MIC breakpoints, as `benchmarks/eucast_agreement.py` verified and stored them."""

import tomllib
from importlib.resources import files

from data_prep.drugs.catalogue import Drug
from data_prep.errors import InputError, format_truncated_list
from data_prep.labels.breakpoints import Breakpoint, BreakpointTable, compute_drug_key

EUCAST_PREFIX = "eucast-"


def load_eucast_table(name: str, drug_index: dict[str, Drug]) -> BreakpointTable:
    """Load the bundled table for a `name` such as `eucast-16` or `eucast-16.0`."""
    resources = {
        resource.name.removesuffix(".toml"): resource
        for resource in files("data_prep.labels").joinpath("eucast_tables").iterdir()
        if resource.name.endswith(".toml")
    }
    requested_version = name.lower().removeprefix(EUCAST_PREFIX).removeprefix("v")
    for version in sorted(resources, key=float, reverse=True):
        if requested_version in (version, version.partition(".")[0]):
            limits_by_organisms = tomllib.loads(resources[version].read_text("utf-8"))
            rows = (
                Breakpoint(
                    (organisms,), compute_drug_key(drug, drug_index), "mic", susceptible, resistant
                )
                for organisms, limits_by_drug in limits_by_organisms.items()
                for drug, (susceptible, resistant) in limits_by_drug.items()
            )
            return BreakpointTable(f"EUCAST {version}", rows)
    available_names = format_truncated_list(
        EUCAST_PREFIX + version for version in sorted(resources, key=float)
    )
    raise InputError(
        f"There is no table {name}. Only versions that were verified against a second source are "
        f"included: {available_names}. For another version, give --breakpoints a file with the "
        "columns species, drug, s_le and r_gt."
    )
