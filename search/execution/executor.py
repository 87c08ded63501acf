"""The start-up step that all executors share."""

from search.execution.devices import DeviceSelector
from search.study.controller import SearchController


def record_execution_start(
    controller: SearchController,
    thread_count: int,
    placement_description: object,
    devices: DeviceSelector,
) -> None:
    """Record the trials' thread count in the manifest, and log what is about to run."""
    controller.manifest = controller.manifest.with_thread_count(thread_count)
    controller.run_directory.write_manifest(controller.manifest)
    spec = controller.manifest.spec
    if not controller.pending_count:
        action = "Testing the winners"
    elif spec.is_open_ended:
        action = "Running trials"
    else:
        action = f"Running {controller.pending_count:,} trials"
    budget_suffix = (
        f" within {spec.time_budget}" if spec.time_budget and controller.pending_count else ""
    )
    controller.run_directory.log_message(f"{action}{budget_suffix}: {placement_description}.")
    if controller.pending_count and (explanation := devices.format_explanation()):
        controller.run_directory.log_message(explanation)
