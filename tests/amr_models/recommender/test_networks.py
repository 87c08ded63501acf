"""Contract tests for all embedders, and reference implementations for the optimised ones."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from amr_models.recommender.drug_features import compute_drug_features
from amr_models.recommender.embedders import EMBEDDERS
from amr_models.recommender.embedders.blocks import FeedForward, draw_dropout_noise
from amr_models.recommender.embedders.strings import (
    encode_tokens_one_hot,
    get_alphabet_size,
    get_string_lengths,
)
from amr_models.recommender.network import Recommender
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.spectrum_embedders import SPECTRUM_EMBEDDERS
from amr_models.recommender.spectrum_embedders.mlp import Mlp
from amr_models.training.dropout import DropoutRng, compute_keep_mask
from data_prep.drugs.catalogue import load_catalogue

CPU = torch.device("cpu")
BIN_COUNT = 200
DRUG_NAMES = (
    "Fosfomycin",
    "Teicoplanin",
    "Ampicillin",
    "Amoxicillin",
    "Imipenem",
    "Ampicillin-Sulbactam",
)


def create_drug_embedder(embedder, seed=0, **params):
    params = RecommenderParams(embedder=embedder, **params)
    features = compute_drug_features(
        params, {name: load_catalogue()[name].smiles for name in DRUG_NAMES}, DRUG_NAMES, {}
    )
    return Recommender(params, 10, features, seed, {}).drugs


def create_spectrum_embedder(name, seed=0):
    params = RecommenderParams(spectrum_embedder=name, size="S")
    return Recommender(params, BIN_COUNT, np.eye(2, dtype=np.float32), seed, {}).spectra


def encode_strings(net):
    rows = zip(net.features, get_string_lengths(net.features), strict=True)
    return [
        encode_tokens_one_hot(row[:length], get_alphabet_size(net.features), CPU)
        for row, length in rows
    ]


def assert_matches_reference(actual, expected, parameters):
    """Compare the values, and the gradients of a random projection."""
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)
    parameters = list(parameters)
    weights = torch.randn(actual.shape, generator=torch.Generator().manual_seed(0))
    gradients = (torch.autograd.grad(out, parameters, weights) for out in (actual, expected))
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


def compute_reference_feed_forward(layer, x, keep=1):
    normed = layer.norm(x)
    return x + layer.out(F.gelu(layer.gate(normed)) * layer.value(normed) * keep)


@pytest.mark.parametrize(
    ("size", "count"),
    [("S", 1_578_176), ("M", 3_246_784), ("L", 6_846_144), ("XL", 15_093_440), ("Linear", 384_064)],
)
def test_parameter_counts_match_the_paper(size, count):
    assert sum(p.numel() for p in Mlp(6000, 64, RecommenderParams(size=size)).parameters()) == count


@pytest.mark.parametrize("embedder", EMBEDDERS)
def test_drug_embedding_is_independent_of_batch(embedder):
    net = create_drug_embedder(embedder)
    all_embeddings = net()
    assert all_embeddings.shape == (len(DRUG_NAMES), 64)
    assert len(all_embeddings.unique(dim=0)) == len(DRUG_NAMES)
    for batch in ([0], [1], [5], [3, 0], [4, 1, 2]):
        torch.testing.assert_close(
            net(torch.tensor(batch)), all_embeddings[batch], atol=2e-5, rtol=1e-4
        )


@pytest.mark.parametrize("embedder", EMBEDDERS)
def test_seed_determines_weights_and_dropout(embedder):
    state = torch.get_rng_state()
    first, same_seed, other_seed = (
        create_drug_embedder(embedder, seed)(None, DropoutRng(seed, CPU)) for seed in (0, 0, 1)
    )
    assert torch.equal(first, same_seed) and not torch.equal(first, other_seed)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", SPECTRUM_EMBEDDERS)
def test_spectrum_embedding_is_independent_of_batch(name):
    net = create_spectrum_embedder(name)
    x = torch.rand(5, BIN_COUNT)
    all_embeddings = net(x)
    assert all_embeddings.shape == (5, 64) and len(all_embeddings.unique(dim=0)) == 5
    torch.testing.assert_close(torch.cat([net(row[None]) for row in x]), all_embeddings)


@pytest.mark.parametrize("name", SPECTRUM_EMBEDDERS)
def test_seed_determines_spectrum_embedder_output(name):
    x = torch.rand(5, BIN_COUNT)
    state = torch.get_rng_state()
    first, same_seed, other_seed = (
        create_spectrum_embedder(name, s)(x, DropoutRng(s, CPU)) for s in (0, 0, 1)
    )
    assert torch.equal(first, same_seed) and not torch.equal(first, other_seed)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", SPECTRUM_EMBEDDERS)
def test_rows_select_spectra(name):
    net = create_spectrum_embedder(name)
    x = torch.rand(3, BIN_COUNT)
    rows = torch.tensor([2, 0, 2, 2])
    selected = net(x, DropoutRng(0, CPU), rows)
    expected = net(x[rows], DropoutRng(0, CPU))
    assert_matches_reference(selected, expected, net.parameters())


def test_dropout_rate_and_scale():
    dropped = DropoutRng(0, CPU).apply_dropout(torch.ones(1000, 1000), 0.2)
    assert dropped.unique().tolist() == [0, 1.25]
    assert dropped.mean() == pytest.approx(1, abs=0.002)


def test_feed_forward_matches_reference():
    layer = FeedForward(8, 0.2)
    x = torch.randn(30, 8, requires_grad=True)
    draws = draw_dropout_noise(x, DropoutRng(0, CPU))
    expected = compute_reference_feed_forward(layer, x, compute_keep_mask(draws, 0.2, x) / 0.8)
    assert_matches_reference(layer(x, draws), expected, [x, *layer.parameters()])


@pytest.mark.parametrize("bidirectional", [True, False])
def test_gru_matches_torch(bidirectional):
    net = create_drug_embedder("gru", bidirectional=bidirectional)
    reference_gru = nn.GRU(net.input_weights.shape[1], 64, bidirectional=bidirectional)
    weights = {
        f"{name}_l0{suffix}": parameter[direction].T.squeeze(1)
        for direction, suffix in enumerate(("", "_reverse")[: 1 + bidirectional])
        for name, parameter in (
            ("weight_ih", net.input_weights),
            ("weight_hh", net.state_weights),
            ("bias_ih", net.input_bias),
            ("bias_hh", net.state_bias),
        )
    }
    final_states = [
        torch.func.functional_call(reference_gru, weights, x)[1].mean(0)
        for x in encode_strings(net)
    ]
    assert_matches_reference(net(), net.head(torch.stack(final_states)), net.parameters())


@pytest.mark.parametrize(
    "params", [{}, {"kernel": 1}, {"kernel": 7, "width": 16, "notation": "selfies"}]
)
def test_cnn_matches_per_string_reference(params):
    net = create_drug_embedder("cnn", **params)
    pooled = []
    for x in map(net.stem, encode_strings(net)):
        for block in net.blocks:
            convolved = F.conv1d(
                block.norm(x).T, block.conv.weight[:, :, 0], block.conv.bias, 1, "same"
            )
            x = compute_reference_feed_forward(block.feed_forward, x + convolved.T)
        pooled.append(x.max(0).values)
    assert_matches_reference(net(), net.head(torch.stack(pooled)), net.parameters())


@pytest.mark.parametrize(("padded", "positions"), [(False, "learned"), (True, "sinusoidal")])
def test_transformer_matches_per_string_reference(padded, positions):
    net = create_drug_embedder("transformer", positions=positions)
    summaries = []
    for string in encode_strings(net):
        x = torch.cat([net.cls, string @ net.table + net.places[: len(string)]])
        for block in net.blocks:
            layers = block.query, block.key, block.value
            q, k, v = (layer(block.norm(x)).view(-1, 8, 8).transpose(0, 1) for layer in layers)
            attended = ((q @ k.mT / 8**0.5).softmax(-1) @ v).transpose(0, 1).flatten(1)
            x = compute_reference_feed_forward(block.feed_forward, x + block.out(attended))
        summaries.append(x[0])
    layout = net.build_layout(net.features, CPU, padded)
    assert any(bucket.mask is not None for bucket in layout.buckets) == padded
    assert_matches_reference(
        net.encode_layout(layout, None), net.head(torch.stack(summaries)), net.parameters()
    )


@pytest.mark.parametrize("kernel", [3, 5])
def test_image_patches_equal_the_whole_image_under_dropout(kernel):
    net = create_drug_embedder("image", kernel=kernel)
    rng = DropoutRng(0, CPU)
    # Noise puts some peaks at the borders, where patches need padding.
    images = torch.rand(2, 64, 64, 12, generator=torch.Generator().manual_seed(0))
    draws = [rng.draw_integers((2, 64, 64, 128)) for _ in net.blocks]
    expected, peaks = net.compute_feature_map(images, draws).max(1)
    assert (peaks % 64 < kernel - 1).any()
    assert_matches_reference(
        net.encode_layout(images, DropoutRng(0, CPU)), net.head(expected), net.parameters()
    )
