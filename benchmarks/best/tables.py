"""Report the cached outcomes as tables, and as a plot of score against time."""

from pathlib import Path

import numpy as np

from amr_models.metrics.bootstrap import Draws
from amr_models.spectra.metrics import SpectraScorer
from benchmarks.best.outcomes import BEST, BUDGET_SECONDS, PEERS, Outcome, load_outcomes
from benchmarks.common import print_table
from data_prep import Dataset
from search.reports.plots import assign_colours, create_chart, set_log_axis

METRIC = "weighted_pair_auc"


class CohortResults:
    """The outcomes of all methods on one cohort."""

    def __init__(self, cohort: str, dataset: Dataset) -> None:
        test = dataset.split("test", False)
        self.outcomes = load_outcomes(cohort)
        units = dataset.spectra["unit"][dataset.spectra["split"] == "test"].to_numpy()
        self._scorer = SpectraScorer(METRIC, test)
        self._draws = Draws.from_units(units[test.spectrum])

    def compute_score(self, outcome: Outcome) -> float:
        return self._scorer(outcome.logits)

    def get_outcomes_at(self, budget_seconds: int) -> dict[str, Outcome]:
        outcomes = {
            method: by_budget.get(budget_seconds) for method, by_budget in self.outcomes.items()
        }
        return {
            method: outcome for method, outcome in outcomes.items() if outcome and outcome.seconds
        }

    def find_best_peer(self, budget_seconds: int) -> str:
        outcomes = self.get_outcomes_at(budget_seconds)
        return max(
            outcomes.keys() - {BEST}, key=lambda method: self.compute_score(outcomes[method])
        )

    def format_score_difference(self, budget_seconds: int) -> str:
        """Format the score of `best` minus the best peer's, with its paired standard error."""
        pair = (
            self.get_outcomes_at(budget_seconds)[BEST],
            self.get_outcomes_at(budget_seconds)[self.find_best_peer(budget_seconds)],
        )
        preset_samples, peer_samples = (
            self._scorer.resample_mean(outcome.logits, 0, self._draws) for outcome in pair
        )
        difference, _, upper_bound = self._draws.compute_interval(
            self.compute_score(pair[0]) - self.compute_score(pair[1]), preset_samples - peer_samples
        )
        return f"{difference:+.3f} ± {(upper_bound - difference) / 1.96:.3f}"

    def get_seconds_to_score(self, method: str, target_score: float) -> float:
        """Return the time of the first outcome of `method` that reaches `target_score`."""
        times = (
            outcome.seconds
            for outcome in self.outcomes[method].values()
            if self.compute_score(outcome) >= target_score
        )
        return min(times, default=np.nan)


def print_report(datasets: dict[str, Dataset], plot_path: Path | None) -> None:
    results = {cohort: CohortResults(cohort, dataset) for cohort, dataset in datasets.items()}
    results = {cohort: result for cohort, result in results.items() if BEST in result.outcomes}
    methods = [
        method
        for method in (BEST, *PEERS)
        if any(method in result.outcomes for result in results.values())
    ]
    rows = [
        [cohort, f"{seconds // 60} min", *cells, result.format_score_difference(seconds)]
        for cohort, result in results.items()
        for seconds in BUDGET_SECONDS
        if BEST in (outcomes := result.get_outcomes_at(seconds)) and len(outcomes) > 1
        for cells in [
            [
                f"{result.compute_score(outcomes[method]):.3f}" if method in outcomes else ""
                for method in methods
            ]
        ]
    ]
    print_table(f"Test {METRIC}", ["Cohort", "Time", *methods, "Lead over the best peer"], rows)
    print_table(
        "Seconds to the best peer's final score",
        ["Cohort", "Peer", "Its score", "Its seconds", "best's seconds"],
        (
            _build_time_to_score_row(cohort, result)
            for cohort, result in results.items()
            if len(result.get_outcomes_at(BUDGET_SECONDS[-1])) > 1
        ),
    )
    print_table(
        "best, by its budget",
        ["Cohort", "Budget", "Seconds", "Trials", "Validation", "Test", "Peak GB"],
        (
            [
                cohort,
                budget,
                f"{outcome.seconds:.0f}",
                outcome.metadata["trials"],
                *scores,
                f"{outcome.metadata['bytes'] / 1e9:.1f}",
            ]
            for cohort, result in results.items()
            for budget, outcome in result.outcomes[BEST].items()
            for scores in [
                (f"{outcome.metadata['val_ensemble']:.4f}", f"{result.compute_score(outcome):.4f}")
            ]
        ),
    )
    timing_names = ["report", "report MB", "export", "predict 1", "predict 1,000", "explain"]
    rows = [
        [
            cohort,
            f"{first.metadata.get('first', np.nan):.0f}",
            *(f"{last.metadata.get(name, np.nan):.1f}" for name in timing_names),
        ]
        for cohort, result in results.items()
        for first, *_, last in [result.outcomes[BEST].values()]
    ]
    print_table("Seconds", ["Cohort", "First model", *timing_names], rows)
    if plot_path:
        _write_plot(results, methods, plot_path)


def _build_time_to_score_row(cohort: str, result: CohortResults) -> list[str]:
    peer = result.find_best_peer(BUDGET_SECONDS[-1])
    target_score = result.compute_score(result.get_outcomes_at(BUDGET_SECONDS[-1])[peer])
    return [
        cohort,
        peer,
        f"{target_score:.3f}",
        *(f"{result.get_seconds_to_score(method, target_score):.0f}" for method in (peer, BEST)),
    ]


def _write_plot(results: dict[str, CohortResults], methods: list[str], path: Path) -> None:
    colours = assign_colours(methods)

    def draw_cohort(axes, result: CohortResults) -> None:
        for method, outcomes in result.outcomes.items():
            points = sorted(
                {
                    (max(outcome.seconds, 1), result.compute_score(outcome))
                    for outcome in outcomes.values()
                    if outcome.seconds
                }
            )
            if points:
                style = {"color": colours[method], "lw": 2.5 if method == BEST else 1, "ms": 4}
                axes.plot(*np.transpose(points), "o-", label=method, **style)
        set_log_axis(axes, [1, 10, 120, 600])

    figure = create_chart("", results, draw_cohort, ("seconds", f"test {METRIC}"), column_count=3)
    path.write_text(figure.svg, "utf-8")
