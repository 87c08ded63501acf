"""Reading of the plugin files that a spec names. This module does not execute them."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import decode_source
from pathlib import Path

from amr_models.plugins import get_plugin_file
from data_prep.errors import InputError, require_path

MAX_BYTES = 60_000


def read_plugin_files(
    names: Iterable[str], embedded_code: Mapping[str, str], directories: Sequence[Path]
) -> dict[str, str]:
    """Return source by file name: from `embedded_code`, `directories` or the working directory."""
    code: dict[str, str] = {}
    for file_name in dict.fromkeys(filter(None, map(get_plugin_file, names))):
        candidate_paths = (
            parent / file_name for parent in directories if (parent / file_name).is_file()
        )
        path = next(candidate_paths, Path(file_name))
        if file_name in embedded_code:
            code[file_name] = embedded_code[file_name]
        else:
            code[file_name] = _read_source(require_path("Python file", path))
        if sum(map(len, code.values())) > MAX_BYTES:
            raise InputError(
                f"With '{file_name}', the spec's plugin code exceeds {MAX_BYTES:,} bytes."
            )
        try:
            ast.parse(code[file_name], file_name)
        except (SyntaxError, ValueError) as error:
            raise InputError(f"'{path}' is not valid Python: {error}") from None
    return code


def _read_source(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        return decode_source(content)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"'{path}' is not valid Python: {error}") from None
