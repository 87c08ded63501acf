"""Every registered network's GPU step, on the meta device, which needs no GPU."""

from functools import cache
from typing import override

import pytest
import torch
from torch.utils._pytree import tree_map_only

from amr_models.hardware.synthetic_data import (
    DataShape,
    generate_random_spectra,
    generate_random_windows,
    get_catalogue_drugs,
)
from amr_models.icu.params import IcuParams
from amr_models.icu.trainer import IcuTrainer
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.counting import ResourceCounter, iter_tensors
from amr_models.training.cuda_graph import GraphRunner
from amr_models.training.losses import LOSSES
from tests.amr_models.networks import NETWORKS, format_network_id

SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view"}
UNSTACKED_OPERATIONS = 76
"""Operation count of one fit's step with `morgan`, when each seed had a separate graph."""


class CaptureMode(ResourceCounter):
    """Fails on what a CUDA graph cannot record, and lists the calls that it would record."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.operation_count = 0
        """Operations that launch a GPU kernel. Views and allocations are excluded."""
        self.traffic_bytes = 0
        """Bytes of those operations' inputs and outputs."""

    @override
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        inputs = [*iter_tensors([args, kwargs])]
        is_integer_indexing = func is torch.ops.aten.index.Tensor and all(
            index.dtype == torch.long for index in inputs[1:]
        )
        assert is_integer_indexing or not SYNCHRONIZING_TAGS & set(func.tags), (
            f"{func} waits for a value"
        )
        target = (kwargs or {}).get("device") or torch.device("meta")
        on_device = target.type == "meta" and all(tensor.is_meta for tensor in inputs)
        assert on_device, f"{func} uses the CPU"
        shapes = tree_map_only(torch.Tensor, lambda tensor: tensor.shape, args)
        self.calls.append((func, shapes))
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if not (func.is_view or func.overloadpacket.__name__ in NO_KERNEL):
            self.operation_count += 1
            self.traffic_bytes += sum(tensor.nbytes for tensor in iter_tensors([inputs, result]))
        return result


def test_capture_mode_counts_kernels_but_not_views():
    tensor = torch.ones(1000, device="meta")
    with CaptureMode() as mode:
        (tensor[:500] * 2 + 1).add_(1).view(2, -1)
    assert (mode.operation_count, mode.traffic_bytes) == (3, 12_000)


def record_steps(train):
    """Runs `train`, and returns a `Capture` of each step but the warm-up."""
    steps = []

    def run(runner, step, *inputs):
        steps.append(CaptureMode() if steps else ResourceCounter())
        with steps[-1]:
            step(*inputs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GraphRunner, "run", run)
        train()
    return steps[1:]


@cache
def get_trainer():
    return RecommenderTrainer(
        generate_random_spectra(DataShape(6000, get_catalogue_drugs(4)), 64), "micro_auc", "meta"
    )


def record_recommender_steps(seed_count, **params):
    replicates = get_trainer().create_replicates(RecommenderParams(**params), range(seed_count))
    stack = replicates.update_stacks()[0]
    return record_steps(lambda: [*stack.iter_steps(3)])


def assert_replayable(first, second):
    """A graph repeats one step's calls, so no Python number may change between steps."""
    assert first.calls == second.calls and first.operation_count > 10
    assert first.allocated_bytes == second.allocated_bytes == 0  # Graphs can share a pool.


@pytest.mark.parametrize(
    "params",
    [
        *NETWORKS,
        {"scaling": "standard", "batching": "spectra"},
        *({"loss": name} for name in LOSSES),
    ],
    ids=format_network_id,
)
def test_recommender_step_is_capturable(params):
    assert_replayable(*record_recommender_steps(2, size="S", **params))


@pytest.mark.parametrize("loss", LOSSES)
def test_icu_step_is_capturable(loss):
    icu_trainer = IcuTrainer(generate_random_windows(96, DataShape()), "roc_auc", "meta")
    stack = icu_trainer.create_stack(icu_trainer.create_replicates(IcuParams(loss=loss), [0]))
    assert_replayable(*record_steps(lambda: [*stack.iter_steps(icu_trainer.stream)]))


@pytest.mark.parametrize("embedder", ["onehot", "morgan", "lingo"])
def test_stacking_five_seeds_quarters_operations_without_more_memory_traffic(embedder):
    single, stacked = (record_recommender_steps(seeds, embedder=embedder)[0] for seeds in (1, 5))
    assert stacked.operation_count / 5 <= UNSTACKED_OPERATIONS / 4
    assert stacked.traffic_bytes / 5 <= 1.1 * single.traffic_bytes


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: x.sum().item(), "waits"),
        (lambda x: x[x > 0], "waits"),
        (lambda x: x.unique(), "waits"),
        (lambda x: x.cpu(), "CPU"),
        (lambda x: x * torch.tensor(2.0), "CPU"),
        (lambda x: x + torch.rand(3).to(x.device), "CPU"),
    ],
)
def test_capture_mode_rejects_uncapturable_operations(step, message):
    x = torch.ones(3, device="meta")
    with pytest.raises(AssertionError, match=message), CaptureMode():
        step(x)
