"""The device that each trial of a search uses, and the reason for it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import cycle, islice
from random import Random

from amr_models.hardware.devices import DeviceChoice, Network, choose_device
from cluster.placement import Workload
from search.spec.axes import Axis
from search.spec.schema import Spec
from search.spec.space import Point
from search.study.messages import Request, TrialRequest

SAMPLE_COUNT = 500


class DeviceSelector:
    """Shared by the executors and `plan`, so that they choose the same devices."""

    def __init__(self, spec: Spec, has_gpu: bool) -> None:
        self._spec = spec
        self._has_gpu = has_gpu
        self._is_gpu_requested = None if spec.resources.gpus is None else spec.resources.gpus > 0
        self._may_use_gpu = has_gpu if self._is_gpu_requested is None else self._is_gpu_requested
        self._choices: dict[str, DeviceChoice] = {}

    def get_trial_device(self, point: Point) -> str:
        return self._get_choice(point).device if self._may_use_gpu else "cpu"

    def get_request_device(self, request: Request) -> str:
        """Only training benefits from a GPU, so test requests run on the CPU."""
        return self.get_trial_device(request.params) if isinstance(request, TrialRequest) else "cpu"

    @cached_property
    def used_devices(self) -> set[str]:
        """The devices that any of the spec's trials use."""
        return set(map(self.get_trial_device, self._points)) if self._may_use_gpu else {"cpu"}

    def list_gpu_networks(self) -> list[Network]:
        """Return a few networks that together cover every choice of the GPU trials."""
        gpu_points = [point for point in self._points if self.get_trial_device(point) == "cuda"]
        return list_representative_networks(self._spec, gpu_points)

    def compute_workload(self, trials: Sequence[Point], data_bytes: float) -> Workload:
        if "cuda" not in self.used_devices:
            return Workload(len(trials), 0, data_bytes)
        gpu_trial_count = sum(self.get_trial_device(point) == "cuda" for point in trials)
        if self._spec.sampler != "grid":  # Any trial that is not sampled yet may be a network.
            gpu_trial_count = len(trials)
        return Workload(len(trials), gpu_trial_count, data_bytes)

    def list_reasons(self) -> list[str]:
        """Return a phrase per device and reason, such as "the CPU, because there is no GPU"."""
        choice_counts = Counter(map(self._get_choice, self._points))
        device_names = {"cpu": "the CPU", "cuda": "the GPU"}
        return [
            f"{device_names[choice.device]}, because {choice.reason}"
            for choice, _ in choice_counts.most_common()
        ]

    def format_explanation(self) -> str | None:
        """Return a message for the user if there is a GPU that some trials do not use."""
        if not self._has_gpu or "cpu" not in self.used_devices:
            return None
        return f"Trials run on {'; or on '.join(self.list_reasons())}."

    @cached_property
    def _points(self) -> list[Point]:
        return list(_iter_covering_points(self._spec))

    def _get_choice(self, point: Point) -> DeviceChoice:
        if (key := repr(point)) not in self._choices:
            params = self._spec.create_configuration(point)
            self._choices[key] = choose_device(params, self._has_gpu, self._is_gpu_requested)
        return self._choices[key]


def list_representative_networks(
    spec: Spec, points: Sequence[Point] | None = None
) -> list[Network]:
    """Return a few of the spec's configurations that together cover all its choices."""
    from amr_models.hardware.check import select_covering_networks

    candidate_points = _iter_covering_points(spec) if points is None else points
    return select_covering_networks(spec.create_configuration(point) for point in candidate_points)


def _iter_covering_points(spec: Spec) -> Iterator[Point]:
    """Yield the grid or, for a sampled space, enough samples to cover every choice."""
    space = spec.search_space
    rng = Random(0)
    if spec.sampler == "grid":
        yield from (point for group in space.groups.values() for point in space.get_grid(group))
        return

    def sample_value(name: str, axis: Axis) -> object:
        if isinstance(axis, list):
            return rng.choice(axis)
        # Small networks are fast to check. `low + 1` is for kernel sizes, which must be odd.
        return rng.choice([axis.low, min(axis.low + 1, axis.high)])

    for group in islice(cycle(space.groups.values()), SAMPLE_COUNT + len(space.groups)):
        with suppress(ValueError):
            yield space.build_point(group, sample_value)
