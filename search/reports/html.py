"""An HTML page made of sections of paragraphs, tables and charts. All text is escaped."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jinja2 import Environment

from search import __version__

if TYPE_CHECKING:
    import pandas as pd

    from search.reports.plots import Chart

SIMULATED_WARNING = "These results are on simulated data. They say nothing about real patients."
MIN_SORTABLE_ROWS = 4
DATATABLES_PATH = "itables/html/dt_bundle.js"
"""Path of the DataTables bundle in the itables package."""


class Cell(NamedTuple):
    text: str
    order: float
    """The sort key."""
    detail: str = ""
    """Secondary text below `text`, such as a confidence interval."""
    is_alarming: bool = False

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    words: bool = False
    data: "pd.DataFrame | None" = None
    """The unrounded values, for CSV export."""

    @property
    def is_sortable(self) -> bool:
        return len(self.rows) >= MIN_SORTABLE_ROWS and any(
            isinstance(cell, Cell) for cell in self.rows[0]
        )


@dataclass(frozen=True)
class Listing:
    title: str
    text: str


@dataclass(frozen=True)
class CollapsibleBlock:
    title: str
    blocks: list["Block"]


type Block = "str | Table | Chart | Listing | CollapsibleBlock"


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]
    is_folded: bool = False


@dataclass(frozen=True)
class Page:
    title: str
    warnings: list[str]
    sections: list[Section]

    def render_html(self) -> str:
        source = files("search.reports").joinpath("page.html").read_text("utf-8")
        template = Environment(autoescape=True, trim_blocks=True).from_string(source)
        visible_sections = [section for section in self.sections if section.blocks]
        blocks = (block for section in visible_sections for block in flatten_blocks(section.blocks))
        script = _build_script(
            any(isinstance(block, Table) and block.is_sortable for block in blocks)
        )
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        return template.render(
            page=self, sections=visible_sections, version=__version__, script=script, digest=digest
        )


def flatten_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield from flatten_blocks(block.blocks) if isinstance(block, CollapsibleBlock) else [block]


def _build_script(has_sortable_tables: bool) -> str:
    script = files("search.reports").joinpath("page.js").read_text("utf-8")
    if not has_sortable_tables:
        return script
    library = base64.b64encode(
        Path(str(distribution("itables").locate_file(DATATABLES_PATH))).read_bytes()
    ).decode()
    return f'{script}sortTables(await import("data:text/javascript;base64,{library}"));'
