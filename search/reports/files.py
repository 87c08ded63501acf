"""Export of a page's figures as SVG and PNG and its tables as CSV, named by section title."""

import re
from collections import Counter
from pathlib import Path

import pandas as pd

from data_prep.io.csv_output import write_csv
from search.reports.html import Page, Table, flatten_blocks
from search.reports.plots import Chart


def write_page(output_directory: Path, page: Page, tags: dict[str, str]) -> None:
    """`tags` become columns of every table."""
    (output_directory / "report.html").write_text(page.render_html(), "utf-8")
    name_counts: Counter[str] = Counter()

    def allocate_path(kind: str, title: str) -> Path:
        name = f"{kind}/" + re.sub(r"[^a-z0-9]+", "-", title.lower().replace("'", ""))[:60].strip(
            "-"
        )
        name_counts[name] += 1
        (output_directory / kind).mkdir(exist_ok=True)
        return output_directory / (f"{name}_{name_counts[name]}" if name_counts[name] > 1 else name)

    for section in page.sections:
        for block in flatten_blocks(section.blocks):
            if isinstance(block, Chart):
                block.write(allocate_path("figures", section.title))
            if isinstance(block, Chart | Table) and (table := _get_block_data(block)) is not None:
                path = allocate_path("tables", section.title).with_suffix(".csv")
                write_csv(path, table.assign(**tags))


def _get_block_data(block: Chart | Table) -> pd.DataFrame | None:
    if block.data is not None or isinstance(block, Chart):
        return block.data
    return pd.DataFrame([[*map(str, row)] for row in block.rows], columns=block.columns)
