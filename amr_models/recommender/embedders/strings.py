"""Tokens of drug strings, without their padding."""

import numpy as np
import torch
from torch import Tensor

from data_prep.drugs.features import PADDING_TOKEN, UNKNOWN_TOKEN


def get_string_lengths(tokens: np.ndarray) -> np.ndarray:
    return (tokens != PADDING_TOKEN).sum(1)


def get_alphabet_size(tokens: np.ndarray) -> int:
    return int(tokens.max()) - UNKNOWN_TOKEN


def encode_tokens_one_hot(tokens: np.ndarray, symbol_count: int, device: torch.device) -> Tensor:
    """One-hot rows. Padding, and symbols that no training drug has, are all zeros."""
    table = np.eye(symbol_count + UNKNOWN_TOKEN + 1, symbol_count, -UNKNOWN_TOKEN - 1, np.float32)
    return torch.from_numpy(table[tokens]).to(device)
