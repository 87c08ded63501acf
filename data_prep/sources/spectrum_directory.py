"""`prepare spectra`: directories of spectra and tables of susceptibility results."""

from functools import partial
from pathlib import Path
from typing import Unpack, get_args

from data_prep.errors import InputError, format_truncated_list, require_choice
from data_prep.options import LabelOptions, Paths, Recipe, Stage
from data_prep.spectra.binning import bin_files
from data_prep.spectra.dataset import Dataset, Manifest
from data_prep.spectra.discover import describe_unsupported_files, find_spectra
from data_prep.spectra.labels import Tables, read_labels, to_path_list, to_table_list
from data_prep.spectra.match import join_spectra
from data_prep.spectra.splitting import assign_split, load_split_history
from data_prep.spectra.writer import write_dataset
from data_prep.tables.columns import normalize_column_option


def prepare_spectra(
    folder: Paths,
    labels: Tables,
    out: str | Path,
    *,
    stage: Stage = "raw",
    recipe: Recipe | None = None,
    id_map: str | Path | None = None,
    id_pattern: str | None = None,
    splits_from: str | Path | None = None,
    seed: int = 0,
    **options: Unpack[LabelOptions],
) -> Manifest:
    """Write a dataset from the spectra in one or more directory trees, and their results.

    Spectra are two-column text, mzML or mzXML files named by their id, or Bruker flex directories.

    Args:
        folder: one or more directories, which are searched recursively.
        labels: one or more tables of susceptibility results, as files or DataFrames.
        out: the output directory.
        stage: the processing stage of the files, or `peaks` for peak lists.
        recipe: for raw files, the preprocessing to apply (`driams` by default). For preprocessed
            and binned files, the recipe that produced them; if omitted, `external` is recorded.
        id_map: a `path, id` table, for file or sample directory names that are not the ids.
        id_pattern: a pattern that extracts the id from a longer name, such as `{id}_{spot}`.
        splits_from: an earlier dataset, whose spectra and patients keep their splits.
        seed: the random seed of the split, if the labels have no split column.
        options: `drugs`, `intermediate`, `columns`, `drug_columns`, `ignore_columns`, `keep`,
            `results`, `species_names` and `breakpoints`, documented in `LabelOptions`.
    """
    require_choice("stage", stage, get_args(Stage))
    require_choice("recipe", recipe or "driams", get_args(Recipe))
    if stage == "peaks" and recipe is not None:
        raise InputError(f"--stage peaks has a fixed recipe, so omit --recipe; got '{recipe}'.")
    directories = to_path_list("spectrum directory", folder)
    tables = to_table_list("label table", labels)
    earlier_dataset = None if splits_from is None else Dataset(splits_from)
    cohort = read_labels(tables, **options)
    # These tables may be inside the spectrum directories, and must not be read as spectra.
    input_tables = *tables, id_map, options.get("drugs"), options.get("breakpoints")
    ignored_paths = [
        Path(table).expanduser() for table in input_tables if isinstance(table, str | Path)
    ]
    spectra = find_spectra(
        directories,
        ignored_paths,
        id_map,
        normalize_column_option(options.get("columns")),
        id_pattern,
    )
    unsupported_note = describe_unsupported_files(directories, ignored_paths)
    try:
        join_spectra(cohort, spectra, format_truncated_list(directories), "no spectrum file")
    except InputError as error:
        raise InputError(f"{unsupported_note} {error}".lstrip()) from None
    if unsupported_note:
        cohort.notes.append(unsupported_note)
    if earlier_dataset is not None:
        load_split_history(cohort, earlier_dataset)
    files = [(path, stage) for path in cohort.spectra["path"]]
    recorded_recipe = recipe or {"raw": "driams", "peaks": "peaks"}.get(stage, "external")
    features = bin_files(files, recipe or "driams")
    split_cohort = partial(assign_split, seed=seed)
    return write_dataset(cohort, features, out, recorded_recipe, assign_split=split_cohort)
