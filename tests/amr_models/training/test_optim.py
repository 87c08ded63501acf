import torch

from amr_models.training.optim import Adam


def create_weights():
    return torch.linspace(-1, 1, 12).view(3, 4).requires_grad_()


def compute_loss(w):
    return w.T.sin().prod(1).sum()


def test_adam_matches_torch():
    actual = create_weights()
    expected = create_weights()
    adam = Adam([actual], 0.1)
    reference = torch.optim.AdamW([expected], 0.01, weight_decay=0.1)
    adam.set_lr(0.01)
    for _ in range(5):
        adam.step(compute_loss(actual))
        reference.zero_grad()
        compute_loss(expected).backward()
        reference.step()
    torch.testing.assert_close(actual, expected)


def test_a_restored_adam_takes_the_same_step():
    first = Adam([original := create_weights()])
    first.set_lr(0.01)
    first.step(compute_loss(original))
    second = Adam([copy := original.detach().clone().requires_grad_()])
    second.set_lr(0.01)
    second.load_state(first.get_state().list_tensors())
    first.step(compute_loss(original))
    second.step(compute_loss(copy))
    assert torch.equal(original, copy)
