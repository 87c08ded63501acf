"""A search on logical GPUs: python -m tests.cluster.logical_gpus SPEC DATA RUN ADDRESS SETTINGS

Trials compute nothing, and record the GPU and process they ran on. Only CUDA calls are mocked.
"""

import json
import os
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import search
from amr_models.hardware.devices import choose_device
from amr_models.recommender.params import RecommenderParams
from amr_models.specialists.params import SpecialistParams
from benchmarks import sleeping
from search.spec.registry import TASKS
from tests.processes import wait_until

OUT_OF_MEMORY_TRIAL = 200
CUDA_ERROR_TRIAL = 300
CRASHING_TRIAL = 400
FIRST_CPU_TRIAL = 500
"""Values of `number`. Trials from `FIRST_CPU_TRIAL` up run on the CPU, like logistic regression."""
CUDA_ERROR = "CUDA error: an illegal memory access was encountered"


@dataclass
class LogicalCuda:
    faulty_device_id: str = ""
    """The id of a GPU that passes the initial check, and then fails in workers."""
    has_mismatch: bool = False

    def count_gpus(self):
        return 1

    def get_gpu_type(self, index):
        return "logical"

    def run_check(self, device, networks, shape, timed):
        problems = ["morgan: it differs"] if self.has_mismatch and networks else []
        error = (
            CUDA_ERROR if os.environ.get("CUDA_VISIBLE_DEVICES") == self.faulty_device_id else None
        )
        notes = ["morgan: the graph failed"] if networks else []
        outcome = {"error": error, "problems": problems, "notes": notes}
        return SimpleNamespace(device=device, name="Logical", memory=16e9, **outcome)


class RecordingSleeper(sleeping.Sleeper):
    def train_and_validate(self):
        import ray

        number = self.params.number
        log_path = Path(self.settings["log"])
        gpu_fraction = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
        is_first_attempt = (
            not log_path.exists() or f'"number": {number},' not in log_path.read_text()
        )
        device_id = "".join(map(str, ray.get_gpu_ids()))
        with log_path.open("a") as file:
            record = {
                "number": number,
                "gpu": device_id,
                "share": gpu_fraction,
                "process": os.getpid(),
            }
            print(json.dumps(record), file=file)
        wait_until(lambda: len(log_path.read_text().splitlines()) >= self.settings["barrier_size"])
        if number == OUT_OF_MEMORY_TRIAL and gpu_fraction < 1:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")
        if number == CUDA_ERROR_TRIAL and is_first_attempt:
            raise RuntimeError(CUDA_ERROR)
        if number == CRASHING_TRIAL:
            os._exit(1)
        return super().train_and_validate()


class RecordingTask(sleeping.SleepingTask):
    def load(self):
        return super().load()._replace(training=json.loads(sys.argv[5]))

    @staticmethod
    def create_trainer(settings, *_):
        RecordingSleeper.settings = settings
        return SimpleNamespace(create_replicates=RecordingSleeper)


@contextmanager
def patch_logical_gpus(implementation, cuda):
    """Mock CUDA, and register `implementation` (`module:class`) as the task `logical_gpu`."""

    def choose_mock_device(params, *arguments):
        equivalent_params = SpecialistParams(classifier="logistic")
        return choose_device(
            equivalent_params if params.number >= FIRST_CPU_TRIAL else RecommenderParams(),
            *arguments,
        )

    entry = TASKS["sleeping"]._replace(implementation=implementation)
    with ExitStack() as stack:
        stack.enter_context(patch.dict(TASKS, logical_gpu=entry))
        stack.enter_context(patch("search.execution.gpu_check.Cuda", lambda: cuda))
        stack.enter_context(patch("search.execution.devices.choose_device", choose_mock_device))
        stack.enter_context(
            patch("search.execution.devices.list_representative_networks", lambda *_: ["morgan"])
        )
        yield


if __name__ == "__main__":
    spec, dataset_path, run_directory, address, settings = sys.argv[1:]
    with patch_logical_gpus(
        "tests.cluster.logical_gpus:RecordingTask",
        LogicalCuda(json.loads(settings)["faulty_device_id"]),
    ):
        search.run(
            json.loads(spec) | {"task": "logical_gpu"}, dataset_path, run_directory, address=address
        )
