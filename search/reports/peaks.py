"""The figures of `explain`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from amr_models.explain.explanation import Finding
from amr_models.explain.spectra import convert_bins_to_mz
from search.reports.plots import BLUE, GREY, ORANGE, Chart, use_plot_style

MARKED_PEAK_COUNT = 10
ZOOM_COUNT = 4
ZOOM_BINS = 14
MAX_BARS = 15
UNSTABLE_LEGEND = "hollow: not stable"


def plot_finding(finding: Finding, simulated: bool) -> Chart:
    with use_plot_style():
        is_spectrum = "mz" in finding.table
        figure = Figure(
            (10, 5.5) if is_spectrum else (7, 4.5), layout=None if is_spectrum else "constrained"
        )
        (_plot_spectra if is_spectrum else _plot_bars)(figure, finding)
        figure.suptitle(finding.name + (" (simulated data)" if simulated else ""))
    return Chart(figure, "")


def _plot_spectra(figure: Figure, finding: Finding) -> None:
    """Plot the mean spectra with the top peaks marked, and enlarge the first `ZOOM_COUNT`."""
    grid = figure.add_gridspec(
        2, ZOOM_COUNT, left=0.07, right=0.98, top=0.92, bottom=0.09, hspace=0.42
    )
    means = finding.means
    table = finding.table.head(MARKED_PEAK_COUNT)
    mz = convert_bins_to_mz(np.arange(means.shape[1]))

    def draw_means(axes: Axes, bins: slice, width: float) -> None:
        for mean, name, colour in zip(
            means, ("resistant", "susceptible"), (ORANGE, BLUE), strict=True
        ):
            axes.plot(mz[bins], mean[bins], color=colour, lw=width, alpha=0.85, label=name)
        axes.set(xlabel="m/z", yticks=[])

    overview_axes = figure.add_subplot(grid[0, :], ylabel="mean intensity")
    draw_means(overview_axes, slice(None), 0.6)
    for peak_index, (column, peak) in enumerate(table.iterrows()):
        marker_height = means[:, column].max() + 0.05 * means.max()
        fill_colour = "k" if peak["stable"] else "w"
        overview_axes.plot(peak["mz"], marker_height, "v", color="k", mfc=fill_colour, ms=5)
        overview_axes.annotate(
            str(peak["rank"]),
            (peak["mz"], marker_height),
            (0, 5),
            textcoords="offset points",
            ha="center",
        )
        if peak_index < ZOOM_COUNT:
            axes = figure.add_subplot(grid[1, peak_index])
            draw_means(axes, slice(max(0, column - ZOOM_BINS), column + ZOOM_BINS + 1), 1.4)
            axes.axvline(peak["mz"], color=GREY, ls=":")
            axes.locator_params("x", nbins=3)
            axes.set_title(f"{peak['rank']}. m/z {peak['mz']:.0f}: towards {peak['direction']}")
    overview_axes.plot([], [], "v", color="k", ms=5, label=f"peak by rank; {UNSTABLE_LEGEND}")
    overview_axes.legend(loc="upper right")


def _plot_bars(figure: Figure, finding: Finding) -> None:
    axes = figure.add_subplot()
    table = finding.table.head(MAX_BARS)
    if "feature" in table:
        names = table["feature"]
        class_names = ("susceptible", "resistant")
    else:
        names = table["family"] + table["hours_before"].map(", ending {:g} h before".format)
        class_names = "no MDR", "MDR"
    is_positive = table["direction"] == class_names[1]
    colours = np.where(is_positive, ORANGE, BLUE)
    effects = table["importance"] * np.where(is_positive, 1, -1)
    fill_colours = np.where(table["stable"], colours, "w")
    axes.barh(np.arange(len(table)), effects, color=fill_colours, edgecolor=colours)
    axes.set_yticks(np.arange(len(table)), names)
    axes.invert_yaxis()
    axes.axvline(0, color="k", lw=0.8)
    axes.set_xlabel(
        f"change in the log-odds of {class_names[1]} for one standard deviation ({UNSTABLE_LEGEND})"
    )
