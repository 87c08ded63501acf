"""`prepare` and `simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

import data_prep
from data_prep.icu.rules import IcuRules
from data_prep.options import Anchor, DriamsStage, Intermediate, LabelOptions, Recipe, Stage

if TYPE_CHECKING:
    from data_prep import Manifest

prepare = Typer(help="Write a Parquet dataset from your files.", no_args_is_help=True)
simulate = Typer(help="Write simulated files in the real input formats.", no_args_is_help=True)

OutputDirectory = Annotated[Path, Option(help="The output directory.")]
Labels = Annotated[
    list[Path],
    Option(help="Results: an id and a column for each drug, or id, drug, result. Repeatable."),
]
Drugs = Annotated[
    Path | None, Option(help="A table of drug, smiles for drugs not in the catalogue.")
]
IntermediateOption = Annotated[Intermediate | None, Option(help="What the result I counts as.")]
Column = Annotated[
    list[str] | None,
    Option(
        metavar="ROLE=NAME",
        help="The label table's name for id, drug, result, mic, zone, sign, unit, method, species, "
        "patient, isolate, date, site or split. Repeat id for an id of several columns.",
    ),
]
DrugColumn = Annotated[
    list[str] | None,
    Option(metavar="NAME[=DRUG]", help="A column that contains results, whatever its name."),
]
IgnoreColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="A column, or a long table's drug, to ignore.")
]
KeepColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="A column to store for results by subgroup.")
]
ResultMapping = Annotated[
    list[str] | None,
    Option(metavar="WORD=MEANING", help="What an unknown result means: R, I, S or untested."),
]
SpeciesName = Annotated[
    list[str] | None, Option(metavar="SHORT=FULL", help="The species that an abbreviation means.")
]
Breakpoints = Annotated[
    str | None,
    Option(metavar="FILE|eucast-16", help="Interpret MICs and zone sizes by these breakpoints."),
]
SplitsFrom = Annotated[
    Path | None,
    Option(
        metavar="DATA", help="An earlier dataset, whose spectra and patients keep their splits."
    ),
]
IdMap = Annotated[
    Path | None, Option("--map", help="A table of path, id, where names are not ids.")
]
IdPattern = Annotated[
    str | None, Option(help="Where the id is in a spectrum's name, such as '{id}_{spot}'.")
]
Seed = Annotated[int, Option(min=0, help="The random seed.")]
Sites = Annotated[list[str] | None, Option("--site", help="A, B, C or D; repeat it. Default: all.")]


def _parse_key_value_pairs(
    option: str, syntax: str, values: list[str] | None
) -> list[tuple[str, str]]:
    pairs = []
    for value in values or ():
        # A result such as "<=" may itself contain an equals sign, and so may a column's name.
        key, separator, mapped_value = (
            value.rpartition("=") if option == "--result" else value.partition("=")
        )
        if not separator and "[" not in syntax:
            raise data_prep.InputError(f"{option} {value} is not {syntax}.")
        pairs.append((key.strip(), mapped_value.strip()))
    return pairs


def parse_mapping(option: str, syntax: str, values: list[str] | None) -> dict[str, str]:
    """Parse the KEY=VALUE `values` of a repeated `option`. Errors show the expected `syntax`."""
    mapping: dict[str, str] = {}
    for key, value in _parse_key_value_pairs(option, syntax, values):
        if mapping.setdefault(key, value) != value:
            raise data_prep.InputError(f"{option} gives '{key}' two meanings.")
    return mapping


def _parse_label_options(context: Context) -> LabelOptions:
    """Parse the options that `spectra` and `table` share."""
    params = context.params
    columns: dict[str, list[str]] = {}
    for role, name in _parse_key_value_pairs("--column", "ROLE=NAME", params["column"]):
        columns.setdefault(role.lower(), []).append(name)
    return LabelOptions(
        drugs=params["drugs"],
        intermediate=params["intermediate"],
        columns=columns,
        drug_columns=parse_mapping("--drug-column", "NAME[=DRUG]", params["drug_column"]),
        ignore_columns=params["ignore_column"] or (),
        keep=params["keep"] or (),
        results=parse_mapping("--result", "WORD=MEANING", params["result"]),
        species_names=parse_mapping("--species-name", "SHORT=FULL", params["species_name"]),
        breakpoints=params["breakpoints"],
    )


def _print_dataset_summary(manifest: "Manifest") -> None:
    from search.reports.datasets import render_dataset
    from search.reports.terminal import create_console

    create_console().print(render_dataset(manifest))


@prepare.command()
def driams(
    root: Annotated[Path, Argument(help="The directory that contains DRIAMS-A and so on.")],
    out: OutputDirectory,
    sites: Sites = None,
    years: Annotated[list[int] | None, Option("--year", help="Repeat it. Default: all.")] = None,
    stage: Annotated[DriamsStage | None, Option(help="Default: binned where it fits.")] = None,
    recipe: Annotated[Recipe, Option(help="The preprocessing.")] = "driams",
    split_files: Annotated[
        list[Path] | None, Option("--split-file", help="The paper's published splits (JSON).")
    ] = None,
    seed: Seed = 0,
) -> None:
    """The DRIAMS database, with the recommender paper's drugs and splits."""
    _print_dataset_summary(
        data_prep.prepare_driams(
            root,
            out,
            sites=sites or (),
            years=years or (),
            stage=stage,
            recipe=recipe,
            split_files=split_files or (),
            seed=seed,
        )
    )


