"""Multi-panel charts, rendered as SVG and PNG."""

import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure

BLUE = "#0b5cad"
ORANGE = "#d9620f"
GREY = "#8a94a3"
WIDTH_INCHES = 10
PNG_DPI = 300
MAX_COLOURS = len(TABLEAU_COLORS)
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "amr-search",
    "text.parse_math": False,  # User text may contain dollar signs.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


@dataclass(frozen=True, eq=False)
class Chart:
    figure: Figure
    caption: str
    data: pd.DataFrame | None = None
    """The plotted values, for CSV export."""

    @property
    def svg(self) -> str:
        """The `<svg>` element, for embedding in HTML."""
        return self._svg_document[self._svg_document.index("<svg") :]

    def write(self, path: Path) -> None:
        """Write the chart as SVG and PNG. `path` has no suffix."""
        Path(f"{path}.svg").write_text(self._svg_document, "utf-8")
        with use_plot_style():
            self.figure.savefig(f"{path}.png", dpi=PNG_DPI)

    @cached_property
    def _svg_document(self) -> str:
        buffer = StringIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        with use_plot_style():
            self.figure.savefig(buffer, format="svg", dpi=150, metadata=metadata)
        self.figure.set_layout_engine("none")  # Layout is slow, and is already computed.
        return buffer.getvalue()


@contextmanager
def use_plot_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The browser has the glyphs that matplotlib's font lacks.
        yield


def create_chart[T](
    caption: str,
    panels: Mapping[str, T],
    draw_panel: Callable[[Axes, T], object],
    axis_labels: tuple[str, str] | None,
    column_count: int = 4,
    height: float = 3.2,
    data: pd.DataFrame | None = None,
) -> Chart:
    """Draw a titled panel for each item of `panels`. All labelled artists share one legend."""
    column_count = min(column_count, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    width = min(7, WIDTH_INCHES / column_count)
    size = (
        width * column_count,
        (height if row_count == 1 else min(height, 0.9 * width)) * row_count,
    )
    with use_plot_style():
        figure = Figure(size, layout="constrained")
        legend_handles = dict[str, Any]()
        for index, (title, item) in enumerate(panels.items()):
            axes = figure.add_subplot(row_count, column_count, index + 1)
            draw_panel(axes, item)
            axes.set_title(textwrap.fill(title.replace(",", ", "), int(11 * width), max_lines=3))
            if axis_labels:
                axes.set_xlabel(axis_labels[0] if index + column_count >= len(panels) else "")
                axes.set_ylabel("" if index % column_count else axis_labels[1])
            legend_handles |= dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
        if legend_handles:
            names = [
                textwrap.fill(name, 32, max_lines=2, placeholder="…") for name in legend_handles
            ]
            figure.legend(legend_handles.values(), names, loc="outside right upper")
    return Chart(figure, caption, data)


def assign_colours(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(names), cycle(TABLEAU_COLORS)))


def set_log_axis(axes: Axes, ticks: list[float]) -> None:
    """Use a log x-axis with plain tick labels, because matplotlib's default ones are mathtext."""
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks], rotation=40 if len(ticks) > 4 else 0)
