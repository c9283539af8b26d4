import csv
import io

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hanse.data.tables import read_table
from hanse.data.tables.fields import split_any, split_regular
from hanse.errors import InputError

PLAIN = "id,age,weight,sick\nP1,63,70.5,yes\nP2,41,,no\nP3,57,82.25,no\n"
HEADER, *ROWS = PLAIN.splitlines(keepends=True)
BODY = "".join(ROWS)
NAMES = ("id", "age", "weight", "sick")

SAME_TABLE = {
    "plain": PLAIN,
    "no last line end": PLAIN.rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "decimal comma": PLAIN.replace(",", ";").replace(".", ","),
    "declared separator": "sep=;\n" + PLAIN.replace(",", ";"),
    "spaces": PLAIN.replace(",", ", "),
    "padded quotes": PLAIN.replace("yes", ' "yes" '),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 2),
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,,\n  \n"),
    "spare separator": PLAIN.replace("\n", ",\n"),
    "spare separator in the rows": HEADER + BODY.replace("\n", ",\n"),
    "spare separator in the header": HEADER.replace("\n", ",\n") + BODY,
    "title": "Cohort, second export\n\n" + PLAIN,
    "title like a name": "Sick\n" + PLAIN,
    "details": "Exported,2024-01-05\nOutcome,sick\n" + PLAIN,
    "groups": ",Body,,Sick\n" + PLAIN,
    "units": HEADER + ",years,kg,\n" + BODY,
    "repeated header": HEADER + ROWS[0] + "\ufeff" + HEADER + ROWS[1] + ROWS[2],
    "total": PLAIN + "Total,161,152.75,\n",
    "footnote": PLAIN + "\nSource: the ward's records\n",
    "nul padding": PLAIN.replace("no", "no\0\0") + "\x1a",
    "markdown fence": f"```csv\n{PLAIN}```\n",
    "utf-8 with a mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_ways_to_save_one_table(read, content):
    table = read(content, expect=("sick",))
    assert table.names == NAMES
    assert table.column("age").numbers().tolist() == [63, 41, 57]
    np.testing.assert_array_equal(table.column("weight").numbers(), [70.5, np.nan, 82.25])
    labels = table.column("sick").labels()
    assert (labels.keys, labels.codes.tolist()) == (("no", "yes"), [1, 0, 0])


@pytest.mark.parametrize("way", ["plain", "decimal comma", "title", "details", "groups", "units"])
def test_the_header_is_found_by_its_shape(read, way):
    table = read(SAME_TABLE[way])
    assert (table.names, len(table)) == (NAMES, 3)


def test_rows_keep_their_line_numbers_and_skipped_rows_are_noted(read):
    table = read('Title\nage,note\nyears,\n1,"two\nlines"\n\n2,5" tall\n', expect=("age",))
    assert table.row_numbers.tolist() == [4, 7]
    assert table.column("note").labels().texts == ('5" tall', "two lines")
    assert table.notes == ("Skipped 1 row above the header.", "Skipped 1 row of units or descriptions.")


@pytest.mark.parametrize("first", ["P0,unknown,,no", "P0,about 60,<50,maybe", "P0,NA,NA,maybe"])
def test_a_first_row_with_words_is_not_taken_for_units(read, first):
    assert len(read(f"{HEADER}{first}\n{BODY}", expect=("sick",))) == 4


def test_a_sparse_last_row_is_data(read):
    assert len(read(PLAIN + "\nP4,,,no\n", expect=("sick",))) == 4


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("P4,50,no", "few"),
        ("P4", "few"),
        ("P4,50,70,5,no", "many"),
        ("P4,50,70,5,", "many"),
        ('P4,"a,b",', "few"),
    ],
)
@pytest.mark.parametrize("copies", [1, 50])
def test_a_ragged_row_is_refused_with_its_line(read, row, fault, copies):
    with pytest.raises(InputError, match=f"too {fault} fields.*line {2 + 3 * copies} "):
        read(f"{HEADER}{BODY * copies}{row}\n{BODY}", expect=("sick",))


def test_rows_that_are_all_wider_than_the_header_are_refused(read):
    with pytest.raises(InputError, match="too many fields"):
        read("age,weight\n63,70,5\n41,80,25\n", expect=("age",))


