"""Running trials sequentially in this process, where a debugger can inspect them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cluster.errors import ClusterError
from search.execution import gpu_check
from search.execution.devices import DeviceSelector
from search.execution.executor import record_execution_start
from search.execution.worker import Worker
from search.study.controller import SearchController


@contextmanager
def _restore_torch_settings() -> Iterator[None]:
    """Trainers change these for the whole process, which here is the caller's."""
    import torch

    thread_count = torch.get_num_threads()
    flushes_denormals = sys.float_info.min / 2 == 0  # torch has no getter for it.
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
        torch.set_flush_denormal(flushes_denormals)


@_restore_torch_settings()
def execute_in_process(controller: SearchController, poll: Callable[[], None]) -> None:
    task = controller.task
    run_directory = controller.run_directory
    devices = DeviceSelector(controller.manifest.spec, gpu_check.Cuda().count_gpus() > 0)
    uses_gpu = bool(controller.pending_count) and "cuda" in devices.used_devices
    if uses_gpu:
        check_result = gpu_check.GpuCheck.for_task(task, devices.list_gpu_networks()).run_on_device(
            "cuda:0"
        )
        gpu_check.require_passed(check_result, "this machine", run_directory.log_message)
    data = task.load()
    placement_description = (
        f"one at a time in this process, {'with a GPU' if uses_gpu else 'on the CPU'}"
    )
    record_execution_start(controller, 1, placement_description, devices)
    workers = {
        device: Worker(controller.manifest, data, run_directory, device)
        for device in ("cpu", "cuda")
    }
    while requests := controller.create_requests():
        worker = workers[devices.get_request_device(requests[0])]
        worker.set_requests(requests)
        _run_worker(worker, controller, poll)


def _run_worker(worker: Worker, controller: SearchController, poll: Callable[[], None]) -> None:
    should_continue = True
    while should_continue:
        should_continue = False
        for key, update in worker.run_step().items():
            if update.device_failed:
                raise ClusterError(
                    f"{update.error}\nThe GPU failed, and this process cannot use it again. The "
                    "same command resumes. Without --in-process, a search retries automatically."
                )
            should_continue |= controller.handle_update(key, update)
        poll()
