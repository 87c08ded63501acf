"""Keeping a run's leaderboard.csv up to date."""

import time
from collections.abc import Iterable
from typing import override

from data_prep.io.csv_output import format_csv
from search.loggers.base import Logger
from search.results.leaderboard import build_leaderboard
from search.storage.manifest import RunManifest
from search.storage.run_directory import RunDirectory
from search.trial import TrialResult

MAX_TIME_FRACTION = 0.01
"""The maximum fraction of the driver's time that rewriting the file may take."""


class LeaderboardLogger(Logger):
    def __init__(
        self, run_directory: RunDirectory, manifest: RunManifest, records: Iterable[TrialResult]
    ) -> None:
        self._run_directory = run_directory
        self._manifest = manifest
        self._next_write_time = 0.0
        self._records = {record.key: record for record in records}

    @override
    def on_resume(self, record: TrialResult) -> None:
        """Do nothing, since the constructor received all previous records."""

    @override
    def on_end(self, record: TrialResult) -> None:
        self._records[record.key] = record
        if time.monotonic() > self._next_write_time:
            self.write()

    def write(self) -> None:
        start_time = time.monotonic()
        table = build_leaderboard(self._manifest, list(self._records.values()))
        self._run_directory.publish_file("leaderboard.csv", format_csv(table))
        self._next_write_time = start_time + (time.monotonic() - start_time) / MAX_TIME_FRACTION
