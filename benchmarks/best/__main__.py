"""Compare the preset `best` with other methods, at equal time and on the same splits.

Every method may use all the cores of this process. Outcomes are cached, so after a change to the
product only `--methods best` needs to run again. `--methods` with no value only reports.
"""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from benchmarks.best.outcomes import BEST, BUDGET_SECONDS, PEERS, measure_method
from benchmarks.best.suite import HELD_OUT_COHORTS, TUNING_COHORTS
from benchmarks.cohorts import get_micromass_dataset
from benchmarks.common import run_in_subprocess


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cohorts",
        nargs="*",
        choices=[*HELD_OUT_COHORTS, *TUNING_COHORTS],
        default=[*HELD_OUT_COHORTS],
    )
    parser.add_argument("--micromass", type=Path, help="With features.parquet and species.csv.")
    parser.add_argument("--methods", nargs="*", choices=[BEST, *PEERS], default=[BEST, *PEERS])
    parser.add_argument("--seconds", type=int, choices=BUDGET_SECONDS, default=BUDGET_SECONDS[-1])
    parser.add_argument("--plot", type=Path, help="Where to write score against time.")
    options = parser.parse_args()
    dataset_factories = {
        name: (HELD_OUT_COHORTS | TUNING_COHORTS)[name] for name in options.cohorts
    }
    if options.micromass:
        dataset_factories["micromass"] = partial(get_micromass_dataset, options.micromass)
    datasets = {name: create_dataset() for name, create_dataset in dataset_factories.items()}
    for cohort, dataset in datasets.items():
        # maldi-nn takes only spectra, and bagging needs minutes for each pair.
        is_unsupported = {
            "maldi-nn": dataset.manifest.recipe == "table",
            "autogluon-best": len(dataset.drugs) > 1,
        }
        for method in (name for name in options.methods if not is_unsupported.get(name)):
            run_in_subprocess(measure_method, cohort, dataset, method, options.seconds)
    from benchmarks.best.tables import print_report

    print_report(datasets, options.plot)


if __name__ == "__main__":
    main()
