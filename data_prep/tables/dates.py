"""Parsing dates and times, rejecting an ambiguous order of day and month."""

from pathlib import Path

import pandas as pd

from data_prep.tables.reader import raise_for_invalid_cells

_TIME_PATTERN = (
    r"[T ,]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[AaPp][Mm])? ?(?P<zone>Z|UTC|(?P<sign>[-+])(?P<zone_h>\d\d):?(?P<zone_m>\d\d)?)?$"
)
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *(f"%d.%m.{year}" for year in ("%Y", "%y")),
    *(
        separator.join((*order, year))
        for separator in "/-"
        for order in (("%d", "%m"), ("%m", "%d"))
        for year in ("%Y", "%y")
    ),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%d%b%Y"),
)


def parse_dates(cells: pd.Series, path: Path) -> pd.Series:
    """Parse text cells indexed by line. One format must match all of them; blanks become NaT."""
    date_texts = cells.str.replace(_TIME_PATTERN, "", regex=True)
    distinct_texts = date_texts[date_texts != ""].drop_duplicates()
    stripped_texts = distinct_texts.str.strip(" ,")
    candidates = [
        pd.to_datetime(stripped_texts, format=date_format, errors="coerce")
        for date_format in _DATE_FORMATS
    ]
    # strptime accepts 24 as a four-digit year.
    candidates = [candidate.where(candidate.dt.year >= 1900) for candidate in candidates]
    dates = max(candidates, key=pd.Series.count)
    raise_for_invalid_cells(
        path,
        distinct_texts,
        dates.isna(),
        "is not a date in the column's format. Write it YYYY-MM-DD.",
    )
    for candidate in candidates:
        if candidate.notna().all():
            raise_for_invalid_cells(
                path,
                distinct_texts,
                candidate != dates,
                "can be read day first or month first. Write it YYYY-MM-DD.",
            )
    return pd.to_datetime(date_texts.map(dict(zip(distinct_texts, dates, strict=True)))).astype(
        "M8[us]"
    )


def parse_times(cells: pd.Series, path: Path) -> pd.DataFrame:
    """Parse dates with times of day, from text cells indexed by line.

    Returns each cell's `instant` (in UTC if it has a time zone), whether it is `zoned`, and its
    `clock`: the seconds since midnight as written, or NaN for a date without a time.
    """
    parts = cells.str.extract(_TIME_PATTERN)
    numbers = parts[["hour", "minute", "second", "zone_h", "zone_m"]].astype(float).fillna(0)
    meridiem = parts["half"].astype(object).fillna("").str.lower()
    hour = numbers["hour"].where(meridiem == "", numbers["hour"] % 12 + 12 * (meridiem == "pm"))
    local_seconds = 3600 * hour + 60 * numbers["minute"] + numbers["second"]
    offset_seconds = 3600 * numbers["zone_h"] + 60 * numbers["zone_m"]
    seconds = local_seconds - offset_seconds.where(parts["sign"] != "-", -offset_seconds)
    instants = parse_dates(cells, path) + pd.to_timedelta(seconds, unit="s")
    return pd.DataFrame(
        {
            "instant": instants.astype("M8[us]"),
            "zoned": parts["zone"].notna(),
            "clock": local_seconds.where(parts["hour"].notna()),
        }
    )
