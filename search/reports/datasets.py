"""Terminal summaries of the datasets that `prepare` writes."""

from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from data_prep.errors import format_truncated_list
from search.reports.terminal import render_table

if TYPE_CHECKING:
    from data_prep.icu.dataset import IcuManifest
    from data_prep.spectra.dataset import Manifest


def render_icu_dataset(manifest: "IcuManifest") -> RenderableType:
    window_count = sum(sizes["windows"] for sizes in manifest.splits.values())
    kind = "simulated windows" if manifest.simulated else "windows"
    title = (
        f"Wrote {window_count:,} {kind} of {manifest.slots} slots "
        f"of {manifest.slot_hours:g} h (anchor: {manifest.anchor})."
    )
    split_rows = [
        (split_name, *(f"{count:,}" for count in sizes.values()))
        for split_name, sizes in manifest.splits.items()
    ]
    return Group(
        Text(title, "bold"),
        render_table(
            ["cohort flow", ""], ((step, f"{count:,}") for step, count in manifest.flow.items())
        ),
        "",
        render_table(["split by patient", "patients", "windows", "cases"], split_rows),
        *map(Text, manifest.notes),
    )


def render_dataset(manifest: "Manifest") -> RenderableType:
    counts = manifest.counts
    kind = "simulated spectra" if manifest.simulated else "spectra"
    title = (
        f"Wrote {counts['spectra']:,} {kind} and {counts['labels']:,} label triplets for "
        f"{counts['drugs']:,} drugs (recipe: {manifest.recipe})."
    )
    drug_rows = [
        (drug, f"{sizes['tested']:,}", f"{sizes['resistant']:,}")
        for drug, sizes in manifest.drug_counts.items()
    ]
    split_rows = [
        (split_name, f"{sizes['spectra']:,}", f"{sizes['labels']:,}")
        for split_name, sizes in manifest.splits.items()
    ]
    return Group(
        Text(title, "bold"),
        *_render_column_roles(manifest),
        render_table(["drug", "tested", "resistant"], drug_rows),
        "",
        Text(f"Split by {manifest.split_unit}: {manifest.split_method}."),
        render_table(["split", "spectra", "labels"], split_rows),
        *map(Text, manifest.notes),
    )


def _render_column_roles(manifest: "Manifest") -> list[RenderableType]:
    """Return a line per column role. Columns that match their drug's name share one line."""
    from data_prep.tables.columns import COLUMN_NAMES_BY_ROLE
    from data_prep.tables.reader import normalize_name

    columns_by_role: dict[str, list[str]] = {}
    for name, role in manifest.columns.items():
        is_drug_name = (
            normalize_name(name) == normalize_name(role) and role not in COLUMN_NAMES_BY_ROLE
        )
        columns_by_role.setdefault("drugs of these names" if is_drug_name else role, []).append(
            name
        )
    lines = [
        Text(f"  {format_truncated_list(columns, 100)} -> {role}")
        for role, columns in columns_by_role.items()
    ]
    return ["Columns were taken for:", *lines, ""] if lines else []
