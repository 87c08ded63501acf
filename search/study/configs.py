"""Assignment of a key and a name to each new trial."""

from collections.abc import Iterable

from search.spec.naming import format_label
from search.spec.schema import Spec
from search.spec.space import Point
from search.trial import KIND_PARAMETERS, TrialConfig

MAX_NAME_LENGTH = 60
"""A sampled trial with a longer label is named by its model kind and trial number instead."""


class TrialConfigFactory:
    def __init__(self, spec: Spec, earlier_trials: Iterable[TrialConfig]) -> None:
        self._space = spec.search_space
        self._is_sampled = spec.sampler != "grid"
        self._keys_by_name = {trial.name: trial.key for trial in earlier_trials}

    def create_config(self, index: int, params: Point) -> TrialConfig:
        key = self._space.compute_key(params)
        space = self._space
        name = (
            format_label(params, space.varying) or format_label(params, space.names) or "defaults"
        )
        if self._is_sampled and len(name) > MAX_NAME_LENGTH:
            label_parameters = [
                parameter
                for parameter in space.varying
                if parameter in (*space.group_by, *KIND_PARAMETERS)
            ]
            name = format_label(params | {"trial": index + 1}, [*label_parameters, "trial"])
            # Within one group, the trial number is unique without the label's hash.
            name = name if space.group_by else name.partition("~")[0]
        if self._keys_by_name.get(name, key) != key:  # A trial from an earlier space has this name.
            name += f"~{key[:6]}"
        return TrialConfig(key, name, index, params)