def test_one_column_with_decimal_commas(read):
    assert read("dose\n1,5\n2,25\n", expect=("dose",)).column("dose").numbers().tolist() == [1.5, 2.25]


def test_unnamed_columns(read):
    table = read(",Unnamed: 0,age,,\n0,5,63,,x\n1,6,41,,\n", expect=("age",))
    assert table.names == ("Unnamed: 0.1", "Unnamed: 0", "age", "Unnamed: 4")


@pytest.mark.parametrize("above", ["", "Sick\n", "Exported,2024-01-05\n"])
def test_columns_name_a_file_with_no_header(read, above):
    table = read(above + BODY, columns=NAMES, expect=("sick",))
    assert table.column("age").numbers().tolist() == [63, 41, 57]


def test_a_header_overrules_columns(read):
    table = read(PLAIN, columns=NAMES[::-1])
    assert (table.names, len(table)) == (NAMES, 3)


@pytest.mark.parametrize("columns", [NAMES[:3], (*NAMES, "more")])
def test_a_wrong_count_of_columns(read, columns):
    with pytest.raises(InputError, match=f"has {len(columns)} names, but the file has 4"):
        read(BODY, columns=columns)


@pytest.mark.parametrize(
    "content",
    [
        "63,70.5,sick\n41,80,well\n",
        "Ada,Smith,F,63,sick\nEva,Jones,F,41,well\n",
        "name,town,state\nAda,Riga,sick\nEva,Kiel,well\n",
        ",town,age,state\nAda,Riga,,sick\nEva,Riga,41,well\n",
    ],
)
def test_a_label_never_makes_its_row_the_header(read, content):
    with pytest.raises(InputError, match=r"No header row.*data\.columns"):
        read(content, expect=("sick",))


def test_a_column_may_be_named_like_its_label_or_by_a_number(read):
    assert read(",town,sick\nAda,Riga,sick\nEva,Kiel,well\n", expect=("sick",)).names[1:] == ("town", "sick")
    assert read("7157,672,sick\n0.5,1.5,1\n", expect=("sick",)).names == ("7157", "672", "sick")


def test_the_nearest_name_stays_in_the_evidence(read):
    with pytest.raises(InputError) as caught:
        read(PLAIN, expect=("wieght",))
    assert caught.value.evidence == "Did you mean 'weight'?"
    assert "weight" not in caught.value.cause


def test_other_encodings_need_to_be_named(read):
    content = "town,age\nLübeck,63\n".encode("cp1252")
    assert read(content, encoding="cp1252").column("town").labels().texts == ("Lübeck",)
    with pytest.raises(InputError, match=r"CSV UTF-8.*`encoding`"):
        read(content)
    with pytest.raises(InputError, match="unknown encoding"):
        read(content, encoding="klingon")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\n\n", "empty"),
        (",,\n", "empty"),
        (HEADER, "no data rows"),
        (BODY, r"data\.columns"),
        ("a," * 100_001, "100,000 columns"),
        ("a" * 3000 + ",b\n1,2\n", "2,000 characters"),
    ],
    ids=range(7),
)
def test_files_with_no_table(read, content, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read(content)
    assert caught.value.file.endswith("site.csv")


def test_paths_are_literal(read, tmp_path):
    assert len(read(PLAIN, name="site [1]*.DATA")) == 3
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "*.DATA")
    with pytest.raises(InputError, match="folder"):
        read_table(tmp_path)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.text('a1 ,;"\né', max_size=4), min_size=3, max_size=3), min_size=1, max_size=4))
def test_fields_come_back_as_they_were_written(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    grid = split_any(text.getvalue().encode(), ",")
    assert [[cell or "" for cell in row] for row in grid.cells.rows()] == rows


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text('a ,"\n', max_size=14))
def test_the_quick_split_agrees_with_the_slow_one(text):
    data = f"a,b,c\n{text}\n".encode()
    if quick := split_regular(data, ",", 3):
        slow = split_any(data, ",")
        unquoted = pl.all().fill_null("").str.replace_all('"', "")  # they may differ on stray quotes
        assert quick.cells.select(unquoted).equals(slow.cells.select(unquoted))
        assert quick.widths.tolist() == slow.widths.tolist()
