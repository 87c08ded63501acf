import tracemalloc

import pytest
from openpyxl import Workbook
from openpyxl.styles import Font

from data_prep.tables.reader import read_table


@pytest.mark.parametrize("value", [None, "a stray note"])
def test_distant_cell_does_not_increase_memory_use(tmp_path, value):
    workbook = Workbook()
    for row in (["id", "Meropenem"], ["a", "R"]):
        workbook.active.append(row)
    workbook.active.cell(20_000, 16_384, value).font = Font(bold=True)
    workbook.save(tmp_path / "a.xlsx")
    tracemalloc.start()
    table = read_table(tmp_path / "a.xlsx", ["id"])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.to_dict("index") == {2: {"id": "a", "Meropenem": "R"}}
    assert peak_bytes < 20e6


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *((name, "Hémoculture") for name in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(("utf-8", word) for word in ("≥4", "大腸菌", "ü", "é")),
        *(("cp1252", word) for word in ("Größe", "ñ", "€–")),
    ],
)
@pytest.mark.parametrize("row_count", [1, 5000])
def test_encoding_is_detected(tmp_path, encoding, word, row_count):
    lines = ["id;note", *(f"{index};<=0.5" for index in range(row_count)), f"last;{word}"]
    (tmp_path / "a.csv").write_text("\r\n".join(lines), encoding)
    assert read_table(tmp_path / "a.csv", ["id"]).iloc[-1].to_dict() == {"id": "last", "note": word}
