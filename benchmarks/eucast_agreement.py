"""Compare two independent transcriptions of a EUCAST table, and store the limits that agree.

    python -m benchmarks.eucast_agreement eucast_v16.0.yaml clinical_breakpoints.txt

The first file is from the Python package maldiamrkit (`data/breakpoints/eucast/`). The second is
from the R package AMR (`data-raw/datasets/`), which takes its limits from WHONET.
"""

import math
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from ruamel.yaml import YAML

from data_prep.drugs.catalogue import build_drug_index
from data_prep.labels.breakpoints import Breakpoint, BreakpointTable, compute_drug_key
from data_prep.labels.eucast import load_eucast_table

LABELS_DIRECTORY = Path(__file__).parents[1] / "data_prep" / "labels"
AMR_CODES = tomllib.loads(Path(__file__).with_name("amr_codes.toml").read_text("utf-8"))
KNOWN_DRUGS = build_drug_index()
OFF_SCALE_MIC = 0.001
VERSION_YEAR_OFFSET = 2010
ROW_NAME = re.compile(
    r"(?P<drug>[A-Za-z -]+?)[\d,]*?(?: (?P<route>iv|oral)[\d,]*?)?(?: ?\([^)]*\)[\d,]*?)*"
    r"(?:,(?!\d)(?P<organisms>.*))?"
)
"""Such as "Cefuroxime oral (uncomplicated UTI only), E. coli". Digits are footnote marks."""
GENERAL_USE = r"other than|all indications|systemic|non-|other indications"
METHICILLIN_MARKERS = ("oxacillin", "cefoxitin")
"""EUCAST gives these staphylococcal limits in footnotes, which only AMR transcribes."""


def compute_preference(use: str, is_oral: bool) -> int:
    """Intravenous use for any infection comes first, then oral use, then particular infections."""
    is_particular = bool(use) and not re.search(GENERAL_USE, use, re.I)
    return 2 * is_particular + is_oral


def parse_maldiamrkit_rows(rows: list[dict]) -> Iterator[tuple[Breakpoint, str]]:
    """Each row for therapy, with its drug's name as written."""
    for row in rows:
        name = ROW_NAME.fullmatch(" ".join(row["drug"].split()))
        if name is None:
            continue
        use = "".join(re.findall(r"\((?!except|group)[^)]*\)", name[0]))
        if re.search("screen|prophylaxis only", use):
            continue
        members = (name["organisms"] or "").replace(use, "").strip()
        members = re.sub(r"groups A, C and$", r"\g<0> G", members)  # The source lost the G.
        yield (
            Breakpoint(
                (" ".join(row["species"].split()), members),
                compute_drug_key(name["drug"], KNOWN_DRUGS),
                "mic",
                row["s_le"],
                row["r_gt"],
                preference=compute_preference(use, name["route"] == "oral"),
            ),
            name["drug"],
        )


def read_amr_rows(path: Path, year: int) -> Iterator[Breakpoint]:
    table = pd.read_csv(path, sep="\t").fillna({"site": ""})
    table = table.query(f"guideline == 'EUCAST {year}' and type == 'human' and method == 'MIC'")
    for row in table[table["mo"].isin(AMR_CODES["organisms"])].itertuples():
        drug = compute_drug_key(AMR_CODES["drugs"].get(row.ab, row.ab), KNOWN_DRUGS)
        if row.site == "Screen" and drug not in METHICILLIN_MARKERS:
            continue
        use = re.sub(r"(Intravenous|Oral)(, )?", "", row.site)
        yield Breakpoint(
            (AMR_CODES["organisms"][row.mo],),
            drug,
            "mic",
            max(row.breakpoint_S, OFF_SCALE_MIC),
            row.breakpoint_R,
            preference=compute_preference(use, "Oral" in row.site),
        )


def compute_dilutions(row: Breakpoint | None) -> tuple[int, int] | None:
    """The limits as twofold steps, so that 0.06 equals 0.064."""
    return row and (round(math.log2(row.susceptible)), round(math.log2(row.resistant)))


def format_limits(row: Breakpoint | None) -> str:
    return f"[{row.susceptible:g}, {row.resistant:g}]" if row else "none"


def list_species() -> list[str]:
    """The common species, and each one that AMR has a row for."""
    table = tomllib.loads((LABELS_DIRECTORY / "species.toml").read_text("utf-8"))
    listed = [name for name in AMR_CODES["organisms"].values() if re.fullmatch(r"\w+ \w+", name)]
    listed = [name for name in listed if name not in table["groups"]]
    return sorted({*table["species"], *table["codes"].values(), *listed})


def main(maldiamrkit_path: Path, amr_path: Path) -> None:
    source = YAML(typ="safe").load(maldiamrkit_path)
    version = source["version"]
    drug_names = dict(parse_maldiamrkit_rows(source["rows"]))
    amr_rows = list(read_amr_rows(amr_path, VERSION_YEAR_OFFSET + int(float(version))))
    first_table = BreakpointTable(version, drug_names)
    amr_table = BreakpointTable(version, amr_rows)
    drugs = sorted({row.drug for row in drug_names})
    pairs = [(species, drug) for species in list_species() for drug in drugs]

    # A row is kept if the sources agree for every species that it applies to.
    agreements = defaultdict(list)
    for species, drug in pairs:
        if row := first_table.find_breakpoint(species, drug, "mic"):
            amr_row = amr_table.find_breakpoint(species, drug, "mic")
            agreements[row].append(compute_dilutions(row) == compute_dilutions(amr_row))
            if not agreements[row][-1]:
                print(f"{species}, {drug}: {format_limits(row)}, AMR {format_limits(amr_row)}")
    verified_rows = {
        row: name for row, name in drug_names.items() if all(agreements.get(row, [False]))
    }
    print(f"{len(verified_rows)} of {len(agreements)} rows agree.")
    for row in amr_rows:
        if row.drug in METHICILLIN_MARKERS and "taphylococc" in row.organisms[0]:
            verified_rows[row] = row.drug.capitalize()

    sections = defaultdict(list)
    for row, name in verified_rows.items():
        sections[row.organisms[-1] or row.organisms[0]].append(f'"{name}" = {format_limits(row)}\n')
    text = f"# EUCAST {version}: [S <=, R >] in mg/L. Written by benchmarks/eucast_agreement.py.\n"
    text += "".join(f'\n["{name}"]\n{"".join(lines)}' for name, lines in sections.items())
    (LABELS_DIRECTORY / "eucast_tables" / f"{version}.toml").write_text(text, "utf-8")

    # Dropping a specific row must not expose a general row with other limits.
    stored_table = load_eucast_table(f"eucast-{version}", KNOWN_DRUGS)
    stored_rows = {
        pair: row for pair in pairs if (row := stored_table.find_breakpoint(*pair, "mic"))
    }
    for pair, row in stored_rows.items():
        for table in (first_table, amr_table):
            assert compute_dilutions(row) == compute_dilutions(
                table.find_breakpoint(*pair, "mic")
            ), pair
    print(f"{len(stored_rows):,} species-drug pairs have the same limits in both sources.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
