"""Models of antimicrobial resistance, and how they train."""

from typing import TYPE_CHECKING

from data_prep.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from amr_models.base_model import load_model
    from amr_models.icu.model import IcuModel
    from amr_models.inference.predict import predict
    from amr_models.recommender.model import Model

__all__ = ["IcuModel", "Model", "load_model", "predict"]

__getattr__ = create_lazy_getattr(
    __name__,
    IcuModel="icu.model",
    Model="recommender.model",
    load_model="base_model",
    predict="inference.predict",
)
