"""Typed settings whose errors name the key, the value and the closest valid match."""

import reprlib
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from amr_models.params import ARGUMENTS
from data_prep.errors import InputError, suggest_closest_match


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def validate_model[Model: BaseModel](
    model: type[Model], values: Any, prefix: str = "", default_key: str = ""
) -> Model:
    """Validate `values`. Errors without a field location are attributed to `default_key`."""
    if default_key == ARGUMENTS:
        raise InputError(f"Unknown key '{prefix}{default_key}'.")
    try:
        return model.model_validate(values, strict=True)
    except ValidationError as errors:
        error = errors.errors()[0]
    path = [str(part) for part in error["loc"]] or [default_key]
    key_path = (prefix + ".".join(path)).rstrip(".")
    value = error["input"]
    if error["type"] == "value_error":
        raise InputError(f"{key_path}: {error['ctx']['error']}")
    for name in path[:-1]:
        annotation = model.model_fields[name].annotation
        nested_models: list[Any] = [
            t for t in (annotation, *get_args(annotation)) if hasattr(t, "model_fields")
        ]
        model = nested_models[0] if nested_models else model
    if error["type"] == "extra_forbidden":
        valid_keys = [name for name in model.model_fields if name not in (ARGUMENTS, "parts")]
        raise InputError(
            f"Unknown key '{key_path}'.{suggest_closest_match(path[-1], valid_keys)} "
            f"Choose from {', '.join(valid_keys)}."
        )
    if error["type"] == "missing":
        raise InputError(f"{key_path} is missing.")
    hint = ""
    if error["type"] == "literal_error" and isinstance(value, str):
        hint = suggest_closest_match(value, get_args(model.model_fields[path[-1]].annotation))
    raise InputError(f"{key_path} is {reprlib.repr(value)}. {error['msg']}.{hint}")
