"""TensorBoard: a run for each configuration, written as its checks arrive."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import override

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import metadata, plugin_data_pb2, summary_v2
from tensorboard.plugins.hparams.api_pb2 import STATUS_FAILURE, STATUS_SUCCESS
from tensorboard.summary.writer.record_writer import RecordWriter

from amr_models.training.protocol import ValidationResult
from data_prep.io.location import S3Location
from search.loggers.base import Logger
from search.storage.manifest import RunManifest
from search.storage.run_directory import RunDirectory
from search.trial import TrialConfig, TrialResult


class TensorBoardLogger(Logger):
    """Steps are validation checks, which is what ASHA's rungs count."""

    def __init__(
        self, run_directory: RunDirectory, manifest: RunManifest, local_directory: Path
    ) -> None:
        """`local_directory` is the log directory, or its local copy for a run on S3."""
        self._run_directory = run_directory
        self._local_directory = local_directory
        self.spec = manifest.spec
        # TensorBoard reads a run's files in name order, and never rereads an earlier file.
        self._filename = f"events.out.tfevents.{time.time_ns()}.{manifest.id}"
        self._filename_pattern = rf"events\.out\.tfevents\.\d+\.{manifest.id}"
        self._logged_trial_names = set(run_directory.tensorboard.list_names())
        tag_suffix = f" ({', '.join(manifest.tags.values())})" if manifest.tags else ""
        self._metric = metric = manifest.spec.metric
        display_names = {
            f"val/{metric}_best": f"best {metric}{tag_suffix}",
            "train/loss": "training loss",
            "train/steps": "steps",
            "trial/complete": "complete",
        }
        # The HParams tab puts the scores after the parameters, so constants would hide them.
        space = self.spec.search_space
        self._hparam_names = (
            space.varying or space.names[:1] or list(next(space.iterate_example_points()))[:1]
        )
        experiment = summary_v2.hparams_config_pb(
            [summary_v2.HParam(name) for name in self._hparam_names],
            [summary_v2.Metric(tag, display_name=name) for tag, name in display_names.items()],
        )
        self._append_events("", [Event(summary=experiment)])

    @override
    def on_start(self, trial: TrialConfig) -> None:
        if trial.name in self._logged_trial_names:  # A restarted trial logs all its checks again.
            trial_location = self._run_directory.tensorboard / trial.name
            for name in trial_location.list_names(self._filename_pattern):
                (trial_location / name).remove_file()
            if isinstance(trial_location, S3Location):
                (self._local_directory / trial.name / self._filename).unlink(missing_ok=True)
        self._logged_trial_names.add(trial.name)
        hparams = {name: trial.params[name] for name in self._hparam_names if name in trial.params}
        self._append_events(trial.name, [Event(summary=summary_v2.hparams_pb(hparams, trial.name))])

    @override
    def on_resume(self, record: TrialResult) -> None:
        if record.name not in self._logged_trial_names:
            self.on_start(record)
            self.on_checks(record, 1, self._run_directory.read_validations(record.key))
            self.on_end(record)

    @override
    def flush(self) -> None:
        self._run_directory.tensorboard.upload_directory(self._local_directory)

    @override
    def on_checks(
        self, trial: TrialConfig, first_step: int, checks: Sequence[ValidationResult]
    ) -> None:
        events = []
        for step, check in enumerate(checks, first_step):
            scalars = {
                f"val/{self._metric}_best": fmean(check.best),
                f"val/{self._metric}": fmean(check.scores),
                "train/loss": check.loss,
                "train/steps": check.steps,
            } | {f"val_replicates/{index}": score for index, score in enumerate(check.scores)}
            events.append(_create_scalar_event(step, scalars))
        self._append_events(trial.name, events)

    @override
    def on_end(self, record: TrialResult) -> None:
        status = STATUS_SUCCESS if record.has_score else STATUS_FAILURE
        session_end_info = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
        summary_metadata = metadata.create_summary_metadata(
            plugin_data_pb2.HParamsPluginData(session_end_info=session_end_info)
        )
        end_value = Summary.Value(
            tag=metadata.SESSION_END_INFO_TAG,
            metadata=summary_metadata,
            tensor=metadata.NULL_TENSOR,
        )
        completion_event = _create_scalar_event(
            len(record.values), {"trial/complete": record.state == "complete"}
        )
        self._append_events(
            record.name, [completion_event, Event(summary=Summary(value=[end_value]))]
        )

    def _append_events(self, run_name: str, events: Sequence[Event]) -> None:
        (self._local_directory / run_name).mkdir(parents=True, exist_ok=True)
        with (self._local_directory / run_name / self._filename).open("ab") as file:
            header_events = [] if file.tell() else [Event(file_version="brain.Event:2")]
            for event in (*header_events, *events):
                event.wall_time = time.time()
                RecordWriter(file).write(event.SerializeToString())


def _create_scalar_event(step: int, scalars: dict[str, float]) -> Event:
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
    return Event(step=step, summary=Summary(value=values))
