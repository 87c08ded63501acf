"""`prepare icu`: the four event tables, as CSV or Parquet."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from data_prep.errors import InputError, format_truncated_list, require_path, suggest_closest_match
from data_prep.icu.dataset import IcuManifest, write_icu_dataset
from data_prep.icu.rules import IcuRules
from data_prep.icu.windows import Events
from data_prep.splits import mask_placeholder_ids
from data_prep.tables.dates import parse_times
from data_prep.tables.reader import TABLE_SUFFIXES, find_column, raise_for_invalid_cells, read_table

OPEN_END_TIME = pd.Timestamp("9999-01-01")
_DATE_ONLY_HINT = (
    "With only the day, a drug that was started after a culture could seem to come before it. "
    "Where the time is unknown, write 23:59 for drugs and ventilation, and 00:01 for cultures."
)
_BOOLEAN_BY_TEXT = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "positive"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", "negative"), False),
}


def prepare_icu(folder: str | Path, out: str | Path, rules: IcuRules | None = None) -> IcuManifest:
    """Write a dataset of ICU windows from four event tables.

    Args:
        folder: the directory with `stays`, `antibiotics`, `ventilation` and `cultures`, as CSV or
            Parquet.
        out: the output directory.
        rules: the cohort and window parameters; by default `IcuRules()`.
    """
    return write_icu_dataset(read_events(folder), rules or IcuRules(), out)


def read_events(directory: str | Path) -> Events:
    reader = _EventTableReader(require_path("directory of event tables", directory))
    stays = reader.read_stays()
    antibiotics = reader.read_intervals("antibiotics", ["drug"], end_is_optional=True)
    ventilation = reader.read_intervals("ventilation")
    return Events(stays, antibiotics, ventilation, reader.read_cultures(stays), reader.simulated)


def read_ongoing_events(
    directory: str | Path, prediction_time: str | None
) -> tuple[Events, pd.Timestamp | None]:
    """Read events for prediction: without cultures, and allowing open stays and ventilations.

    Also return `prediction_time`, parsed in the time zone convention of the events.
    """
    reader = _EventTableReader(
        require_path("directory of event tables", directory), allow_open_intervals=True
    )
    stays = reader.read_stays()
    antibiotics = reader.read_intervals("antibiotics", ["drug"], end_is_optional=True)
    events = Events(
        stays, antibiotics, reader.read_intervals("ventilation"), pd.DataFrame(), reader.simulated
    )
    return events, None if prediction_time is None else reader.parse_timestamp(prediction_time)


class _EventTableReader:
    def __init__(self, directory: Path, allow_open_intervals: bool = False) -> None:
        self._allow_open_intervals = allow_open_intervals
        self._files = [
            path for path in directory.glob("[!.]*") if path.suffix.lower() in TABLE_SUFFIXES
        ]
        self._directory = directory
        self.simulated = False
        self._has_time_zone: bool | None = None

    def read_stays(self) -> pd.DataFrame:
        path, table = self._read_table("stays", ["patient_id", "admitted", "discharged"])
        raise_for_invalid_cells(
            path, table["stay_id"], table["stay_id"].duplicated(), "is listed twice."
        )
        # Midnight is allowed here: stay bounds cannot change the order of an event and a culture.
        stays = self._parse_intervals(path, table, "admitted", "discharged", allow_midnights=True)
        # A stay with a placeholder patient id is treated as a separate patient.
        patient = mask_placeholder_ids(table["patient_id"]).str.casefold()
        # Spreadsheets drop leading zeros, so `007` and `7` are one patient.
        patient_keys = patient.str.replace(r"^0+(?=\d+$)", "", regex=True)
        patient = patient.groupby(patient_keys).transform("min")
        stays["patient"] = patient.fillna("stay " + table["stay_id"])
        stays["stay_id"] = table["stay_id"]
        stays = stays.sort_values("stay_id", ignore_index=True)
        self._stay_ids = pd.Index(stays["stay_id"])
        return stays

    def read_intervals(
        self, name: str, extra_columns: Sequence[str] = (), end_is_optional: bool = False
    ) -> pd.DataFrame:
        required = (
            [*extra_columns, "start"] if end_is_optional else [*extra_columns, "start", "end"]
        )
        path, table = self._read_table(name, required, optional=["end"])
        if end_is_optional:
            end = table.get("end", table["start"])
            table["end"] = end.where(end != "", table["start"])
        spans = self._parse_intervals(path, table, "start", "end")
        for column in extra_columns:
            raise_for_invalid_cells(
                path, table[column], table[column] == "", f"under {column} is empty."
            )
            spans[column] = table[column]
        return spans.assign(stay=self._get_stay_indices(path, table))

    def read_cultures(self, stays: pd.DataFrame) -> pd.DataFrame:
        path, table = self._read_table("cultures", ["sampled", "mdr"])
        mdr = table["mdr"].str.lower().map(_BOOLEAN_BY_TEXT)
        raise_for_invalid_cells(path, table["mdr"], mdr.isna(), "under mdr is not 1, 0, yes or no.")
        patient = stays["patient"].to_numpy()[self._get_stay_indices(path, table)]
        return self._parse_time_columns(path, table, ["sampled"]).assign(
            patient=patient, mdr=mdr.astype(bool)
        )

    def parse_timestamp(self, text: str) -> pd.Timestamp:
        try:
            time = pd.Timestamp(datetime.fromisoformat(text))
        except ValueError:
            raise InputError(
                f"The time '{text}' is not in ISO 8601 format, such as 2024-03-01T08:00."
            ) from None
        if (time.tz is not None) != bool(self._has_time_zone):
            requirement = "a time zone, such as +01:00" if self._has_time_zone else "no time zone"
            raise InputError(f"The time '{text}' needs {requirement}, like those in the tables.")
        return time.tz_convert(None) if self._has_time_zone else time

    def _read_table(
        self, name: str, required: Sequence[str], optional: Sequence[str] = ()
    ) -> tuple[Path, pd.DataFrame]:
        paths = [path for path in self._files if path.stem.lower() == name]
        if len(paths) != 1:
            hint = suggest_closest_match(f"{name}.csv", (path.name for path in self._files))
            description = (
                f"has {format_truncated_list(paths)}"
                if paths
                else f"has no {name}.csv or {name}.parquet.{hint}"
            )
            raise InputError(f"'{self._directory}' {description} It needs one table of {name}.")
        path = paths[0]
        table = read_table(path, ["stay_id"])
        names = dict.fromkeys(("stay_id", *required, *optional, "simulated"))
        header_by_column = {name: find_column(table.columns, [name], path) for name in names}
        for column in required:
            if header_by_column[column] is None:
                raise InputError(
                    f"'{path}' has no column "
                    f"{column}.{suggest_closest_match(column, table.columns)}"
                )
        self.simulated |= header_by_column["simulated"] is not None
        table = pd.DataFrame(
            {name: table[header] for name, header in header_by_column.items() if header}
        )
        # A column of integers that passed through a float type is written as 1001.0.
        for column in table.columns.intersection(["stay_id", "patient_id"]):
            table[column] = table[column].replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
        raise_for_invalid_cells(
            path, table["stay_id"], table["stay_id"] == "", "under stay_id is empty."
        )
        return path, table

    def _get_stay_indices(self, path: Path, table: pd.DataFrame) -> pd.Series:
        stay = pd.Series(self._stay_ids.get_indexer(table["stay_id"]), table.index)
        raise_for_invalid_cells(path, table["stay_id"], stay < 0, "is not in the table of stays.")
        return stay

    def _parse_intervals(
        self, path: Path, table: pd.DataFrame, start: str, end: str, allow_midnights: bool = False
    ) -> pd.DataFrame:
        is_open = (table[end] == "") & self._allow_open_intervals
        table = table.assign(**{end: table[end].mask(is_open, table[start])})
        times = self._parse_time_columns(path, table, [start, end], allow_midnights)
        times.loc[is_open, end] = OPEN_END_TIME
        raise_for_invalid_cells(
            path, table[end], times[end] < times[start], f"under {end} is before its {start}."
        )
        return times

    def _parse_time_columns(
        self, path: Path, table: pd.DataFrame, columns: list[str], allow_midnights: bool = False
    ) -> pd.DataFrame:
        """Parse time columns together, so that one can resolve another's day/month ambiguity."""
        for column in columns:
            raise_for_invalid_cells(
                path, table[column], table[column] == "", f"under {column} is empty."
            )
        cells = pd.concat([table[column] for column in columns])
        times = parse_times(cells, path)
        times_of_day = times["clock"].to_numpy().reshape(len(columns), -1)
        for column, column_times in zip(columns, times_of_day, strict=True):
            is_date_only = pd.Series(np.isnan(column_times))
            raise_for_invalid_cells(
                path, table[column], is_date_only, f"has no time of day. {_DATE_ONLY_HINT}"
            )
            if not allow_midnights and _has_excess_midnights(column_times, times_of_day):
                raise InputError(
                    f"'{path}' has midnight in {np.sum(column_times == 0):,} of its "
                    f"{len(column_times):,} times under {column}, so these seem to be dates with "
                    f"no time of day. {_DATE_ONLY_HINT}"
                )
        has_time_zone = times["zoned"]
        if self._has_time_zone is None and len(has_time_zone):
            self._has_time_zone = bool(has_time_zone.iloc[0])
        description = (
            "has no time zone, and other times do."
            if self._has_time_zone
            else "has a time zone, and others do not."
        )
        raise_for_invalid_cells(
            path,
            cells,
            has_time_zone != self._has_time_zone,
            f"{description} Specify a time zone for all times or for none.",
        )
        instants = times["instant"].to_numpy().reshape(len(columns), -1)
        return pd.DataFrame(instants.T, table.index, columns)


def _has_excess_midnights(column_times: np.ndarray, table_times: np.ndarray) -> bool:
    """Whether a column has so many midnights that its values must be dates without times.

    Doses follow a schedule, so a real midnight can be as frequent as the most frequent other time.
    """
    midnight_count = np.sum(column_times == 0)
    if midnight_count == len(column_times):
        return bool(midnight_count > 1 or (midnight_count == 1 and not table_times.any()))
    max_other_count = np.unique(column_times[column_times != 0], return_counts=True)[1].max()
    return bool(midnight_count > 2 * max_other_count + 1)
