"""Running trials on Ray: a private instance on this machine, or a cluster."""

import time
from collections.abc import Callable

from cluster.machines import Machines
from cluster.placement import Placement, Workload
from cluster.preflight import check_nodes
from cluster.session import PreparedRay, put_in_object_store, ray_session
from search.execution.devices import DeviceSelector
from search.execution.dispatch import Dispatcher
from search.execution.executor import record_execution_start
from search.execution.gpu_check import GpuCheck, get_min_gpu_memory, require_passed
from search.execution.runtime_env import PACKAGE_PATHS, count_array_bytes, list_worker_requirements
from search.storage.run_directory import RunDirectory
from search.study.controller import SearchController


def execute_on_ray(
    address: str | None,
    prepared_ray: PreparedRay | None,
    controller: SearchController,
    poll: Callable[[], None],
) -> None:
    spec = controller.manifest.spec
    task = controller.task
    log_message = controller.run_directory.log_message
    data = task.load()
    data_bytes = count_array_bytes(data)
    with ray_session(address, PACKAGE_PATHS, data_bytes, prepared_ray):
        from search.execution.trainable import create_trainable_class
        from search.execution.tune import run_tune

        machines = Machines.from_ray(is_elastic=address is not None)
        _wait_for_node(machines, log_message, poll)
        if address is not None:  # A private Ray shares the driver's libraries and storage.
            probe = RunDirectory(controller.run_directory.root).check_access
            check_nodes(machines.nodes, list_worker_requirements(spec), probe)

        devices = DeviceSelector(spec, machines.has_gpu)
        upcoming_points = controller.get_pending_params()
        test_only_workload = Workload(len(upcoming_points), 0, data_bytes)
        workload = (
            devices.compute_workload(upcoming_points, data_bytes)
            if controller.pending_count
            else test_only_workload
        )
        gpu_check = None
        node_checks = []
        if "cuda" in devices.used_devices:
            gpu_check = GpuCheck.for_task(task, devices.list_gpu_networks())
        if gpu_check and workload.gpu_trial_count:
            node_checks = gpu_check.run_on_cluster(machines.nodes, per_node=False, poll=poll)
            for node_check in node_checks:
                require_passed(node_check.result, str(node_check.node), log_message)
        gpu_memory = get_min_gpu_memory(node_check.result for node_check in node_checks)
        placement = Placement(spec.resources, machines, workload, gpu_memory)
        if controller.pending_count:
            # Estimating memory is slow, so only the costliest trial is validated at this point.
            costliest_point = max(upcoming_points, key=task.estimate_cost)
            device = devices.get_trial_device(costliest_point)
            placement.compute_request(
                task.estimate_memory(costliest_point, device), device == "cuda"
            )
        record_execution_start(controller, placement.cpus_per_trial, placement, devices)

        run_address = controller.run_directory.root.address
        trainable = create_trainable_class(
            controller.manifest, put_in_object_store(data), run_address, gpu_check
        )
        del data  # The only copy is now the one that the workers share.
        checked_gpu_types = {node_check.gpu_type for node_check in node_checks}
        run_tune(trainable, Dispatcher(controller, placement, devices, checked_gpu_types), poll)


def _wait_for_node(
    machines: Machines, log_message: Callable[[str], object], poll: Callable[[], None]
) -> None:
    """Devices and thread counts are chosen once, so at least one node type must be known."""
    if not machines.node_types:
        log_message("The cluster has no CPUs for trials yet: waiting for nodes to join.")
    while not machines.node_types:
        time.sleep(0.2)
        poll()
        machines.refresh_nodes()
