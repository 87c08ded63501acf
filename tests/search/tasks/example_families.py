"""Two families with custom options, which `test_family_registry.py` registers."""

from typing import override

import numpy as np
from pydantic import BaseModel, Field

from amr_models.families.networks import NetworkFamily
from amr_models.specialists.classifiers.base import Classifier
from amr_models.specialists.classifiers.logistic import Linear


class Ridge(Classifier):
    class Options(BaseModel):
        penalty: float = Field(1.0, gt=0)

    @override
    def fit(self, params, seed):
        x = (self.x - self.x.mean()) / self.x.std()
        gram = x.T @ x + params.penalty * np.eye(x.shape[1])
        return Linear(np.linalg.solve(gram, x.T @ (self.y - self.y.mean())), np.zeros(1))

    @staticmethod
    @override
    def restore(arrays, params, code):
        return Linear(**arrays)


class Bottleneck(NetworkFamily):
    class Options(BaseModel):
        rank: int = Field(4, ge=1)

    @staticmethod
    def create_module(inputs, outputs, params, rank):
        from torch import nn

        class Module(nn.Sequential):
            @override
            def forward(self, x):
                return super().forward(x.mean(1) if x.dim() == 3 else x)

        return Module(nn.Linear(inputs, rank), nn.Tanh(), nn.Linear(rank, outputs))
