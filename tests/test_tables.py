"""Tables are read as their owner sees them."""

import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pyreadr
import pytest

from sbc_dropout import InputError
from sbc_dropout.dropout.settings import Analysis
from sbc_dropout.experiment.document import read_document
from sbc_dropout.experiment.sources import load_table
from tests.test_reading import CLEAN, COUNTS, ITEMS, read, saved


def columns(path):
    return {name: x.tolist() for name, x in load_table(str(path), path.parent).items()}


def workbook(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_hidden_sheet_is_not_read_and_two_visible_ones_are_refused(tmp_path):
    short, long = [["q_1", "y"], [1, 2], [3, 4]], [["q_1", "y"], *[[9, 9]] * 9]
    path = workbook(tmp_path / "a.xlsx", ["old"], new=short, old=long, notes=[["Read me"]])
    assert columns(path) == {"q_1": [1, 3], "y": [2, 4]}
    assert (
        len(read(path, 1, **ITEMS).rows) == 2 and len(read(path, 1, **ITEMS, sheet="old").rows) == 9
    )
    workbook(path, new=short, old=long)
    with pytest.raises(InputError, match="FILE:SHEET"):
        columns(path)
    assert load_table("a.xlsx:new", tmp_path)["y"].tolist() == [2, 4]


def test_names_stay_as_typed(tmp_path):
    text = (
        "name: 1.10\nseed: 1_0\ndata: {path: f.csv, items: [1.1, 1.10, 1_1, 010, 1e3], group: true}"
    )
    settings = Analysis.model_validate(read_document(saved(tmp_path, text, "e.yaml")).settings)
    assert settings.data.items == ("1.1", "1.10", "1_1", "010", "1e3")
    assert (settings.name, settings.seed, settings.data.group) == ("1.10", 10, "true")


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "rds", "csv"])
def test_booleans_are_booleans(suffix, tmp_path):
    frame, path = (
        pd.DataFrame({"on": [True, False, True], "y": [1.5, 2, 3]}),
        tmp_path / f"a.{suffix}",
    )
    {
        "xlsx": lambda: frame.to_excel(path, index=False),
        "parquet": lambda: frame.to_parquet(path),
        "rds": lambda: pyreadr.write_rds(str(path), frame),
        "csv": lambda: path.write_text(frame.to_csv(index=False).replace("True", "TRUE")),
    }[suffix]()
    on = load_table(path, tmp_path)["on"]
    assert on.dtype == bool and on.tolist() == [True, False, True]


@pytest.mark.parametrize("cell", ["#REF!", "#DIV/0!", "inf", "-Inf"])
@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_a_failed_calculation_is_refused_with_its_cell(cell, suffix, tmp_path):
    path = saved(tmp_path, f"id,q_1\n1,2\n2,{cell}\n3,#N/A\n")
    if suffix == "xlsx":
        path = workbook(tmp_path / "a.xlsx", s=[["id", "q_1"], [1, 2], [2, cell], [3, "#N/A"]])
    for reader in (columns, lambda path: read(path, **ITEMS)):
        with pytest.raises(InputError, match=f"row 3, column 'q_1': {cell}"):
            reader(path)


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (CLEAN + "Total,,5,6,8\n", "total"),
        (CLEAN + "\n,Sum:,5,6,8\nMean,,2.5,3,4\n", "total"),
        (CLEAN + ",,5,6,8\n", "total"),
        (CLEAN.replace("q_3\n", "q_3\nnumber,text,,,\n"), "units"),
        (CLEAN.replace("q_3\n", "q_3\n,,points,(1-6),points\n"), "units"),
    ],
)
def test_totals_and_units_are_skipped_and_reported(content, kind, tmp_path, capsys):
    responses = read(saved(tmp_path, content), **ITEMS)
    assert responses.rows["answered"].tolist() == COUNTS
    assert f"Skipped {kind}" in " ".join(responses.account)
    assert columns(saved(tmp_path, content))["id"] == [1, 2, 3, 4]
    assert f"Skipped {kind}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "rows",
    [
        "Good,1\nPoor,2\nAverage,4",
        "Total,1\nPartial,2\nPartial,5\nTotal,4",
        "Shell,1\nTotal,2\nBP,3",
        "a,1\nb,2\n,4",
        ",1\nb,2\n,3",
    ],
)
def test_records_that_only_look_like_totals_are_kept(rows, tmp_path):
    assert len(columns(saved(tmp_path, "kind,y\n" + rows))["y"]) == len(rows.splitlines())


BILLS = [(10.5 + 3 * k, 1 + k % 5, "Fri" if k < 6 else "Sat") for k in range(12)]
FRIDAY, SATURDAY = (
    "".join(f"{a},{b},{c}\n" for a, b, c in part) for part in (BILLS[:6], BILLS[6:])
)


@pytest.mark.parametrize(
    "rows",
    [
        FRIDAY + SATURDAY + "324,33,Total\n",
        FRIDAY + SATURDAY + "324,33,\n",
        FRIDAY + "108,16,Fri Total\n" + SATURDAY + "216,17,Sat Total\n324,33,Grand Total\n",
        FRIDAY + SATURDAY + "324,33,Total\n27.00,2.75,Average\n",
    ],
)
def test_totals_are_found_wherever_their_label_stands(rows, tmp_path):
    assert columns(saved(tmp_path, "bill,size,day\n" + rows))["bill"] == [x[0] for x in BILLS]
    assert len(columns(saved(tmp_path, f"bill,size,day\n{FRIDAY}{SATURDAY}27,3,\n"))["bill"]) == 13


def test_spellings_of_one_label_are_one_level(tmp_path, capsys):
    decomposed = unicodedata.normalize("NFD", "Zürich")
    wide = "Ｆｅｍａｌｅ"
    text = f"n,sex,town,gene\n1,Female,Zürich,Aa\n2,FEMALE,{decomposed},AA\n3,{wide},Bern,aa\n"
    table = columns(saved(tmp_path, text))
    assert table["sex"] == ["Female"] * 3 and table["town"] == ["Zürich", "Zürich", "Bern"]
    assert table["gene"] == ["Aa", "AA", "aa"] and "'FEMALE' as 'Female'" in capsys.readouterr().err
    assert read(saved(tmp_path, text), count="n", group="town").rows["group"].nunique() == 2


@pytest.mark.parametrize(
    "number", ["1.210,34", "1 210,34", "1\u202f210,34", "1'210.34", "1,210.34"]
)
def test_grouped_thousands_are_read(number, tmp_path):
    small = "2,5" if number.endswith(",34") else "2.5"
    np.testing.assert_array_equal(
        columns(saved(tmp_path, f"x;y\n{number};1\n{small};2\n"))["x"], [1210.34, 2.5]
    )


@pytest.mark.parametrize("text", ["x;y\n1,210;1\n7;2\n", "x;y\n1.210;1,5\n7;2\n"])
def test_an_ambiguous_separator_is_refused_with_the_remedy(text, tmp_path):
    with pytest.raises(InputError, match=r"row 2, column 'x'.*without a separator"):
        columns(saved(tmp_path, text))
    assert columns(saved(tmp_path, "x;y\n1.210;1.5\n7;2\n"))["x"] == [1.21, 7]
