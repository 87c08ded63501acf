"""The Triton kernels against torch's operations. Without a GPU, Triton's interpreter runs them."""

import pytest
import torch

from amr_models.hardware.synthetic_data import (
    DataShape,
    generate_random_spectra,
    get_catalogue_drugs,
)
from amr_models.recommender.embedders.blocks import (
    FeedForward,
    apply_layer_norm,
    draw_dropout_noise,
)
from amr_models.recommender.embedders.gru import Gru
from amr_models.recommender.embedders.transformer import AttentionBlock, Transformer
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.acceleration import Acceleration, accelerate, get_kernels
from amr_models.training.dropout import DropoutRng
from data_prep.drugs.features import PADDING_TOKEN, UNKNOWN_TOKEN

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TOLERANCE = 1e-2 if DEVICE.type == "cuda" else 1e-4  # The interpreter does not round to TF32.
pytest.importorskip("triton")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def assert_kernels_match_torch(module, run_forward, *inputs):
    """Compare the output and each gradient separately, so that a small tensor's error shows."""
    module.to(DEVICE)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if "norm" in name:  # Their initial ones and zeros would hide errors.
                parameter.uniform_(0.5, 1.5)
    # Softmax is invariant to the keys' bias, so its gradient is only rounding error.
    tensors = {name: tensor for name, tensor in module.named_parameters() if name != "key.bias"}
    tensors |= {f"input {index}": tensor for index, tensor in enumerate(inputs)}
    results = []
    for level in (Acceleration.NONE, Acceleration.KERNELS):
        with accelerate(level):
            output = run_forward(DropoutRng(0, DEVICE))
            cotangent = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
            gradients = torch.autograd.grad(output, list(tensors.values()), cotangent.to(DEVICE))
        results.append([output, *gradients])
    for name, expected, actual in zip(["output", *tensors], *results, strict=True):
        assert (actual - expected).norm() <= TOLERANCE * expected.norm(), name


def make_tokens(lengths):
    tokens = torch.randint(UNKNOWN_TOKEN + 1, 12, (len(lengths), max(lengths)))
    tokens[torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None]] = PADDING_TOKEN
    return tokens.numpy()


@pytest.mark.parametrize("shape", [(1, 16), (70, 64), (2, 9, 9, 32), (5, 24)])
def test_layer_norm_matches_torch(shape):
    module = torch.nn.ModuleDict({"norm": torch.nn.LayerNorm(shape[-1])})
    x = torch.randn(shape, device=DEVICE, requires_grad=True)
    assert_kernels_match_torch(module, lambda rng: apply_layer_norm(module["norm"], x), x)


@pytest.mark.parametrize(
    ("shape", "rate"), [((3, 16), 0.0), ((70, 64), 0.2), ((2, 9, 9, 32), 0.5), ((5, 24), 0.2)]
)
def test_feed_forward_matches_torch(shape, rate):
    layer = FeedForward(shape[-1], rate)
    x = torch.randn(shape, device=DEVICE, requires_grad=True)
    assert_kernels_match_torch(layer, lambda rng: layer(x, draw_dropout_noise(x, rng)), x)


@pytest.mark.parametrize("only_cls", [False, True])
def test_attention_matches_torch_with_padding_and_several_tiles(only_cls):
    features = make_tokens([2, 40, 27])
    transformer = Transformer(features, RecommenderParams(embedder="transformer"))
    tokens = transformer.build_layout(features, DEVICE, pad=True)
    block = AttentionBlock(0.2)
    x = torch.randn(len(tokens.one_hot_tokens), 64, device=DEVICE, requires_grad=True)
    assert_kernels_match_torch(block, lambda rng: block(x, tokens, rng, only_cls), x)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_gru_matches_torch(bidirectional):
    params = RecommenderParams(embedder="gru", bidirectional=bidirectional)
    gru = Gru(make_tokens([3, 9, 1, 9]), params)
    assert_kernels_match_torch(gru, lambda rng: gru(None, rng))


def test_accelerate_restores_its_settings_after_an_error():
    expected_precision = torch.backends.cuda.matmul.fp32_precision
    with pytest.raises(KeyError), accelerate(Acceleration.KERNELS):
        assert get_kernels() and torch.backends.cuda.matmul.fp32_precision == "tf32"
        raise KeyError
    assert get_kernels() is None
    assert torch.backends.cuda.matmul.fp32_precision == expected_precision


def start_gru_trial(device):
    data = generate_random_spectra(DataShape(20, get_catalogue_drugs(2)), 8)
    params = RecommenderParams(embedder="gru", size="S", bidirectional=False)
    replicates = RecommenderTrainer(data, "micro_auc", device).create_replicates(params, [0])
    replicates.max_acceleration = Acceleration.KERNELS
    return replicates


def test_cpu_training_is_not_accelerated():
    assert start_gru_trial("cpu").acceleration == Acceleration.NONE


def raise_compiler_error(states):
    raise RuntimeError("Failed to find C compiler.")


@pytest.mark.parametrize(
    ("corrupt", "expected_note"),
    [
        (lambda states: states, None),
        (raise_compiler_error, "C compiler"),
        (lambda states: 1.1 * states, "relative error"),
        (lambda states: torch.nan * states, "relative error nan"),
        (lambda states: 2 * states - states.detach(), "relative error"),
    ],
)
def test_a_trial_uses_kernels_only_if_they_pass_their_check(corrupt, expected_note, monkeypatch):
    from amr_models.training import kernels

    compute_states = kernels.compute_gru_states
    monkeypatch.setattr(kernels, "compute_gru_states", lambda *args: corrupt(compute_states(*args)))
    monkeypatch.setattr(
        "amr_models.recommender.replicates.get_supported_acceleration",
        lambda device: Acceleration.KERNELS,
    )
    replicates = start_gru_trial(DEVICE.type)
    if expected_note:
        assert replicates.acceleration == Acceleration.TF32
        assert expected_note in replicates.train_and_validate().note
    else:
        assert replicates.acceleration == Acceleration.KERNELS and replicates.note is None
