"""The journal that `optuna-dashboard` opens. It is rebuilt from the records at each start."""

import re
from pathlib import Path
from typing import override

from optuna.storages.journal import JournalFileBackend, JournalStorage

from data_prep.io.generated_file import create_backup
from search.loggers.base import Logger
from search.results.optuna_studies import OptunaStudies
from search.storage.manifest import RunManifest
from search.storage.run_directory import RunDirectory
from search.trial import TrialResult

JOURNAL_FILENAME = "journal.log"


class OptunaLogger(Logger):
    def __init__(
        self, run_directory: RunDirectory, manifest: RunManifest, local_directory: Path
    ) -> None:
        """`local_directory` is the journal's directory, or its local copy for a run on S3."""
        self._location = run_directory.optuna
        self._local_directory = local_directory
        journal = self._location / JOURNAL_FILENAME
        # Each line names its writer. A second writer is a user, who made notes in the dashboard.
        if len(set(re.findall(rb'"worker_id": ?"([\w-]{36})', journal.read() or b""))) > 1:
            run_directory.log_message(
                f"optuna/{JOURNAL_FILENAME} contains notes, "
                f"so it is backed up as {create_backup(journal).name}."
            )
        journal.write("")
        self._studies = OptunaStudies(
            manifest, JournalStorage(JournalFileBackend(f"{local_directory}/{JOURNAL_FILENAME}"))
        )

    @override
    def on_end(self, record: TrialResult) -> None:
        self._studies.add_trial(record)

    @override
    def flush(self) -> None:
        self._location.upload_directory(self._local_directory)
