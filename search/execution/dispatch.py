"""Assigning requests to workers, and retrying them after machine failures. Independent of Ray."""

import time
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cluster.errors import ClusterError
from cluster.gpu_health import Gpu, GpuHealth
from cluster.machines import Resources
from cluster.placement import Placement, count_slots
from search.execution.devices import DeviceSelector
from search.execution.gpu_check import require_passed
from search.study.messages import Request, TrialRequest, TrialUpdate

if TYPE_CHECKING:
    from amr_models.hardware.check import DeviceCheck
    from search.study.controller import SearchController  # Workers need no Optuna.

MAX_FAILURES = 3
"""After this many worker or GPU failures, the trial is considered to be the cause."""
MAX_QUEUED_TRIALS = 4
"""The most trials queued for one device while the dispatcher seeks requests for the other."""


@dataclass
class Assignment:
    """One worker's requests. They are reassigned if that worker fails."""

    name: str
    requests: dict[str, Request]
    device: str
    resources: Resources = field(default_factory=dict)
    needs_more_memory: bool = False
    failure_count: int = 0
    gpu: Gpu | None = None
    start_time: int = 0
    """The value of `GpuHealth.logical_time` when the assignment started."""


@dataclass(frozen=True)
class GpuReport:
    """The status that a GPU worker reports before it trains."""

    gpu: Gpu
    is_idle: bool = False
    """The worker will not train, because its GPU is quarantined or failed the device check."""
    gpu_type: str | None = None
    check: "DeviceCheck | None" = None
    """A new process checks its GPU once."""


