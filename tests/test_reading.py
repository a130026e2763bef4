from pathlib import Path

import numpy as np
import pandas as pd
import pyreadr
import pyreadstat
import pytest

from sbc_dropout import InputError
from sbc_dropout.dropout.reading.reader import read_responses
from sbc_dropout.dropout.settings import DataSection
from sbc_dropout.dropout.survey import Survey
from sbc_dropout.tables.frame import read_columns

CLEAN = "id,quality,q_1,q_2,q_3\n1,é,4,,2\n2,b,,,\n3,c,1,1,6\n4,d,NA,5,\n"
COUNTS = [2, 0, 3, 1]
ITEMS = {"items": "q_*"}


def read(source, items_in_all=3, **settings):
    data = DataSection(path=source, order="random", **settings)
    return read_responses(data, Survey((items_in_all,)))


def saved(tmp_path, content, name="file.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,,,\n", ",\n")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        "q_ survey, wave 2\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.upper(),
        CLEAN.replace("\n", ",7\n").replace("q_3,7", "q_3,"),
        CLEAN.replace("q_2", "Q_2"),
        CLEAN.replace("q_3\n", "q_3\nCase,Quality?,First,Second,Third\n"),
        CLEAN.replace("3,c", "id,quality,q_1,q_2,q_3\n3,c"),
        "quality,q_1,q_2,q_3\n1,a,4,NA,2\n2,b,NA,NA,NA\n3,c,1,1,6\n4,d,NA,5,NA\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content, tmp_path):
    assert read(saved(tmp_path, content), **ITEMS).rows["answered"].tolist() == COUNTS


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "sav", "RData", "frame"])
def test_every_format_gives_the_same_counts(suffix, tmp_path):
    frame, path = pd.read_csv(saved(tmp_path, CLEAN)), tmp_path / f"file.{suffix}"
    {
        "xlsx": lambda: frame.to_excel(path, startrow=2),
        "parquet": lambda: frame.to_parquet(path),
        "sav": lambda: pyreadstat.write_sav(frame, str(path)),
        "RData": lambda: pyreadr.write_rdata(str(path), frame.drop(columns="quality")),
        "frame": lambda: None,
    }[suffix]()
    assert read(frame if suffix == "frame" else path, **ITEMS).rows["answered"].tolist() == COUNTS


@pytest.mark.parametrize(("label", "encoding"), [("怖撤哄埃", "utf-8"), ("élevé", "cp1252")])
def test_labels_keep_their_letters(label, encoding, tmp_path):
    path = saved(tmp_path, ("n,arm\n" + f"1,{label}\n" * 70).encode(encoding))
    assert set(read(path, count="n", group="arm").rows["group"]) == {label}


def test_qualtrics_headers_and_typed_text_are_understood(tmp_path):
    text = 'Id,Q1,Q2,Q2_4_TEXT,Q_TotalDuration\nId,"a\nb",c,d,e\n' + ",".join(
        ['"{""ImportId"":1}"'] * 5
    )
    responses = read(saved(tmp_path, text + "\n1,None,N/A,x,9\n2,,,y,9\n3,,,,9\n"), items="Q*")
    assert responses.rows["answered"].tolist() == [2, 1, 0]
    assert responses.totals == {"rows": 3, "respondents": 2, "non_starters": 1, "answers": 3}


def test_a_negative_code_must_be_explained(tmp_path):
    path = saved(tmp_path, CLEAN.replace("NA", "-9"))
    with pytest.raises(InputError, match=r"row 5 has the code -9.*missing: \[-9\]"):
        read(path, **ITEMS)
    assert read(path, **ITEMS, missing=[]).rows["answered"].tolist() == [2, 0, 3, 2]
    stated = read(path, **ITEMS, missing=[-9.0])
    assert stated.rows["answered"].tolist() == COUNTS and "'-9' (1)" in stated.account[-2]


def test_a_histogram_with_groups_stands_for_its_people(tmp_path):
    path = saved(tmp_path, "n;people;arm\n0;5;A\n2,0;3;a \n3;1;B\n")
    responses = read(path, count="N", weight="people", group="arm")
    assert responses.starters().tolist() == [2, 2, 2, 3] and responses.starters("A").size == 3
    assert responses.totals["non_starters"] == 5


@pytest.mark.parametrize(
    ("content", "settings", "said"),
    [
        ("n\n1\n4\n", {"count": "n"}, "row 3 has 4 answers"),
        ("n\n1\n-1\n", {"count": "n"}, "row 3, column 'n'"),
        ("n\n1.5\n", {"count": "n"}, "row 2, column 'n'"),
        ("n,w\n,3\n", {"count": "n"}, "row 2, column 'n'"),
        ("n;w\n1;1.000\n", {"count": "n", "weight": "w"}, "thousands"),
        ("n,w\n1,99999999999\n", {"count": "n", "weight": "w"}, "over the limit"),
        ("n\n0\n", {"count": "n"}, "nobody"),
        (CLEAN, {"items": "item*"}, "no column matches 'item\\*'"),
        (CLEAN + "5,e,1", ITEMS, "row 6 has 3 cells"),
        ("", ITEMS, "empty"),
    ],
)
def test_bad_responses_are_refused_with_their_place(content, settings, said, tmp_path):
    with pytest.raises(InputError, match=said):
        read(saved(tmp_path, content), **settings)


def test_a_broken_or_ambiguous_workbook_is_refused(tmp_path):
    with pytest.raises(InputError, match="can't be read"):
        read(saved(tmp_path, "not a workbook", "file.xlsx"), **ITEMS)
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        for sheet, rows in (("pilot", 1), ("main", 4)):
            pd.read_csv(saved(tmp_path, CLEAN))[:rows].to_excel(book, sheet_name=sheet)
    with pytest.raises(InputError, match="`sheet`"):
        read(tmp_path / "two.xlsx", **ITEMS)
    assert read(tmp_path / "two.xlsx", **ITEMS, sheet="main").rows["answered"].tolist() == COUNTS


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("sapa_style.tab", ITEMS),
        ("r_write_csv2.csv", ITEMS),
        ("qualtrics_style.csv", {"items": "Q*"}),
        ("sosci_style.csv", {"items": "AB01_*", "missing": [-9]}),
        ("limesurvey_style.csv", {"items": "item*"}),
    ],
)
def test_real_tools_exports_read_right(name, settings, shared):
    expected = pd.read_csv(shared / "exports/expected_counts.csv")["items_answered"].tolist()
    assert read(shared / "exports" / name, 12, **settings).rows["answered"].tolist() == expected


@pytest.mark.parametrize(
    "text", ["x,y\n1.5,a\n2,b\n", "Title\n\nx;y\n1,5;a\n2;b\n", "x\ty\n1.5\ta\n2\tb"]
)
def test_covariate_tables_keep_numbers_and_text_apart(text, tmp_path):
    columns = read_columns(Path(saved(tmp_path, text))).values
    np.testing.assert_array_equal(columns["x"], [1.5, 2])
    assert columns["y"].tolist() == ["a", "b"]
