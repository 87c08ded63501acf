"""Conversion of plugin classes to parameters of a space."""

import pickle
import subprocess
import sys
from typing import Literal

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from torch import nn

from amr_models.plugins import load_plugin_class
from data_prep import InputError
from search.spec.load import load_spec

WIDTH = 7
TABLE = np.zeros(3)


def double_number(number):
    return 2 * number


class Net(nn.Linear):
    def __init__(
        self,
        inputs,
        outputs,
        params,
        depth: int = 2,
        dropout: float = 0,
        norm: Literal["batch", "layer"] | None = None,
        plain=1,
    ):
        super().__init__(inputs, outputs)
        self.width = double_number(WIDTH)


class Noise:
    def __init__(self, depth: int = 5):
        self.depth = depth

    def __call__(self, x):
        return x


class ArrayAugmentation(Noise):
    def __call__(self, x):
        return x + TABLE[0]


def list_configurations(space, *overrides):
    spec = load_spec({"space": space}, overrides)
    return [spec.create_configuration(point) for point in spec.search_space.get_grid({})]


def test_class_is_serialized_with_its_dependencies():
    spec = load_spec({"space": {"spectrum_embedder": Net}})
    assert load_plugin_class("Net.py:Net", spec.code)(1, 1, None).width == 14
    assert "Noise" not in spec.code["Net.py"]
    assert pickle.loads(pickle.dumps(spec)).search_space.names == ["spectrum_embedder"]


def test_class_that_uses_global_array_is_rejected():
    with pytest.raises(InputError, match="ArrayAugmentation uses the variable TABLE"):
        load_spec({"space": {"augmentation": ArrayAugmentation}})


def test_installed_class_is_referenced_by_name():
    space = {"pair": "top1", "classifier": {RidgeClassifier: {"alpha": [1, 2]}}}
    spec = load_spec({"task": "baselines", "space": space})
    assert spec.search_space.get_values("classifier") == ["sklearn.linear_model:RidgeClassifier"]
    assert not spec.code


def test_class_from_notebook_cell_is_serialized():
    """As in IPython, the cell source is registered in `linecache` and has no file."""
    cell = "import math\nclass Scale:\n    def __call__(self, x):\n        return x * math.pi\n"
    program = f"""
import linecache
linecache.cache["<cell>"] = 1, None, {cell!r}.splitlines(True), "<cell>"
exec(compile({cell!r}, "<cell>", "exec"))
from search.spec.load import load_spec
print(load_spec({{"space": {{"augmentation": Scale}}}}).code["Scale.py"])
"""
    source = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert load_plugin_class("Scale.py:Scale", {"Scale.py": source})()(2) == 2 * np.pi


def test_conflicting_argument_names_get_slot_prefix():
    space = {
        "spectrum_embedder": {Net: {"dropout": 0.5, "depth": 3}},
        "augmentation": {Noise: {"depth": 4}},
        "dropout": 0.1,
    }
    names = load_spec({"space": space}).search_space.names
    assert {"dropout", "spectrum_embedder_dropout", "depth", "augmentation_depth"} < {*names}
    (params,) = list_configurations(space)
    assert params.dropout == 0.1
    assert params.arguments == {
        "spectrum_embedder": {"depth": 3, "dropout": 0.5},
        "augmentation": {"depth": 4},
    }


def test_none_literals_and_unannotated_arguments():
    configs = list_configurations(
        {"spectrum_embedder": {Net: {"norm": [None, "layer"], "plain": "a"}}}
    )
    assert [params.get_plugin_arguments("spectrum_embedder") for params in configs] == [
        {"plain": "a"},
        {"norm": "layer", "plain": "a"},
    ]
    with pytest.raises(InputError, match="Did you mean 'layer'"):
        list_configurations({"spectrum_embedder": {Net: {"norm": "layr"}}})


def test_override_sets_plugin_argument():
    space = {"spectrum_embedder": {Net: {"depth": 3}}}
    configs = list_configurations(space, "space.spectrum_embedder.Net.py:Net.depth=[4,5]")
    assert sorted(params.arguments["spectrum_embedder"]["depth"] for params in configs) == [4, 5]


def test_explicit_default_argument_keeps_trial_key():
    spaces = (
        load_spec({"space": {"spectrum_embedder": branch}}).search_space
        for branch in (Net, {Net: {"depth": 2}})
    )
    assert len({space.compute_key(space.get_grid({})[0]) for space in spaces}) == 1
