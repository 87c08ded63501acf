"""`prepare mimic`: MIMIC-IV as PhysioNet publishes it, a block of each file at a time."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from data_prep.errors import InputError, require_path
from data_prep.icu.dataset import IcuManifest, write_icu_dataset
from data_prep.icu.mdr import is_mdr
from data_prep.icu.rules import IcuRules
from data_prep.icu.windows import Events
from data_prep.io.parallel import track_progress

INVASIVE_VENTILATION_ITEM_ID = "225792"
_CULTURE_TEST = r"(?i)cultur|screen|^tissue$|^R/O "
_NOT_A_CULTURE = r"(?i)viral|virus|PCR|antigen|antibody|reagin|smear|stain|preparation|serolog"
_CANCELLED_COMMENT = r"(?i)^\W*test (?:cancell?ed|not performed)"


def prepare_mimic(
    folder: str | Path, out: str | Path, rules: IcuRules | None = None
) -> IcuManifest:
    """Write a dataset of ICU windows from MIMIC-IV.

    Args:
        folder: the directory that contains MIMIC-IV's `hosp` and `icu`.
        out: the output directory.
        rules: the cohort and window parameters; by default `IcuRules()`.
    """
    return write_icu_dataset(read_mimic(folder), rules or IcuRules(), out)


def read_mimic(directory: str | Path) -> Events:
    root = require_path("MIMIC-IV directory", directory)
    notes: list[str] = []

    def read_table(
        name: str, columns: dict[str, str], items: list[str] | None = None
    ) -> pd.DataFrame:
        blocks = [
            block if items is None else block.filter(pc.is_in(block["itemid"], pa.array(items)))
            for block in _read_blocks(root, name, list(columns))
        ]
        return pa.concat_tables(blocks).to_pandas().rename(columns=columns)

    def drop_invalid_intervals(
        table: pd.DataFrame, name: str, start: str, end: str
    ) -> pd.DataFrame:
        # Users cannot correct MIMIC, so its few invalid rows are dropped and counted.
        is_valid = table[start] <= table[end]
        if not is_valid.all():
            notes.append(
                f"Excluded {(~is_valid).sum():,} rows of {name} whose end is missing or too early."
            )
        return table[is_valid]

    columns = {"stay_id": "stay_id", "subject_id": "patient", "intime": "admitted"}
    stays = read_table("icu/icustays", columns | {"outtime": "discharged"})
    stays = drop_invalid_intervals(stays, "icustays", "admitted", "discharged").sort_values(
        "stay_id", ignore_index=True
    )
    items = read_table("icu/d_items", {name: name for name in ("itemid", "label", "category")})
    drug_by_item = items[items["category"] == "Antibiotics"].set_index("itemid")["label"]

    def read_intervals(name: str, item_ids: list[str]) -> pd.DataFrame:
        columns = {"stay_id": "stay_id", "itemid": "item", "starttime": "start", "endtime": "end"}
        table = drop_invalid_intervals(
            read_table(f"icu/{name}", columns, item_ids), name, "start", "end"
        )
        table = table.assign(stay=pd.Index(stays["stay_id"]).get_indexer(table["stay_id"]))
        return table[table["stay"] >= 0]

    antibiotics = read_intervals("inputevents", list(drug_by_item.index))
    antibiotics["drug"] = antibiotics["item"].map(drug_by_item)
    ventilation = read_intervals("procedureevents", [INVASIVE_VENTILATION_ITEM_ID])
    return Events(stays, antibiotics, ventilation, _read_cultures(root, stays, notes), notes=notes)


def _read_cultures(root: Path, stays: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Return one row per specimen, keyed by patient and time because MIMIC records no stay."""
    column_names = ["subject_id", "micro_specimen_id", "chartdate", "charttime", "test_name"]
    column_names += ["org_name", "isolate_num", "ab_name", "interpretation"]
    patients = pa.array(stays["patient"].unique(), pa.string())
    specimens = []
    agents_by_isolate: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for block in _read_blocks(root, "hosp/microbiologyevents", [*column_names, "comments"]):
        rows = block.filter(pc.is_in(block["subject_id"], patients)).to_pandas()
        organism_rows = rows.loc[rows["org_name"] != "", ["micro_specimen_id", *column_names[5:]]]
        for specimen, organism, isolate_number, agent, result in organism_rows.to_numpy():
            agents_by_isolate[specimen, organism, isolate_number].update(
                [agent] if result in ("R", "I") else []
            )
        specimens.append(rows.loc[_is_culture(rows), column_names[:4]].drop_duplicates())
    table = pd.concat(specimens).drop_duplicates()
    mdr_specimens = {
        isolate[0] for isolate, agents in agents_by_isolate.items() if is_mdr(isolate[1], agents)
    }
    mdr = table["micro_specimen_id"].isin(mdr_specimens)
    if date_only_count := (mdr & table["charttime"].isna()).sum():
        notes.append(
            f"{date_only_count:,} MDR cultures have no time of day, and are assigned to midnight."
        )
    sampled = table["charttime"].fillna(table["chartdate"])
    return pd.DataFrame({"patient": table["subject_id"], "sampled": sampled, "mdr": mdr})


def _is_culture(rows: pd.DataFrame) -> pd.Series:
    """Whether each row is a completed culture or screen, or otherwise shows a bacterial isolate."""
    tests = rows["test_name"]
    organisms = rows["org_name"]
    is_culture_test = tests.str.contains(_CULTURE_TEST) & ~tests.str.contains(_NOT_A_CULTURE)
    is_cancelled = (organisms == "CANCELLED") | (
        (organisms == "") & rows["comments"].str.contains(_CANCELLED_COMMENT)
    )
    # An MRSA-positive PCR makes a case, so it must count although nothing was cultured.
    is_mdr_result = organisms.isin([name for name in organisms.unique() if is_mdr(name, ())])
    return (is_culture_test & ~is_cancelled) | (rows["ab_name"] != "") | is_mdr_result


def _read_blocks(root: Path, name: str, columns: list[str]) -> Iterator[pa.Table]:
    uncompressed_path = root / f"{name}.csv"
    path = (
        uncompressed_path
        if uncompressed_path.exists()
        else require_path("MIMIC-IV table", root / f"{name}.csv.gz")
    )
    column_types = {
        column: pa.timestamp("us") if column.endswith(("time", "date")) else pa.string()
        for column in columns
    }
    try:
        with csv.open_csv(
            path,
            csv.ReadOptions(block_size=2**22),
            csv.ParseOptions(newlines_in_values=True),
            csv.ConvertOptions(column_types=column_types, include_columns=columns),
        ) as reader:
            yield reader.schema.empty_table()
            for batch in track_progress(reader, None, name):
                yield pa.Table.from_batches([batch])
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"'{path}' is damaged, or not MIMIC-IV's: {error}") from None