@prepare.command()
def spectra(
    context: Context,
    folders: Annotated[
        list[Path], Argument(help="Text, mzML or mzXML files, or Bruker directories.")
    ],
    labels: Labels,
    out: OutputDirectory,
    stage: Annotated[Stage, Option(help="How far the files are already processed.")] = "raw",
    recipe: Annotated[
        Recipe | None,
        Option(help="The recipe for raw files (default: driams), or that of processed files."),
    ] = None,
    id_map: IdMap = None,
    drugs: Drugs = None,
    intermediate: IntermediateOption = None,
    breakpoints: Breakpoints = None,
    column: Column = None,
    drug_column: DrugColumn = None,
    ignore_column: IgnoreColumn = None,
    result: ResultMapping = None,
    species_name: SpeciesName = None,
    keep: KeepColumn = None,
    id_pattern: IdPattern = None,
    splits_from: SplitsFrom = None,
    seed: Seed = 0,
) -> None:
    """Directories of spectra and tables of results."""
    _print_dataset_summary(
        data_prep.prepare_spectra(
            folders,
            labels,
            out,
            stage=stage,
            recipe=recipe,
            id_map=id_map,
            id_pattern=id_pattern,
            splits_from=splits_from,
            seed=seed,
            **_parse_label_options(context),
        )
    )


@prepare.command()
def table(
    context: Context,
    files: Annotated[list[Path], Argument(help="CSV or Parquet: an id, then the features.")],
    labels: Labels,
    out: OutputDirectory,
    drugs: Drugs = None,
    intermediate: IntermediateOption = None,
    breakpoints: Breakpoints = None,
    column: Column = None,
    drug_column: DrugColumn = None,
    ignore_column: IgnoreColumn = None,
    result: ResultMapping = None,
    species_name: SpeciesName = None,
    keep: KeepColumn = None,
    id_pattern: IdPattern = None,
    splits_from: SplitsFrom = None,
    seed: Seed = 0,
) -> None:
    """Tables of features and tables of results."""
    _print_dataset_summary(
        data_prep.prepare_table(
            files,
            labels,
            out,
            id_pattern=id_pattern,
            splits_from=splits_from,
            seed=seed,
            **_parse_label_options(context),
        )
    )


def _add_icu_command(name: str, summary: str, directory_help: str) -> None:
    @prepare.command(name, help=summary)
    def command(
        folder: Annotated[Path, Argument(help=directory_help)],
        out: OutputDirectory,
        anchor: Annotated[Anchor, Option(help="Where controls' windows end.")] = IcuRules.anchor,
        slots: Annotated[int, Option(help="The number of slots in a window.")] = IcuRules.slots,
        slot_hours: Annotated[float, Option(help="A slot's length.")] = IcuRules.slot_hours,
        min_hours: Annotated[
            float, Option(help="Exclude cases cultured sooner after admission.")
        ] = IcuRules.min_hours,
        controls: Annotated[int, Option(help="Controls for each case.")] = IcuRules.controls,
        cultured_controls: Annotated[
            bool, Option("--cultured-controls", help="Draw controls only from cultured stays.")
        ] = False,
        extended: Annotated[
            bool, Option("--extended", help="22 antibiotic families instead of the paper's 15.")
        ] = False,
        families: Annotated[Path | None, Option(help="A table of drug, family to add.")] = None,
        seed: Seed = 0,
    ) -> None:
        from search.reports.datasets import render_icu_dataset
        from search.reports.terminal import create_console

        rules = IcuRules(
            anchor,
            slots,
            slot_hours,
            min_hours,
            controls,
            cultured_controls,
            extended,
            families,
            seed,
        )
        manifest = getattr(data_prep, f"prepare_{name}")(folder, out, rules)
        create_console().print(render_icu_dataset(manifest))


_add_icu_command(
    "icu", "ICU event tables.", "Contains stays, antibiotics, ventilation and cultures."
)
_add_icu_command("mimic", "The MIMIC-IV database.", "Contains hosp and icu.")


@simulate.command()
def icu(
    out: OutputDirectory,
    n: Annotated[int, Option(help="The number of patients.")] = 2540,
    seed: Seed = 0,
    signal: Annotated[bool, Option(help="Whether exposure raises the hazard of MDR.")] = True,
) -> None:
    """ICU event tables."""
    data_prep.simulate_icu(out, n=n, seed=seed, signal=signal)
    print(f"Wrote event tables for {n:,} simulated patients to {out}.")


@simulate.command()
def maldi(
    out: OutputDirectory,
    n: Annotated[int, Option(help="The total number of spectra.")] = 3000,
    seed: Seed = 0,
    sites: Sites = None,
    stage: Annotated[DriamsStage, Option(help="Which files to write.")] = "binned",
    lineages: Annotated[int, Option(help="Lineages per species. More is harder to learn.")] = 6,
    marker_height: Annotated[
        float, Option(help="The height of lineage-specific peaks, relative to other peaks.")
    ] = 1.0,
    jitter_ppm: Annotated[float, Option(help="The standard deviation of the m/z error.")] = 250,
    species: Annotated[
        int, Option(help="The number of species, up to 25. Those after the tenth are synthetic.")
    ] = 10,
) -> None:
    """Spectra and results, laid out as DRIAMS is."""
    data_prep.simulate_maldi(
        out,
        n=n,
        seed=seed,
        sites=sites or (),
        stage=stage,
        lineages=lineages,
        marker_height=marker_height,
        jitter_ppm=jitter_ppm,
        species=species,
    )
    print(f"Wrote {n:,} simulated spectra to {out}.")
