"""The drug embedders by name. Their modules load on first use, since they import torch."""

from typing import NamedTuple


class Embedder(NamedTuple):
    features: str
    """A function of `data_prep.drugs.features`."""
    network: str
    """A `DrugEmbedder`, as `module:class`."""
    options: tuple[str, ...] = ()
    """The parameters that `features` takes."""
    gigaflops: float = 0
    """A step's rough cost, in GFLOP of matrix products that take as long. It orders the trials."""


EMBEDDERS = {
    "onehot": Embedder("encode_one_hot", f"{__name__}.linear:Lookup"),
    "morgan": Embedder("compute_morgan_fingerprints", f"{__name__}.linear:Projection", ("bits",)),
    "cnn": Embedder("tokenize_structures", f"{__name__}.cnn:Cnn", ("notation",), 8),
    "gru": Embedder("tokenize_structures", f"{__name__}.gru:Gru", ("notation",), 3),
    "transformer": Embedder(
        "tokenize_structures", f"{__name__}.transformer:Transformer", ("notation",), 15
    ),
    "image": Embedder("render_structures", f"{__name__}.image:ImageCnn", (), 50),
    "lingo": Embedder("compute_lingo_similarities", f"{__name__}.linear:Projection"),
}


def get_embedder(name: str) -> Embedder:
    """Look up an embedder, or `none`. A plugin computes its features, so its entry is empty."""
    identity_embedder = Embedder("encode_one_hot", f"{__name__}.linear:IdentityEmbedder")
    return identity_embedder if name == "none" else EMBEDDERS.get(name, Embedder("", ""))
