"""A worker as a Tune trainable."""

import os
import pickle
import time
from dataclasses import dataclass, replace
from typing import Any, override

import ray
from ray import tune
from threadpoolctl import threadpool_limits

from cluster.gpu_health import Gpu
from search.execution.dispatch import GpuReport
from search.execution.gpu_check import GpuCheck
from search.execution.worker import Worker
from search.storage.manifest import RunManifest
from search.storage.run_directory import RunDirectory
from search.study.messages import Request, TrialUpdate

IDLE_SECONDS = 0.5


@dataclass(frozen=True)
class WorkerConfig:
    """The configuration that a worker receives with each assignment."""

    requests: list[Request]
    device: str
    quarantined_gpus: set[Gpu]
    checked_gpu_types: set[str]


def create_trainable_class(
    manifest: RunManifest, data_ref: ray.ObjectRef, run_address: str, gpu_check: GpuCheck | None
) -> type[tune.Trainable]:
    class Trainable(tune.Trainable):
        @classmethod
        @override
        def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
            return tune.PlacementGroupFactory([config.get("resources", {"CPU": 1})])

        @override
        def setup(self, config: dict[str, Any]) -> None:
            run_directory = RunDirectory(run_address)
            run_directory.require_visible()  # The node may have joined after the preflight check.
            # Only equal requests share a process, so its device never changes.
            device = pickle.loads(config["worker_config"]).device
            self._worker = Worker(manifest, ray.get(data_ref), run_directory, device, may_exit=True)
            # A forked worker loaded its libraries before Ray set OMP_NUM_THREADS.
            threadpool_limits(self._worker.thread_count)
            self._is_checked = False
            self._is_gpu_faulty = False
            self._must_exit = False
            self.reset_config(config)

        @override
        def reset_config(self, new_config: dict[str, Any]) -> bool:
            self._worker_config: WorkerConfig = pickle.loads(new_config["worker_config"])
            self._may_train = self._worker_config.device == "cpu"
            self._is_idle = False
            self._worker.set_requests(self._worker_config.requests)
            return True

        @override
        def step(self) -> dict[str, Any]:
            if self._must_exit:
                os._exit(1)  # After a CUDA error, a normal exit can hang.
            payload = self._run_worker_step() if self._may_train else self._report_gpu()
            # As bytes, because Tune flattens and copies every value of a result.
            return {"payload": pickle.dumps(payload)}

        def _run_worker_step(self) -> dict[str, TrialUpdate]:
            updates = self._worker.run_step()
            self._must_exit = any(update.device_failed for update in updates.values())
            return updates

        def _report_gpu(self) -> GpuReport:
            assert gpu_check
            gpu = Gpu(ray.get_runtime_context().get_node_id(), str(ray.get_gpu_ids()[0]))
            if self._is_idle:
                time.sleep(IDLE_SECONDS)
            if self._is_gpu_faulty or gpu in self._worker_config.quarantined_gpus:
                self._is_idle = True
                return GpuReport(gpu, is_idle=True)
            gpu_type = None
            check = None
            if not self._is_checked:
                # If this GPU type has already passed the check, a few kernels are enough.
                gpu_type = gpu_check.cuda.get_gpu_type(0)
                is_checked_type = gpu_type in self._worker_config.checked_gpu_types
                check = (
                    replace(gpu_check, networks=[]) if is_checked_type else gpu_check
                ).run_on_device("cuda:0")
                self._is_checked = True
                self._is_gpu_faulty = bool(check.error)
            self._may_train = not self._is_gpu_faulty
            return GpuReport(gpu, self._is_gpu_faulty, gpu_type, check)

    return Trainable
