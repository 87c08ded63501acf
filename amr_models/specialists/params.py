"""Generates a task's parameter class from the registry of families. Imports no torch."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, ClassVar, cast, override

from pydantic import create_model
from pydantic.fields import FieldInfo

from amr_models.model_family import FAMILIES, get_family
from amr_models.params import Parameters, build_conditions, create_choice_validator
from amr_models.plugins import is_plugin
from amr_models.recommender.params import RecommenderParams
from amr_models.spectra.params import SubsetParams

_PLUGIN_ROLES = {
    **dict.fromkeys(("embedder", "spectrum_embedder", "network"), "network"),
    **dict.fromkeys(("loss", "augmentation"), "callable"),
}
_FIELD_ORDER = (
    *("scaling", "C", "lr", "trees", "max_epochs", "max_depth", "min_child_weight", "subsample"),
    *("colsample_bytree", "reg_alpha", "reg_lambda", "gamma", "leaves", "min_samples_leaf"),
    "features_power",
)
"""Samplers draw values in the order of the fields, so another order would give other trials."""


class ClassifierParams(Parameters):
    """One configuration of the family that `classifier` names."""

    TASK: ClassVar[str]

    classifier: str

    @property
    def family(self) -> Any:
        return get_family(self.classifier)

    @override
    def get_network(self) -> Any:
        return self.family.create_network_params(self)

    def get_default_parts(self) -> dict[str, str]:
        """The defaults of this family's implicit parameters, which are None at their defaults."""
        return {
            name: condition.defaults[self.classifier]
            for name, condition in self.CONDITIONS.items()
            if condition.is_implicit and self.classifier in condition.defaults
        }

    @override
    def get_identity(self) -> dict[str, Any]:
        identity = super().get_identity()
        for name in () if is_plugin(self.classifier) else self.family.ADDED_OPTIONS:
            if identity.get(name) == self.CONDITIONS[name].defaults[self.classifier]:
                del identity[name]
        return identity


def create_params_class(
    task: str,
    default_family: str,
    data_params: type[Parameters],
    field_order: Sequence[str] = (),
    subclass_fields: Collection[str] = (),
) -> Any:
    """A `ClassifierParams` with a conditional field for each option of the task's families.

    `data_params` has the data axes. `field_order` continues `_FIELD_ORDER`, and other options come
    last. `subclass_fields` only get their position here: a subclass declares them.
    """
    families = {name: get_family(name) for name in FAMILIES}
    options = {
        name: declared.get_options(task)
        for name, declared in families.items()
        if task in declared.TASKS
    }
    declarations: dict[str, FieldInfo] = {}
    for family_name, family_options in options.items():
        for name, field in family_options.items():
            first_declaration = declarations.setdefault(name, field)
            is_same = (first_declaration.annotation, first_declaration.metadata) == (
                field.annotation,
                field.metadata,
            )
            if not is_same and name not in subclass_fields:
                raise TypeError(
                    f"Option {name} of {family_name} has another type or range in another family."
                )
    defaults = {
        owner: {option: declared.default for option, declared in owner_options.items()}
        for owner, owner_options in options.items()
    }
    conditions = {
        name: condition._replace(is_implicit=name in _PLUGIN_ROLES)
        for name, condition in build_conditions("classifier", defaults).items()
    }
    for name, condition in RecommenderParams.CONDITIONS.items():
        if condition.parent == "embedder" and "embedder" in declarations:
            if name in declarations:
                raise TypeError(f"Option {name} is reserved for the drug embedders.")
            declarations[name] = RecommenderParams.model_fields[name]
            conditions[name] = condition

    fields: dict[str, Any] = dict.fromkeys((*_FIELD_ORDER, *field_order), (Any, None))
    fields |= {name: (_make_optional(field), None) for name, field in declarations.items()}
    classifier_type = Annotated[
        str, create_choice_validator("classifier", options, allow_plugin=True)
    ]
    fields["classifier"] = classifier_type, default_family
    params = cast(Any, create_model("Options", __base__=(ClassifierParams, data_params), **fields))
    params.CONDITIONS = conditions
    roles = {name: role for name, role in _PLUGIN_ROLES.items() if name in declarations}
    params.PLUGIN_ROLES = {"classifier": "classifier"} | roles
    params.TASK = task
    params.DATA_AXES = data_params.DATA_AXES
    return params


def _make_optional(field: FieldInfo) -> Any:
    annotation: Any = field.annotation
    return (Annotated[annotation, *field.metadata] if field.metadata else annotation) | None


_BaselineOptions = create_params_class("baselines", "logistic", SubsetParams)


class SpecialistParams(_BaselineOptions):  # type: ignore[misc, valid-type]
    """A model for one species and drug."""
