"""A trial's memory, counted from the tensors that one step of its network allocates."""

from amr_models.hardware.devices import Network
from amr_models.hardware.harness import FitMemory, create_harness
from amr_models.hardware.synthetic_data import (
    DataShape,
    adapt_to_synthetic_data,
)
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.replicates import MAX_STREAMS
from amr_models.spectra.transform import Transform

SIZE_INDEPENDENT_PARAMS = {
    *("lr", "dropout", "weight_decay", "alpha", "gamma", "threshold"),
    *("max_epochs", "patience", "checks_per_epoch"),
}
"""Parameters that affect no tensor size, and are therefore left out of the cache key."""


class MemoryCounter:
    """Measures and caches the memory of each architecture, for one `DataShape`.

    A GPU step runs on the meta device, where nothing is allocated or computed. A CPU step depends
    on tensor values, so it is executed once. So is a plugin module that reads values.
    """

    def __init__(self, shape: DataShape | None = None) -> None:
        self._shape = shape or DataShape()
        self._cache: dict[tuple[str, bool], FitMemory] = {}

    def estimate_trial_bytes(
        self, params: Network, replicate_count: int, device: str, has_folds: bool = False
    ) -> int:
        """The peak bytes of a trial's tensors, without the dataset that all trials share.

        `has_folds` is true if each replicate has a separate split.
        """
        fit = self.measure_fit(params, device)
        stack_size = replicate_count if fit.is_stacked else 1
        table_bytes = fit.example_bytes * (
            replicate_count * (2 if fit.is_stacked else 1) if has_folds else 1
        )
        persistent_bytes = replicate_count * fit.persistent_bytes + table_bytes
        if isinstance(params, RecommenderParams):
            persistent_bytes += Transform.from_params(params).estimate_copy_bytes(
                self._shape.spectrum_count, self._shape.feature_count
            )
        if device == "cpu":
            return persistent_bytes + max(stack_size * fit.step_bytes, fit.validation_bytes)
        # CUDA's allocator keeps separate blocks for plain steps, each pool, and validation.
        pool_count = (
            (min(replicate_count, MAX_STREAMS) if fit.uses_parallel_streams else 1)
            if fit.is_captured
            else 0
        )
        return (
            persistent_bytes + (pool_count + 1) * stack_size * fit.step_bytes + fit.validation_bytes
        )

    def measure_fit(self, params: Network, device: str) -> FitMemory:
        params = adapt_to_synthetic_data(params)
        on_cpu = device == "cpu"
        key = repr((type(params), params.model_dump(exclude=SIZE_INDEPENDENT_PARAMS))), on_cpu
        if key not in self._cache:
            self._cache[key] = create_harness(params, self._shape).measure_fit(on_cpu)
        return self._cache[key]
