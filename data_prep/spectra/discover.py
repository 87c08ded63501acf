"""Discovery of the spectrum files in a directory, and of the isolate id of each."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from data_prep.errors import InputError, format_truncated_list, require_path
from data_prep.spectra.readers.bruker import find_sample_directory
from data_prep.tables.columns import ID_NAMES, join_ids
from data_prep.tables.reader import find_column, normalize_cell, raise_for_invalid_cells, read_table

SUFFIXES = (".txt", ".csv", ".tsv", ".tab", ".dat", ".xy", ".mzml", ".mzxml")
MAX_WILDCARDS = 3
_PATTERN_PARTS = {"{id}": "(.+)", "{spot}": r"[A-P]\d{1,2}", "*": ".*?"}


def find_spectra(
    roots: Sequence[Path],
    ignored: Collection[Path] = (),
    id_map: str | Path | None = None,
    columns: Mapping[str, Sequence[str]] | None = None,
    id_pattern: str | None = None,
) -> pd.DataFrame:
    """Return `path` and `isolate` by spectrum id. `isolate` is None if `id_map` omits the file.

    A spectrum's id is the name of its file or sample directory. If that is not unique, it is the
    path relative to its root; if that is not unique either, the root's name is prepended.
    """
    if id_map is not None and id_pattern is not None:
        raise InputError("Give either --map or --id-pattern.")
    ignored = {path.resolve() for path in ignored}
    file_table = pd.concat(
        [_find_spectra_under_root(root, ignored) for root in roots], ignore_index=True
    )
    file_table = file_table.drop_duplicates("path")
    names = file_table["isolate"]
    for qualified_names in (
        file_table["relative_path"],
        file_table["root"] + "/" + file_table["relative_path"],
        file_table["path"].map(str),
    ):
        names = names.mask(names.duplicated(keep=False), qualified_names)
    file_table.index = names.to_list()
    if id_map is not None:
        file_table["isolate"] = _apply_id_map(
            file_table, require_path("map", id_map), columns or {}
        )
    elif (is_ambiguous := file_table.groupby("isolate")["sample"].transform("nunique") > 1).any():
        name = file_table["isolate"][is_ambiguous].iloc[0]
        ambiguous_ids = file_table[file_table["isolate"] == name].drop_duplicates("sample").index
        raise InputError(
            f"'{name}' names more than one sample: "
            f"{format_truncated_list(ambiguous_ids, 3)}. Assign an isolate to "
            "each path with --map FILE (columns path, id), or give a directory with only one of "
            "them."
        )
    elif id_pattern is not None:
        file_table["isolate"] = extract_ids(file_table["isolate"].to_list(), id_pattern)
    return file_table[["path", "isolate"]].rename_axis(None).sort_index()


def describe_unsupported_files(roots: Sequence[Path], ignored_files: Collection[Path]) -> str:
    """A message that counts, by suffix, the files that `find_spectra` skips. Empty if none."""
    ignored_paths = {path.resolve() for path in ignored_files}
    counts = Counter(
        path.suffix.lower() or "no suffix"
        for root in roots
        for path in _list_files(root, ignored_paths)
        if not _has_supported_format(path)
    )
    if not counts:
        return ""
    formats = format_truncated_list(
        f"{suffix} ({count:,})" for suffix, count in counts.most_common()
    )
    return (
        f"Skipped files of unsupported formats: {formats}. Extract archives, and export spectra as "
        "text, mzML or mzXML."
    )


def extract_ids(names: Sequence[str], pattern: str) -> list[str]:
    """Extract `{id}` from each name by a pattern such as `{id}_{spot}`; keep unmatched names."""
    if pattern.count("{id}") != 1 or pattern.count("*") > MAX_WILDCARDS:
        raise InputError(
            f"The pattern '{pattern}' needs {{id}} once, as in '{{id}}_{{spot}}', and can have * "
            f"up to {MAX_WILDCARDS} times."
        )
    parts = re.split(r"(\{id\}|\{spot\}|\*)", pattern)
    regex = re.compile("".join(_PATTERN_PARTS.get(part, re.escape(part)) for part in parts), re.I)
    matches = [regex.fullmatch(name) for name in names]
    if names and not any(matches):
        raise InputError(
            f"The pattern '{pattern}' matches no name, such as {format_truncated_list(names, 3)}."
        )
    return [match[1] if match else name for name, match in zip(names, matches, strict=True)]


def _find_spectra_under_root(root: Path, ignored_paths: set[Path]) -> pd.DataFrame:
    root = Path(os.path.abspath(root))  # noqa: PTH100 - resolving a symlink would lose its name
    files = [root] if root.is_file() else _list_files(root, ignored_paths)
    paths = [path for path in files if path == root or _has_supported_format(path)]
    if files and not paths:
        raise InputError(
            f"'{root}' has no spectra. {describe_unsupported_files([root], ignored_paths)}"
        )
    base_directory = root.parent if root.is_file() else root
    sample_paths = [find_sample_directory(path) if path.name == "fid" else path for path in paths]
    locations = [path.parent if path.name == "fid" else path for path in paths]
    return pd.DataFrame(
        {
            "path": paths,
            "sample": sample_paths,
            "base": [base_directory] * len(paths),
            "root": [base_directory.name] * len(paths),
            "relative_path": [
                location.relative_to(base_directory).as_posix() for location in locations
            ],
            "isolate": [
                sample.stem if sample == file_path else sample.name
                for sample, file_path in zip(sample_paths, paths, strict=True)
            ],
        },
        dtype=object,
    )


def remove_spectrum_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


def _has_supported_format(path: Path) -> bool:
    return path.name == "fid" or path.name.lower().endswith(SUFFIXES)


def _list_files(root: Path, ignored_paths: set[Path]) -> list[Path]:
    paths = []
    visited_directories = set()
    ignored_names = {path.name for path in ignored_paths}
    for directory_name, subdirectories, file_names in os.walk(root, followlinks=True):
        directory = Path(directory_name)
        is_unvisited = directory.resolve() not in visited_directories
        visited_directories.add(directory.resolve())
        is_bruker_run = "fid" in file_names
        is_prepared_dataset = "spectra.parquet" in file_names
        subdirectories[:] = sorted(
            entry
            for entry in subdirectories
            if is_unvisited and not (is_bruker_run or is_prepared_dataset or entry[0] == ".")
        )
        if is_bruker_run and is_unvisited:
            paths.append(directory / "fid")
        elif is_unvisited and not is_prepared_dataset:
            files = (
                directory / file_name for file_name in sorted(file_names) if file_name[0] != "."
            )
            paths += (
                entry
                for entry in files
                if entry.name not in ignored_names or entry.resolve() not in ignored_paths
            )
    return paths


def _apply_id_map(
    file_table: pd.DataFrame, map_path: Path, columns: Mapping[str, Sequence[str]]
) -> list[str | None]:
    """Look up each spectrum's id in the map file, using the longest matching path.

    A line of the map applies to one file or to a whole directory.
    """
    table = read_table(map_path, ["path"])
    explicit_columns = [
        find_column(table.columns, [name], map_path) for name in columns.get("id", ())
    ]
    id_columns = (
        explicit_columns
        if explicit_columns and all(explicit_columns)
        else [find_column(table.columns, ("isolate", *ID_NAMES), map_path)]
    )
    if not all(id_columns):
        raise InputError(f"'{map_path}' needs the columns path and id.")
    path_cells = table[find_column(table.columns, ["path"], map_path)]
    ids = join_ids(table[id_columns])
    raise_for_invalid_cells(
        map_path, path_cells, (path_cells == "") | (ids == ""), "needs both a path and an id."
    )

    def normalize_path(cell: str) -> str:
        text = PurePosixPath(cell.replace("\\", "/")).as_posix().removesuffix("/fid")
        return remove_spectrum_suffix(text)

    mapped_paths = path_cells.map(normalize_path)
    raise_for_invalid_cells(
        map_path,
        path_cells,
        ids.groupby(mapped_paths).transform("first") != ids,
        "is listed with two ids.",
    )
    id_by_path = dict(zip(mapped_paths, ids, strict=True))
    isolates = []
    for base, name in zip(file_table["base"], file_table["relative_path"], strict=True):
        relative_path = PurePosixPath(remove_spectrum_suffix(normalize_cell(name)))
        prefixes = base.as_posix(), base.name, ""
        keys = (
            prefix / part for part in (relative_path, *relative_path.parents) for prefix in prefixes
        )
        isolates.append(
            next((id_by_path[str(key)] for key in keys if str(key) in id_by_path), None)
        )
    if not any(isolates):
        raise InputError(
            f"No path in '{map_path}' matches a spectrum. Use paths relative to the input "
            f"directory, such as {format_truncated_list(file_table['relative_path'], 2)}."
        )
    return isolates
