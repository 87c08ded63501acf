"""Contract tests for all registered losses, and formula tests for the built-in ones."""

import pytest
import torch
from torch.nn import functional as F

from amr_models.icu.params import IcuParams
from amr_models.recommender.params import RecommenderParams
from amr_models.training.losses import LOSSES, make_loss

LOGITS = torch.linspace(-4, 4, 12)
TARGETS = (torch.arange(12) % 3 == 0).float()


def create_loss(name, **options):
    return make_loss(name, RecommenderParams(loss=name, **options))


@pytest.mark.parametrize("name", LOSSES)
def test_loss_defaults_match_between_icu_and_recommender(name):
    assert make_loss(name, IcuParams(loss=name)) == create_loss(name)


@pytest.mark.parametrize("name", LOSSES)
def test_loss_and_weight_are_elementwise(name):
    loss = create_loss(name)
    weights = torch.arange(12.0)
    label_losses = loss(LOGITS, TARGETS)
    torch.testing.assert_close(
        loss(LOGITS.view(2, 2, 3), TARGETS.view(2, 2, 3)).flatten(), label_losses
    )
    torch.testing.assert_close(loss(LOGITS[3:5], TARGETS[3:5]), label_losses[3:5])
    torch.testing.assert_close(
        loss.compute_weighted(LOGITS, TARGETS, weights), label_losses * weights
    )


@pytest.mark.parametrize("name", LOSSES)
def test_gradient_sign_matches_the_label(name):
    logits = LOGITS.clone().requires_grad_()
    create_loss(name)(logits, TARGETS).sum().backward()
    assert torch.equal(logits.grad.sign(), 1 - 2 * TARGETS)


@pytest.mark.parametrize("name", LOSSES)
def test_loss_and_gradient_are_finite_at_saturation(name):
    logits = torch.tensor([-1e4, -100, 100, 1e4] * 2, requires_grad=True)
    total = create_loss(name)(logits, (torch.arange(8) < 4).float()).sum()
    total.backward()
    assert total.isfinite() and logits.grad.isfinite().all()


def test_losses_match_their_formulae():
    p = LOGITS.sigmoid()
    y = TARGETS
    bce = F.binary_cross_entropy(p, y, reduction="none")
    focal = -(0.2 * y * (1 - p) ** 2 * p.log() + 0.8 * (1 - y) * p**2 * (1 - p).log())
    balanced = create_loss("balanced", alpha=0.75)(LOGITS, y)
    torch.testing.assert_close(create_loss("bce")(LOGITS, y), bce)
    torch.testing.assert_close(balanced, bce * (0.25 + y / 2))
    torch.testing.assert_close(create_loss("focal", alpha=0.2, gamma=2)(LOGITS, y), focal)
    assert torch.equal(create_loss("focal", alpha=0.75, gamma=0)(LOGITS, y), balanced)


@pytest.mark.parametrize("gamma", [0, 0.25, 0.5, 2])
def test_focal_gradients_at_saturation(gamma):
    logits = torch.tensor([-1e4, -100, 100, 1e4] * 2, requires_grad=True)
    create_loss("focal", gamma=gamma)(logits, (torch.arange(8) < 4).float()).sum().backward()
    assert logits.grad.tolist() == pytest.approx([-0.8, -0.8, 0, 0, 0, 0, 0.2, 0.2], abs=1e-6)
