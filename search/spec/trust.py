"""Whether a search may run the plugin code of a spec, or of the models in a run directory.

Without `trust_code`, only the classes that the user's own spec names may run. Files beside a spec
prove nothing, since whoever wrote the spec can supply them too.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from amr_models.plugins import get_plugin_file, is_plugin, require_trust
from data_prep.io.location import Location
from data_prep.io.manifest import MANIFEST

if TYPE_CHECKING:
    from search.spec.schema import Spec

OUTPUT_FORMATS = ("amr-search run", "amr-search export", "amr-search model")
NETWORK_PARAMETERS = ("embedder", "spectrum_embedder", "network")


def require_trusted_spec(
    plugin_names: Sequence[str], has_code: bool, spec_path: Path | None, trust_code: bool
) -> None:
    """Require trust if a spec with plugins embeds `code` or is in a run, export or model."""
    if plugin_names and (has_code or (spec_path and _is_in_output_directory(spec_path))):
        require_trust("The spec", plugin_names, trust_code)


def require_trusted_run_spec(spec: "Spec", run: object, trust_code: bool) -> None:
    """For a spec that was read from a run's manifest, and so not named by the user."""
    space = spec.search_space
    values = [spec.metric, *(part.name for part in spec.parts)]
    for slot in spec.params.PLUGIN_ROLES.keys() & set(space.names):
        values += space.get_values(slot)
    require_trust(f"The run '{run}'", filter(is_plugin, values), trust_code)


def require_trusted_model(model: Location, trusted_spec: "Spec", trust_code: bool) -> None:
    """Loading the model may run the networks of `trusted_spec`, but no other code and no pickle."""
    if trust_code:
        return
    try:
        manifest = json.loads((model / MANIFEST).read() or b"")
    except ValueError:
        return  # It cannot be loaded either.
    trusted_names = {part.name for part in trusted_spec.parts}
    untrusted_names = []
    classifier_names = []
    for fields in _iterate_members(manifest):
        params = fields.get("params", {})
        for name in filter(is_plugin, map(params.get, NETWORK_PARAMETERS)):
            file = get_plugin_file(name) or ""
            has_same_code = fields.get("code", {}).get(file) == trusted_spec.code.get(file)
            if name not in trusted_names or not has_same_code:
                untrusted_names.append(name)
        if is_plugin(params.get("classifier")):
            classifier_names.append(params["classifier"])
    if classifier_names and _has_pickle(model):
        untrusted_names += [f"a pickle of {name}" for name in classifier_names]
    require_trust(f"The model '{model}'", untrusted_names, trust_code)


def _iterate_members(fields: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The manifest fields of a model, and of each member if it is an ensemble."""
    yield fields
    for member_fields in fields.get("parts", ()):
        yield from _iterate_members(member_fields)


def _has_pickle(model: Location) -> bool:
    from safetensors import SafetensorError, safe_open

    from amr_models.specialists.classifiers.plugin import PICKLE

    with model.open_local_directory() as directory:
        for path in directory.glob("*.safetensors"):
            try:
                with safe_open(path, "numpy") as arrays:
                    array_names = arrays.keys()
            except SafetensorError:
                continue  # It cannot be loaded either.
            if any(PICKLE in name for name in array_names):
                return True
    return False


def _is_in_output_directory(path: Path) -> bool:
    directories = {*path.absolute().parents, *path.resolve().parents}
    return any(_read_format(directory) in OUTPUT_FORMATS for directory in directories)


def _read_format(directory: Path) -> object:
    try:
        return json.loads((directory / MANIFEST).read_bytes())["format"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
