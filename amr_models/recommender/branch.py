"""Base class of the recommender's two branches, with their GPU capability flags."""

from torch import nn


class Branch(nn.Module):
    capturable = True
    """Whether its step has static shapes and no host synchronisation, as CUDA graphs require."""
    stackable = False
    """Whether it runs under `torch.vmap`, so that a trial's seeds can share each operation."""
    small_kernels = False
    """Whether its kernels are too small to saturate a GPU. If true for both branches, unstacked
    seeds run concurrently on separate streams, each with a separate memory pool."""
