"""The Parquet dataset of ICU windows: writing it, and reading it into arrays."""

import hashlib
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.errors import format_truncated_list
from data_prep.icu.antibiotic_families import (
    NON_GROUPED,
    NOT_ANTIBIOTIC,
    VENTILATION,
    AntibioticFamilies,
)
from data_prep.icu.case_control_sampling import HOUR, sample_cases_and_controls
from data_prep.icu.rules import IcuRules
from data_prep.icu.windows import Events, build_windows
from data_prep.io.csv_output import write_csv
from data_prep.io.manifest import read_manifest, write_manifest
from data_prep.io.parquet import StoredTables
from data_prep.io.staging import stage_directory
from data_prep.splits import select_held_out_third

KIND = "ICU dataset"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class IcuManifest:
    anchor: str
    slots: int
    slot_hours: float
    channels: list[str]
    """The antibiotic families, then ventilation."""
    families: dict[str, str]
    simulated: bool
    rules: dict[str, object]
    flow: dict[str, int]
    splits: dict[str, dict[str, int]]
    notes: list[str]
    content_hash: str


@dataclass(frozen=True)
class Windows:
    exposure: np.ndarray
    """Windows × slots × channels, oldest slot first."""
    present: np.ndarray
    """Windows × slots. Absent slots come first."""
    mdr: np.ndarray
    unit: np.ndarray
    """The patient index of each window."""
    test: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Windows":
        return Windows(*(column[rows] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.mdr)


class IcuDataset:
    """A prepared directory of ICU windows. The constructor reads only the manifest.

    Args:
        path: the output directory of `prepare_icu` or `prepare_mimic`.
    """

    def __init__(self, path: str | Path) -> None:
        self._tables = StoredTables(path)
        manifest_fields = read_manifest(path, KIND, FORMAT_VERSION)
        self.path = Path(path).expanduser()
        self.manifest = IcuManifest(
            **{field.name: manifest_fields[field.name] for field in fields(IcuManifest)}
        )

    @cached_property
    def table(self) -> pa.Table:
        row_count = sum(split_counts["windows"] for split_counts in self.manifest.splits.values())
        with self._tables.open("windows", row_count) as file:
            return file.read()

    @cached_property
    def windows(self) -> Windows:
        exposure, present = (
            self.table[name].combine_chunks().flatten().to_numpy(zero_copy_only=False)
            for name in ("exposure", "present")
        )
        shape = self.table.num_rows, self.manifest.slots
        return Windows(
            exposure.reshape(*shape, -1),
            present.reshape(shape),
            self.table["mdr"].to_numpy(),
            self.table["unit"].to_numpy(),
            self.table["split"].to_numpy() == "test",
        )


def write_icu_dataset(events: Events, rules: IcuRules, output_directory: str | Path) -> IcuManifest:
    families = AntibioticFamilies.from_rules(rules)
    ends, flow, exclusion_reasons = sample_cases_and_controls(events, rules)
    exposure, present = build_windows(events, ends, families, rules.slots, rules.slot_hours)
    stays = events.stays.iloc[ends["stay"]].reset_index(drop=True)
    unit = pd.factorize(stays["patient"])[0]
    mdr = ends["mdr"].to_numpy()
    is_test = select_held_out_third(unit, mdr, rules.seed, 0)
    metadata = stays[["stay_id", "patient"]].assign(
        unit=unit,
        hours=(ends["end"] - stays["admitted"]) / HOUR,
        mdr=mdr,
        split=np.where(is_test, "test", "train"),
    )
    table = pa.Table.from_pandas(metadata, preserve_index=False)
    channels = [*families.names, VENTILATION]
    digest = hashlib.sha256(f"{rules.anchor} {rules.slot_hours:g} {channels}".encode())
    digest.update(metadata.to_csv(lineterminator="\n").encode())
    for name, array in (("exposure", exposure), ("present", present)):
        values = pa.FixedSizeListArray.from_arrays(pa.array(array.ravel()), array[0].size)
        table = table.append_column(name, values)
        digest.update(array.tobytes())

    manifest = IcuManifest(
        anchor=rules.anchor,
        slots=rules.slots,
        slot_hours=rules.slot_hours,
        channels=channels,
        families=families.by_drug,
        simulated=events.simulated,
        rules=asdict(rules) | {"families": rules.families and Path(rules.families).name},
        flow=flow,
        splits={
            split_name: {
                "patients": len(set(unit[row_mask])),
                "windows": int(row_mask.sum()),
                "cases": int(mdr[row_mask].sum()),
            }
            for split_name, row_mask in (("train", ~is_test), ("test", is_test))
        },
        notes=events.notes + _build_notes(events, families, rules),
        content_hash=digest.hexdigest(),
    )
    skipped = pd.DataFrame(
        {"id": events.stays["stay_id"][exclusion_reasons.index], "reason": exclusion_reasons}
    )
    with stage_directory(output_directory, KIND) as staging_directory:
        pq.write_table(table, staging_directory / "windows.parquet", write_page_checksum=True)
        write_csv(staging_directory / "skipped.csv", skipped)
        write_manifest(staging_directory, KIND, FORMAT_VERSION, asdict(manifest))
    return manifest


def _build_notes(events: Events, families: AntibioticFamilies, rules: IcuRules) -> list[str]:
    notes = []
    drug_counts = events.antibiotics["drug"].value_counts()
    for family, title in (
        (NON_GROUPED, "Non-grouped"),
        (NOT_ANTIBIOTIC, "Left out as not antibiotics"),
    ):
        if descriptions := [
            f"{drug} ({count:,})"
            for drug, count in drug_counts.items()
            if family in families.find_families(drug)
        ]:
            notes.append(f"{title}: {format_truncated_list(descriptions, 200)}.")
    if rules.anchor == "paper":
        notes.append(
            "The paper's anchor defines case and control windows by different rules, "
            "so a window's length and stage can reveal its class. "
            "Compare every score with the mask-only baseline."
        )
    return notes
