"""Running training steps: directly on the CPU, and as CUDA graphs on a GPU."""

import gc
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import override

import torch
from torch import Tensor

Replay = Callable[[], None]


class CaptureWarning(UserWarning):
    """A step could not be captured as a CUDA graph, and runs operation by operation."""


class Stream:
    """A sequence of steps on a device. This base class runs them synchronously, for the CPU."""

    captures = False
    failure: str | None = None
    """The error message of a failed capture. It disables further captures on this stream."""

    def wait_for_setup(self) -> None:
        """Make the steps that follow wait for the work that set them up."""

    def make_current(self) -> AbstractContextManager:
        return nullcontext()

    def wait_for_steps(self) -> None:
        """Return when all queued steps have run."""

    def capture_graph(
        self, step: Callable[[], None], generators: Sequence[torch.Generator]
    ) -> Replay:
        """Record the step without running it."""
        raise NotImplementedError


class CudaStream(Stream):
    """Graphs on one stream never run at the same time, so they share one pool of memory.

    That is safe because a step keeps nothing that it allocates: it updates older tensors in place.
    """

    def __init__(self, device: torch.device, stream_index: int, captures: bool) -> None:
        self.captures = captures
        self._stream = _get_torch_stream(device, stream_index)
        self._pool = torch.cuda.graph_pool_handle()
        self._latest_graph: torch.cuda.CUDAGraph | None = None  # Keeps the pool alive.

    @override
    def wait_for_setup(self) -> None:
        self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))

    @override
    def make_current(self) -> AbstractContextManager:
        return torch.cuda.stream(self._stream)

    @override
    def wait_for_steps(self) -> None:
        self._stream.synchronize()

    @override
    def capture_graph(
        self, step: Callable[[], None], generators: Sequence[torch.Generator]
    ) -> Replay:
        # `torch.cuda.graph` would leave its stream current if the capture failed.
        self.wait_for_steps()
        torch.cuda.empty_cache()  # The pool cannot use memory that plain steps have cached.
        graph = torch.cuda.CUDAGraph()
        device_index = self._stream.device.index
        if torch.__version__ < "2.14":  # Later graphs find their generators by themselves.
            for generator in generators:
                graph.register_generator_state(generator)
        all_generators = [*generators, torch.cuda.default_generators[device_index]]
        states = [generator.clone_state() for generator in all_generators]
        gc_was_enabled = gc.isenabled()
        gc.disable()  # Destroying an old graph would invalidate the capture.
        try:
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                step()
            except BaseException:
                with suppress(RuntimeError):  # The step's exception is the root cause.
                    graph.capture_end()
                raise
            graph.capture_end()
        except BaseException:
            # An invalidated capture can leave the generators and the allocator in capture mode.
            graph.reset()
            for generator, state in zip(all_generators, states, strict=True):
                generator.graphsafe_set_state(state)
            with suppress(RuntimeError):  # Raised where torch has already ended it.
                torch._C._cuda_endAllocateToPool(device_index, self._pool)
                torch._C._cuda_releasePool(device_index, self._pool)
            raise
        finally:
            if gc_was_enabled:
                gc.enable()
        self._latest_graph = graph
        return graph.replay


@cache
def _get_torch_stream(device: torch.device, stream_index: int) -> torch.cuda.Stream:
    """Trials reuse streams, because cuBLAS keeps a workspace for each one that it has seen."""
    return torch.cuda.Stream(device)


def open_stream(device: torch.device, stream_index: int = 0, captures: bool = True) -> Stream:
    return CudaStream(device, stream_index, captures) if device.type == "cuda" else Stream()


def run_steps(steps_by_stream: Mapping[Stream, Iterator[object]]) -> None:
    """Exhaust each stream's iterator, which queues a step for each item, and wait for the steps.

    Streams are served round-robin, so that a GPU overlaps them. Nothing is left queued after an
    error, so the caller is always free to release what the steps use.
    """
    pending = dict(steps_by_stream)
    sentinel = object()
    try:
        for stream in steps_by_stream:
            stream.wait_for_setup()
        while pending:
            for stream, steps in list(pending.items()):
                with stream.make_current():
                    if next(steps, sentinel) is sentinel:
                        del pending[stream]
    finally:
        for stream in steps_by_stream:
            stream.wait_for_steps()


class GraphRunner:
    """Runs a step eagerly the first time, and then as a graph if its stream captures.

    A capturable step has static shapes, never synchronises with the host, and reads all varying
    inputs from tensors.
    """

    def __init__(self, stream: Stream, generators: Sequence[torch.Generator] = ()) -> None:
        self._stream = stream
        self._generators = generators
        self._replay: Replay | None = None
        self._inputs: list[Tensor] = []

    def run(self, step: Callable[..., None], *inputs: Tensor) -> None:
        if self._replay:
            for static_input, new_input in zip(self._inputs, inputs, strict=True):
                static_input.copy_(new_input)
            self._replay()
            return
        step(*inputs)  # This is also the warm-up that a capture needs.
        if self._stream.captures and not self._stream.failure:
            self._try_capture(step, [tensor.clone() for tensor in inputs])

    def _try_capture(self, step: Callable[..., None], inputs: list[Tensor]) -> None:
        try:
            self._replay = self._stream.capture_graph(lambda: step(*inputs), self._generators)
            self._inputs = inputs
        except RuntimeError as error:
            self._stream.wait_for_steps()  # Raises if the device itself has failed.
            reason = str(error).strip().partition("\n")[0]
            self._stream.failure = (
                f"The step could not be captured as a CUDA graph ({reason}). Training continues "
                "with plain steps, which are slower."
            )
            warnings.warn(self._stream.failure, CaptureWarning, stacklevel=1)
