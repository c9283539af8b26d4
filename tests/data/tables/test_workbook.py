import datetime

import numpy as np
import openpyxl
import pytest

from hanse.data.tables import Reading, read_table, workbook
from hanse.errors import InputError

DATA = [["age", "dose", "sick"], [63, 1.234, True], [41, "#N/A", False], ["57", "2,5", True]]
CODEBOOK = [["name", "meaning"], ["age", "in years"], ["sick", "at discharge"]]


@pytest.fixture
def save(tmp_path):
    def save(merge=None, cells=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        for place in cells:
            sheet[place] = "stray"
        if merge:
            sheet.merge_cells(merge)
        book.save(tmp_path / "site.XLSX")
        return tmp_path / "site.XLSX"

    return save


@pytest.mark.parametrize("expect", [("sick",), ()])
def test_an_offset_table_among_notes(save, expect):
    offset = [[], [None, "Cohort"], *([None, *row] for row in DATA)]
    table = read_table(save(notes=CODEBOOK, data=offset, spare=[]), Reading(expect=expect))
    assert table.names == ("age", "dose", "sick")
    assert table.row_numbers.tolist() == [4, 5, 6]
    assert table.column("age").numbers().tolist() == [63, 41, 57]
    np.testing.assert_array_equal(table.column("dose").numbers(), [1.234, np.nan, 2.5])
    assert table.column("sick").labels().keys == ("false", "true")


def test_dates_merged_cells_and_numbers_as_names(save):
    rows = [
        ["ward", "seen", 0.5],
        ["East", datetime.date(2024, 1, 5), 1],
        [None, datetime.datetime(2024, 2, 1, 9), 2],
    ]
    table = read_table(save(data=rows, merge="A2:A3"), Reading(expect=("ward", "seen")))
    assert table.names == ("ward", "seen", "0.5")
    assert table.column("ward").labels().codes.tolist() == [0, 0]
    assert table.column("seen").kind == "dates"


def test_a_sheet_with_no_header(save):
    table = read_table(save(notes=CODEBOOK, data=DATA[1:]), Reading(columns=("a", "b", "c")))
    assert table.column("a").numbers().tolist() == [63, 41, 57]


def test_two_likely_sheets_need_a_choice(save):
    path = save(old=DATA, new=[[*DATA[0], "remark"], [30, 1, False, "new"]])
    with pytest.raises(InputError, match=r"`sheet`"):
        read_table(path, Reading(expect=("sick",)))
    assert read_table(path, Reading(sheet="New")).column("age").numbers().tolist() == [30]
    with pytest.raises(InputError, match=r"no sheet 'newer'.*'old', 'new'"):
        read_table(path, Reading(sheet="newer"))


def test_workbooks_that_cannot_be_read(save, read):
    with pytest.raises(InputError, match="empty"):
        read_table(save(data=[]))
    with pytest.raises(InputError, match="damaged"):
        read(save(data=DATA).read_bytes()[:-200], name="cut.xlsx")
    with pytest.raises(InputError, match="not a workbook"):
        read("age\n63\n", name="text.xls")


def test_limits(save, monkeypatch):
    with pytest.raises(InputError, match="stray cells"):
        read_table(save(data=DATA, cells=["XFD1048576"]))
    monkeypatch.setattr(workbook, "MOST_UNZIPPED_BYTES", 1000)
    with pytest.raises(InputError, match="unzips to more than"):
        read_table(save(data=DATA))
