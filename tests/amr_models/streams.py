"""Mock streams that emulate a GPU's on the CPU."""

from typing import override

from amr_models.training.cuda_graph import Stream


class ReplayingStream(Stream):
    """As in a CUDA graph, capturing runs nothing, and a replay sees only the captured inputs."""

    captures = True

    def __init__(self):
        self.capture_count = self.replay_count = 0

    @override
    def capture_graph(self, step, generators):
        def replay():
            self.replay_count += 1
            step()

        self.capture_count += 1
        return replay


class FailingCaptureStream(ReplayingStream):
    @override
    def capture_graph(self, step, generators):
        self.capture_count += 1
        raise RuntimeError("operation not permitted when stream is capturing\nSecond line.")


def use_streams(monkeypatch, create_stream):
    """Patch `open_stream` to call `create_stream` for networks that a GPU would capture."""

    def open_stream(device, stream_index=0, captures=True):
        return create_stream() if captures else Stream()

    for module in ("recommender.replicates", "icu.trainer"):
        monkeypatch.setattr(f"amr_models.{module}.open_stream", open_stream)
