"""Reading and writing YAML 1.2, in which `1e-5` is a number and a repeated key is an error."""

import re
import warnings
from io import StringIO
from typing import Any, override

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.representer import SafeRepresenter

from data_prep.errors import InputError

MAX_CHARACTERS = 200_000
MAX_DEPTH = 12


class _Constructor(SafeConstructor):
    @override
    def flatten_mapping(self, node: Any) -> None:
        """Reject merge keys: a few lines of them can expand to gigabytes."""
        for key, _ in node.value:
            if key.value == "<<" or not isinstance(key.value, str):
                raise YAMLError(f"line {key.start_mark.line + 1}: a key must be a name")


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)

    def represent_number(self, number: float) -> Any:
        """Write `1.0e-05` for `1e-05`, so that YAML 1.1 parsers also read a number."""
        text = re.sub(r"^(-?\d+)e", r"\1.0e", repr(number))
        return self.represent_scalar("tag:yaml.org,2002:float", text)


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(float, _Representer.represent_number)


def dump_yaml(value: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    stream = StringIO()
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(value, stream)
    return stream.getvalue()


def parse_yaml(text: str | bytes, source: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{source} is longer than {MAX_CHARACTERS:,} characters.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = MAX_DEPTH
    try:
        with warnings.catch_warnings(action="ignore"):
            return yaml.load(text)
    except MaxDepthExceededError:
        raise InputError(f"{source} is nested more than {MAX_DEPTH} levels deep.") from None
    except (YAMLError, ValueError) as error:
        error_message = str(error).partition("\nTo suppress this check")[0].strip()
        raise InputError(f"{source} is not valid YAML: {error_message}") from None
