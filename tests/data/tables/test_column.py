import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hanse.data.tables import Reading, read_table
from hanse.errors import InputError


def column(*cells, missing=(), **reading):
    return read_table({"x": cells}, Reading(**reading)).column("x", missing)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ([".7", "1e3", "+2", "3.", " 4 ", "-1.5E-2"], [0.7, 1000, 2, 3, 4, -0.015]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234", "1,234"], [1234.5, 1234, 1.234]),
        (["1 234,5", "1\u202f234", "1'234"], [1234.5, 1234, 1234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1.5", "2,5"], [1.5, 2.5]),
        (["\uff11\uff12\uff0e\uff15", "\u22123"], [12.5, -3]),
        ([1.234, "2,5", "1,234"], [1.234, 2.5, 1.234]),
    ],
)
def test_spellings_of_numbers(cells, numbers):
    assert column(*cells).numbers().tolist() == numbers


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=6),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_numbers_come_back_in_every_locale(cents, marks):
    cells = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    assert column(*cells).numbers().tolist() == [cent / 100 for cent in cents]


@pytest.mark.parametrize(("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)])
def test_an_ambiguous_mark_is_never_guessed(cell, point, comma):
    assert column(cell).kind == "faulty numbers"
    with pytest.raises(InputError, match=r"`decimal`"):
        column(cell, "12").numbers()
    assert column(cell, decimal=".").numbers().tolist() == [point]
    assert column(cell, decimal=",").numbers().tolist() == [comma]


def test_the_column_then_the_file_then_the_study_settle_the_mark(read):
    table = read("a;b;c\n" + "1.234;0,5;1.234\n" * 20 + "2.345;1,5;0.5\n", decimal=".")
    assert table.column("a").numbers()[0] == 1234
    assert table.take(np.array([0])).column("c").numbers().tolist() == [1.234]


def test_points_are_decimal_between_commas(read):
    assert read("a,b\n1.234,1\n", decimal=",").column("a").numbers().tolist() == [1.234]
    assert read('a,codes\n1.234,"1,2"\n').column("a").kind == "faulty numbers"


@pytest.mark.parametrize("mark", ["", " ", None, "NA", "n/a", "NaN", "null", "?", ".", "-", "#DIV/0!", "None"])
def test_usual_marks_for_missing_numbers(mark):
    assert column("1", mark, "2.5").absent().tolist() == [False, True, False]
    np.testing.assert_array_equal(column("1", mark, "2.5").numbers(), [1, np.nan, 2.5])


def test_none_is_a_label_among_words():
    labels = column("None", "Mild", "NA").labels()
    assert (labels.keys, labels.codes.tolist()) == (("mild", "none"), [1, 0, -1])


def test_stated_marks_match_by_value_or_by_key():
    marked = column("0", "0,0", "1,5", "Not done.", "-9", missing=[0, "not done", "-9"])
    np.testing.assert_array_equal(marked.numbers(), [np.nan, np.nan, 1.5, np.nan, np.nan])
    assert column("a", "9.0", "b", missing=[9]).labels().codes.tolist() == [0, -1, 1]


@pytest.mark.parametrize(
    ("cells", "kind", "fix", "row"),
    [
        (["1", "about 3"], "faulty numbers", "data.missing", 2),
        (["1", "None", "<0.5"], "faulty numbers", "data.missing", 3),
        (["1", "10²"], "faulty numbers", "data.missing", 2),
        (["1.5", "inf"], "faulty numbers", "infinite", 2),
        (["1", "1e101"], "faulty numbers", "too large", 2),
        (["70 kg", "81.5kg", "64 kg"], "faulty numbers", "unit", 1),
        (["12%", "7,5 %"], "faulty numbers", "unit", 1),
        (["$1,200.50", "$3"], "faulty numbers", "unit", 1),
        (["", "2024-01-05", "5.1.2024"], "dates", "data.ignore", 2),
        (["5 Jan 2024", "January 5, 2024"], "dates", "data.ignore", 1),
        (["01/05/24 3:04 PM", "2024-01-05T10:00:00Z"], "dates", "data.ignore", 1),
        (["1", "2a", "3b"], "text", "data.categorical", 2),
        (["sub-01", "sub-02"], "text", "data.categorical", 1),
        (["Marker 12", "Decline 10"], "text", "data.categorical", 1),
        (["TRUE", "false"], "text", "data.categorical", 1),
    ],
)
def test_refusals_keep_values_out_of_the_cause(cells, kind, fix, row):
    assert column(*cells).kind == kind
    with pytest.raises(InputError, match=fix) as caught:
        column(*cells).numbers()
    assert cells[row - 1] not in caught.value.cause.replace("infinite", "")
    assert caught.value.evidence == f"row {row} holds '{cells[row - 1]}'"


def test_labels_join_spellings():
    labels = column("male", "Male ", "Male", "F", "").labels()
    assert (labels.keys, labels.texts) == (("f", "male"), ("F", "Male"))
    assert labels.codes.tolist() == [1, 1, 1, 0, -1]
    assert column("1", "1.0", "1,0", "2").labels().codes.tolist() == [0, 0, 0, 1]
    assert column("9007199254740993", "9007199254740992").labels().keys[1] == "9007199254740993"


def test_a_part_shows_only_its_own_rows():
    table = read_table({"x": ["1", "bad", "", "4"], "ward": ["a", "b", "c", "b"]})
    part = table.take(np.array([3, 2, 1])).take(np.array([0, 1]))
    assert part.row_numbers.tolist() == [4, 3]
    np.testing.assert_array_equal(part.column("x").numbers(), [4, np.nan])
    assert part.column("ward").labels().keys == ("b", "c")
    assert table.take(np.array([2])).column("x").kind == "empty"
    with pytest.raises(InputError, match="row 2 holds 'bad'"):
        table.take(np.array([3, 1])).column("x").numbers()


def test_names_compare_loosely_and_twins_fail_only_when_asked_for(read):
    table = read("Age at scan,x,X\n63,1,2\n")
    assert table.has("AGE_AT_SCAN") and not table.has("age")
    assert table.column("age-at-scan").name == "Age at scan"
    with pytest.raises(InputError, match="Did you mean 'Age at scan'"):
        table.column("age at scn")
    with pytest.raises(InputError, match="2 columns are named"):
        table.column("x")


def test_a_huge_cell_is_refused():
    with pytest.raises(InputError, match="100,000 bytes"):
        column("x" * 100_001)
