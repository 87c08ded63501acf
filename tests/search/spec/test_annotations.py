import pytest

from search import load_spec

SOURCE = """
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.random import Generator


class Noise:
    def __init__(self, {leading}scale: float = 1.0, generator: Generator | None = None):
        pass

    def __call__(self, x):
        return x
"""


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
@pytest.mark.parametrize("slot", ["augmentation", "spectrum_embedder"])
def test_undefined_annotation_affects_only_its_argument(tmp_path, header, slot):
    source = SOURCE.format(leading="")
    if slot == "spectrum_embedder":
        source = "import torch\n" + SOURCE.format(leading="inputs, outputs, params, ")
        source = source.replace("class Noise:", "class Noise(torch.nn.Module):")
    (tmp_path / "noise.py").write_text(f"{header}\n{source}")
    (part,) = load_spec({"space": {slot: f"{tmp_path}/noise.py:Noise"}}).parts
    assert {argument.keyword: argument.types for argument in part.arguments} == {"scale": ["float"]}