class Dispatcher:
    """Workers are identified by id. The `on_` methods return whether that worker continues.

    Ray cannot exclude a GPU from scheduling. A worker that is placed on a quarantined GPU therefore
    returns its requests and stays idle, so that its reservation blocks other trials.
    """

    def __init__(
        self,
        controller: "SearchController",
        placement: Placement,
        devices: DeviceSelector,
        checked_gpu_types: set[str],
    ) -> None:
        self._controller = controller
        self._placement = placement
        self._devices = devices
        self.checked_gpu_types = checked_gpu_types
        self.health = GpuHealth()
        self._queues: dict[str, deque[Assignment]] = {"cuda": deque(), "cpu": deque()}
        self._assignments: dict[str, Assignment] = {}
        self._idle_workers: dict[str, tuple[Gpu, Resources]] = {}
        self._exhausted_devices: set[str] = set()
        """The devices for which the controller has had no request since one last ended."""
        self._last_error: dict[Gpu, str] = {}
        self._logged_messages: set[str] = set()
        self._had_gpu = placement.machines.has_gpu
        self.is_finished = False

    def assign_requests(self, worker_id: str) -> Assignment | None:
        """Return an assignment for a new worker, or None if there is no request or capacity."""
        self._refresh_machines()
        if not self._assignments:
            self._exhausted_devices.clear()
        for device in self._queues:
            while self._may_start(device) and (assignment := self._pop_assignment(device)):
                if self._reserve_resources(assignment):
                    assignment.gpu = None
                    assignment.start_time = self.health.logical_time
                    self._assignments[worker_id] = assignment
                    return assignment
        if not self._assignments and any(self._queues.values()):
            return self.assign_requests(worker_id)
        self.is_finished = not self._assignments
        return None

    def on_gpu_report(self, worker_id: str, report: GpuReport) -> bool:
        if worker_id in self._idle_workers:
            if stays_idle := report.gpu in self.health.quarantined_gpus and not self.is_finished:
                self._require_usable_gpu()
            else:
                del self._idle_workers[worker_id]
            return stays_idle
        assignment = self._assignments[worker_id]
        if report.check and report.check.error:
            self.health.mark_gpu_faulty(report.gpu)
            self._last_error[report.gpu] = report.check.error
        elif report.check and report.gpu_type and report.gpu_type not in self.checked_gpu_types:
            require_passed(report.check, self._get_node_name(report.gpu), self._log_once)
            self.checked_gpu_types.add(report.gpu_type)
        if not report.is_idle and report.gpu not in self.health.quarantined_gpus:
            assignment.gpu = report.gpu
            return True
        self._requeue_assignment(worker_id)
        if report.is_idle:
            self._idle_workers[worker_id] = report.gpu, assignment.resources
            if report.gpu in self.health.quarantined_gpus:
                self._log_once(f"No longer using {self._format_gpu_failure(report.gpu)}")
        return report.is_idle

    def on_updates(self, worker_id: str, updates: dict[str, TrialUpdate]) -> bool:
        assignment = self._assignments[worker_id]
        device_error = next(
            (update.error for update in updates.values() if update.device_failed), None
        )
        should_retry = not assignment.needs_more_memory and any(
            update.out_of_memory for update in updates.values()
        )
        for key, update in updates.items():
            if not (update.device_failed or (should_retry and update.out_of_memory)):
                self._forward_update(assignment, key, update)
        if device_error:
            self._handle_worker_failure(worker_id, device_error, "Its GPU failed")
            return True  # The worker exits at its next step. Tune would reuse a stopped worker.
        if should_retry:
            assignment.needs_more_memory = True
            self._requeue_assignment(worker_id)
        elif not assignment.requests:
            if assignment.gpu and any(update.checks for update in updates.values()):
                self.health.record_success(assignment.gpu)
            del self._assignments[worker_id]
        return worker_id in self._assignments

    def on_worker_exit(self, worker_id: str, error: str) -> None:
        self._idle_workers.pop(worker_id, None)
        if not (assignment := self._assignments.get(worker_id)):
            return
        if any(map(_is_past_deadline, assignment.requests.values())):
            # The worker has exited to end a native call. Neither the trial nor the GPU failed.
            self._log_once("A worker was terminated because its fit exceeded the time budget.")
            self.on_updates(
                worker_id, {key: TrialUpdate(deadline_exceeded=True) for key in assignment.requests}
            )
        else:
            # Tune does not report whether the OOM killer ended the process, so assume that it did.
            assignment.needs_more_memory = True
            self._handle_worker_failure(worker_id, error, "Its worker died")

    @property
    def _reserved_resources(self) -> list[Resources]:
        return [resources for _, resources in self._idle_workers.values()]

    def _may_start(self, device: str) -> bool:
        may_have_requests = (
            device in self._devices.used_devices and device not in self._exhausted_devices
        )
        if not (may_have_requests or self._queues[device]):
            return False
        running_resources = [assignment.resources for assignment in self._assignments.values()]
        return not running_resources or self._placement.has_capacity(
            device == "cuda", running_resources, self._reserved_resources
        )

    def _pop_assignment(self, device: str) -> Assignment | None:
        queue = self._queues[device]
        other_queue = self._queues["cpu" if device == "cuda" else "cuda"]
        while not queue and sum(map(_has_trial_request, other_queue)) < MAX_QUEUED_TRIALS:
            if not (requests := self._fetch_requests(device)):
                self._exhausted_devices.add(device)
                break
            request_device = self._devices.get_request_device(requests[0])
            requests_by_key = {request.key: request for request in requests}
            self._queues[request_device].append(
                Assignment(requests[0].key, requests_by_key, request_device)
            )
        return queue.popleft() if queue else None

    def _fetch_requests(self, device: str) -> list[Request]:
        """Prefer requests for `device`. Otherwise take any, since some for it may follow them."""
        get_requests = self._controller.create_requests
        devices = self._devices
        if len(devices.used_devices) == 1:
            return get_requests()
        return (
            get_requests(lambda point: devices.get_trial_device(point) == device) or get_requests()
        )

    def _reserve_resources(self, assignment: Assignment) -> bool:
        """Set the resources. A trial that is too large for every node is marked as failed."""
        task = self._controller.task
        on_gpu = assignment.device == "cuda"
        tensor_bytes = max(
            task.estimate_memory(request.params, assignment.device)
            for request in assignment.requests.values()
        )
        try:
            assignment.resources = self._placement.compute_request(
                tensor_bytes, on_gpu, assignment.needs_more_memory, self._reserved_resources
            )
        except ClusterError as error:
            self._mark_requests_failed(assignment, str(error))
        return bool(assignment.requests)

    def _forward_update(self, assignment: Assignment, key: str, update: TrialUpdate) -> None:
        if not self._controller.handle_update(key, update):
            del assignment.requests[key]
            self._exhausted_devices.clear()

    def _requeue_assignment(self, worker_id: str) -> None:
        assignment = self._assignments.pop(worker_id)
        self._queues[assignment.device].appendleft(assignment)

    def _handle_worker_failure(self, worker_id: str, error: str, summary: str) -> None:
        assignment = self._assignments[worker_id]
        cause = error.strip().rpartition("\n")[2]
        if assignment.gpu:
            self._last_error[assignment.gpu] = cause
        if not assignment.gpu or self.health.record_failure(
            assignment.gpu, assignment.name, assignment.start_time
        ):
            assignment.failure_count += 1
        has_no_gpu_left = (
            assignment.gpu and assignment.failure_count > 1 and not self._has_usable_gpu()
        )
        if assignment.failure_count < MAX_FAILURES and not has_no_gpu_left:
            self._requeue_assignment(worker_id)
            return
        del self._assignments[worker_id]
        self.health.mark_trial_faulty(assignment.name)
        self._require_usable_gpu()
        self._mark_requests_failed(
            assignment, f"{error}\n{summary} {assignment.failure_count} times: {cause}"
        )

    def _mark_requests_failed(self, assignment: Assignment, error: str) -> None:
        for key in list(assignment.requests):
            self._forward_update(
                assignment, key, TrialUpdate(state="failed", error=error, device=assignment.device)
            )

    def _has_usable_gpu(self) -> bool:
        """Return whether a healthy GPU remains on a node where idle workers leave capacity."""
        quarantined_gpus = self.health.quarantined_gpus
        gpu_assignments = [
            assignment for assignment in self._assignments.values() if assignment.device == "cuda"
        ]
        request = (
            gpu_assignments[0].resources
            if gpu_assignments
            else self._placement.compute_request(0, on_gpu=True)
        )
        for node in self._placement.machines.nodes:
            reserved = [
                resources
                for gpu, resources in self._idle_workers.values()
                if gpu.node_id == node.id
            ]
            available = {
                name: amount - sum(reservation.get(name, 0) for reservation in reserved)
                for name, amount in node.resources.items()
            }
            available["GPU"] = node.gpu_count - sum(
                gpu.node_id == node.id for gpu in quarantined_gpus
            )
            if count_slots(request, available):
                return True
        # If the GPUs are gone because their nodes left, others may join.
        live_node_ids = {node.id for node in self._placement.machines.nodes}
        return not any(gpu.node_id in live_node_ids for gpu in quarantined_gpus)

    def _require_usable_gpu(self) -> None:
        if self.health.quarantined_gpus and not self._has_usable_gpu():
            raise ClusterError(
                "No working GPU is left. "
                f"{self._format_gpu_failure(min(self.health.quarantined_gpus))}\n"
                "Finished trials are kept, and the same command resumes. `amr-search check` tests "
                "the GPUs, and resources.gpus=0 searches without them."
            )

    def _refresh_machines(self) -> None:
        machines = self._placement.machines
        machines.refresh_nodes()
        if not self._had_gpu and machines.has_gpu:
            self._log_once(
                "A node with GPUs has joined. This search began without any, so it stays on the "
                "CPU. To use them, stop it and run the same command again."
            )

    def _format_gpu_failure(self, gpu: Gpu) -> str:
        return (
            f"GPU {gpu.device_id} on {self._get_node_name(gpu)}, "
            f"which failed: {self._last_error[gpu]}"
        )

    def _get_node_name(self, gpu: Gpu) -> str:
        nodes = self._placement.machines.nodes
        return next((str(node) for node in nodes if node.id == gpu.node_id), gpu.node_id[:6])

    def _log_once(self, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            self._controller.run_directory.log_message(message)


def _is_past_deadline(request: Request) -> bool:
    deadline = request.deadline if isinstance(request, TrialRequest) else None
    return deadline is not None and time.time() > deadline


def _has_trial_request(assignment: Assignment) -> bool:
    return any(isinstance(request, TrialRequest) for request in assignment.requests.values())
