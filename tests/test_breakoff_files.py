"""Exports as they come, and what they show with no model. The cases are made here."""

import io
import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from sbc_dropout import InputError, fit_responses
from sbc_dropout.cli import main
from sbc_dropout.dropout.breakoff.design import make_design
from sbc_dropout.dropout.breakoff.findings import Breakoff
from sbc_dropout.dropout.breakoff.observed import life_table
from sbc_dropout.dropout.breakoff.wording import cautions
from sbc_dropout.dropout.reading.reader import read_responses
from sbc_dropout.dropout.settings import Analysis


def made(header, rows):
    """`rows` has each line's count. A dot is an empty cell."""
    lines = [line.split() for line, count in rows.items() for _ in range(count)]
    table = pd.DataFrame(lines, columns=header.split()).replace(".", "")
    return table.assign(id=range(len(table)))


def patterns(rows):
    """From texts such as "xx.. A": the items, and perhaps a group."""
    size = len(next(iter(rows)).split()[0])
    header = " ".join(f"Q{k + 1}" for k in range(size)) + " arm"
    spaced = {" ".join([*text[:size], text[size:] or "A"]): count for text, count in rows.items()}
    return made(header, spaced)


def read(source, pages=None, items="Q*", **data):
    survey = {"items_per_page": pages} if pages else {}
    settings = Analysis(data={"path": source, "items": items, **data}, survey=survey)
    return read_responses(settings.data, settings.stated_layout), settings.data


def observe(source, pages=None, **data):
    responses, data = read(source, pages, **data)
    design = make_design(responses, data.covariates, data.group)
    return Breakoff(design, life_table(design), [])


def column(found, name, unit="page", group="(all)"):
    return found.table.query("group == @group and unit in ['start', @unit]")[name].tolist()


TWELVE = patterns({"x" * 12: 70, "xxxx........": 20, "xxxxxxxx....": 10})
ROUTED = patterns({"x" * 12: 60, "xxxx....xxxx": 40})
LIME = made(
    "Q1 Q2 Q3 Q4 Q5[a] Q5[b] Q5[c] Q5[d] lastpage",
    {
        "x x x x Yes No No Yes 2": 60,
        "x x x x N/A N/A N/A N/A 1": 20,
        ". . . . N/A N/A N/A N/A .": 20,
    },
)
REDCAP = made(
    "q1 q2 q3 q4 q5___1 q5___2 q5___3 q5___4 form_complete",
    {"1 1 1 1 1 0 0 1 2": 60, "1 1 1 1 0 0 0 0 0": 40},
)


@pytest.mark.parametrize("pages", ["4x3", None])
def test_routing_is_neither_leaving_nor_skipping(pages):
    found = observe(ROUTED, pages)
    assert found.finish_rate.mean == 1 and found.worst.empty
    assert column(found, "routed", "item")[1:] == [0] * 4 + [40] * 4 + [0] * 4
    assert not any(column(found, "skipped", "item")[1:])


def test_skipped_items_are_not_leaving():
    rng = np.random.default_rng(0)
    answers = (rng.random((300, 24)) < 0.93) & (
        np.arange(24) < np.repeat([24, 16], [204, 96])[:, None]
    )
    found = observe(pd.DataFrame(np.where(answers, "3", "")).add_prefix("Q"), "4x6")
    assert column(found, "left") == [0, 0, 0, 0, 96, 0, 0]
    assert column(found, "remaining")[-1] == 0.68 and found.worst["step"].tolist() == [4]


def test_a_layout_must_fit_the_columns_and_none_is_assumed():
    with pytest.raises(InputError, match="12 item columns can't hold the layout's 16"):
        read(TWELVE, "4x4")
    with pytest.raises(InputError, match="12 items in a fixed order, and the layout has 8"):
        read(TWELVE, "4x2")
    assert column(observe(TWELVE), "remaining", "item")[-1] == 0.7
    with pytest.raises(InputError, match="18x4,25x10"):
        fit_responses(TWELVE, count="id")


def test_a_small_group_is_not_decided_by_a_prior():
    whole, half = "x" * 20, "x" * 10 + "." * 10
    table = patterns(
        {f"{whole} desktop": 210, f"{half} desktop": 90, f"{whole} mobile": 14, f"{half} mobile": 6}
    )
    groups = observe(table, "2x10", group="arm").groups
    assert [group.finish.interval.mean for group in groups.values()] == [0.7, 0.7]


def test_non_starters_count_in_each_group_through_the_command_line(tmp_path, capsys):
    ends = ["x" * 12, "xxxx........", "xxxxxxxx....", "." * 12]
    counts = {"A": (80, 10, 10, 0), "B": (40, 5, 5, 50)}
    rows = {f"{end} {arm}": n for arm in counts for end, n in zip(ends, counts[arm], strict=True)}
    patterns(rows).to_csv(tmp_path / "arms.csv", index=False)
    options = f"--items Q1:Q12 --pages 4x3 --group arm --out {tmp_path}"
    assert main(["fit", str(tmp_path / "arms.csv"), *options.split()]) == 0
    said = capsys.readouterr().out
    assert "In A, 80 of 100 finish" in said and "In B, 40 of 100 finish and 50 never start" in said
    assert "B against A is −40 points" in said and "a clear difference" in said
    found = json.loads((tmp_path / "summary.json").read_text())["breakoff"]
    assert found["finish_rate"]["mean"] == pytest.approx(0.8, abs=0.002)
    assert found["effects"]["arm"]["low"] < 1 < found["effects"]["arm"]["high"]
    assert sorted(found["worst"]) == [1, 2]


@pytest.mark.parametrize("pages", ["4,4", "4,1", None])
def test_limesurveys_unreached_boxes_are_no_answers(pages):
    found = observe(LIME, pages)
    assert column(found, "left", "item") == [20, 0, 0, 0, 20, 0] and found.design.layout.is_sure[-1]


def test_limesurveys_boxes_under_mixed_letter_case_and_a_row_of_units(tmp_path):
    lines = LIME.set_index("id").to_csv().replace("Q1,Q2", "q1,q2").splitlines()
    file = saved(tmp_path, "\n".join([lines[0], ",,,,,,,,,-", *lines[1:]]))
    assert column(observe(file), "left", "item") == [20, 0, 0, 0, 20, 0]


def test_redcaps_zeros_are_ambiguous_at_the_end_until_the_marker_is_named():
    with pytest.raises(InputError, match=r"ambiguous.*`finished: form_complete`"):
        observe(REDCAP, items="q*")
    found = observe(REDCAP, items="q1:form_complete", finished="form_complete")
    assert found.finish_rate.mean == 0.6 and found.design.items.names[-1] == "q5"


def saved(tmp_path, text):
    (tmp_path / "file.csv").write_text(text)
    return tmp_path / "file.csv"


@pytest.mark.parametrize("items", ["Q*", "Q1 Age:Q3 Why"])
def test_a_two_row_header_names_its_columns(items, tmp_path):
    text = (
        "Respondent ID,Q1 Age,Q2 Rate these,,,Q3 Why\n"
        ",Response,Speed,Price,Help,Open-Ended Response\n"
        "1,18-24,Good,Bad,Good,because\n2,25-34,,Bad,Good,\n3,25-34,,,,\n"
    )
    responses, _ = read(saved(tmp_path, text), items=items)
    assert responses.rows["answered"].tolist() == [5, 3, 1]
    assert responses.items.names[2] == "Q2 Rate these [Price]"


def test_repeated_tags_are_read_by_position(tmp_path):
    responses, _ = read(saved(tmp_path, "id,Q1,Q2,Q1\n1,1,2,3\n2,1,,\n"))
    assert responses.items.names == ["Q1", "Q2", "Q1 (2)"]
    assert responses.rows["answered"].tolist() == [3, 1]


def test_qualtrics_previews_go_and_its_boxes_are_one_item(tmp_path):
    rows = ["IP Address,a,Red,,2,1", "IP Address,b,,Blue,3,", "IP Address,a,,,,"] * 4
    header = ["Status,Q1,Q2_1,Q2_2,Q3_1,Q3_2", "a,b,c,d,e,f", ",".join(["{ImportId}"] * 6)]
    file = saved(tmp_path, "\n".join([*header, "Survey Preview,a,Red,Blue,1,1", *rows]))
    responses, _ = read(file)
    assert responses.items.names == ["Q1", "Q2", "Q3_1", "Q3_2"] and len(responses.rows) == 12
    responses, _ = read(file, exclude="Q3_2", drop={"q1": "B"})
    assert responses.rows["answered"].tolist() == [3, 1] * 4


@pytest.mark.parametrize(
    ("yes", "no", "setting"),
    [
        ("True", "False", "m"),
        ("2026-01-02 10:00", "", "m"),
        ("Complete", "Partial", "m"),
        ("100", "40", "m=100"),
    ],
)
def test_the_exports_own_marker_decides_who_finished(yes, no, setting):
    marks = [no] * 5 + [yes] * 67 + [no] * 28
    found = observe(TWELVE.assign(m=marks), "4x3", finished=setting)
    assert column(found, "left") == [0, 18, 10, 5] and found.finish_rate.mean == 0.67


def test_a_marker_that_is_not_plain_is_refused():
    with pytest.raises(InputError, match=r"whether '2' means finished.*m=VALUE"):
        read(TWELVE.assign(m=[1, 2] * 50), finished="m")


def test_the_last_page_counts_pages_that_were_left_blank():
    found = observe(TWELVE.assign(p=[3] * 70 + [1] * 15 + [2] * 10 + [3] * 5), "4x3", last_page="p")
    assert column(found, "left") == [0, 15, 10, 0] and found.finish_rate.mean == 0.75


def test_columns_that_were_sorted_as_text_get_their_order_back():
    responses, _ = read(TWELVE.sort_index(axis=1))
    assert responses.items.names == [f"Q{k + 1}" for k in range(12)]


def test_a_random_order_is_seen_and_needs_its_pages():
    shuffled = np.random.default_rng(0).permuted(TWELVE.filter(like="Q"), axis=1)
    table = pd.DataFrame(shuffled).add_prefix("Q")
    assert read(table, "4x3")[0].items is None and read(table, order="fixed")[0].items
    assert read(TWELVE, "4x3", order="random")[0].items is None
    with pytest.raises(InputError, match=r"order: fixed.*order: random"):
        read(table)


def test_a_column_that_the_export_fills_in_is_not_taken_for_finishing():
    with pytest.raises(InputError, match=r"everyone has an answer to 'Q13'.*exclude"):
        read(TWELVE.assign(Q13="wave 2"))


def test_a_question_that_is_also_the_group_stays_an_item():
    assert len(read(TWELVE, group="Q5")[0].items.names) == 12
    assert len(read(TWELVE.assign(Qarm="a"), "4x3", group="Qarm")[0].items.names) == 12


ARMS = patterns(
    {
        "xxxxxx... A": 70,
        "xxxxx.... A": 5,
        "xxxx..... A": 5,
        "xxx...xxx B": 70,
        "xxx...xx. B": 5,
        "xx....... B": 5,
    }
)


def test_arms_that_end_on_different_items_both_finish():
    found = observe(ARMS, group="arm")
    assert [group.finish.hits for group in found.groups.values()] == [70, 70]
    assert found.losses["left"].max() == 5 and not found.losses["stands_out"].any()


def test_the_last_page_is_no_measure_of_the_usual_loss():
    table = patterns({"x" * 12 + " 1": 722, "xxxxxxxx.... 0": 128, "xxxx........ 0": 150})
    found = observe(table, "4x3", finished="arm")
    assert found.usual_hazard == pytest.approx(128 / 850) and not found.losses["stands_out"].any()


def test_optional_items_that_are_skipped_together_at_the_end_are_not_leaving():
    ends = {"xx": 35, "x.": 10, ".x": 10, "..": 25}
    found = observe(patterns({"x" * 8 + end: n for end, n in ends.items()} | {"xxx.......": 20}))
    assert column(found, "remaining", "item")[-1] == 0.8


@pytest.mark.parametrize(
    ("table", "settings", "said"),
    [
        (TWELVE.replace({"x": "3", "": "99"}), {}, "the code 99"),
        (TWELVE.assign(age=[-99, 30] * 50), {"covariates": "age"}, "'age' has the code -99"),
        (TWELVE.assign(end="2026-03-14"), {"finished": "end"}, "a date in every row"),
    ],
)
def test_codes_and_markers_that_would_mislead_are_refused(table, settings, said):
    with pytest.raises(InputError, match=said):
        read(table, **settings)


def test_a_random_pool_at_the_end_is_not_taken_for_finishing():
    rng = np.random.default_rng(0)
    pools = ["".join(rng.permutation(list("x" * 8 + "." * 72))) for _ in range(30)]
    table = patterns({f"xx{pool} 1": 1 for pool in pools} | {"xx" + "." * 80 + " 0": 20})
    table = table.rename(columns={"arm": "Finished"})
    with pytest.raises(InputError, match=r"ambiguous who finished.*`finished: Finished`"):
        observe(table)
    assert observe(table, finished="Finished").finish_rate.mean == 0.6


@pytest.mark.parametrize(("unsubmitted", "said"), [(2, []), (40, ["says that 60% of starters"])])
def test_an_unnamed_marker_that_disagrees_is_pointed_out(unsubmitted, said):
    table = patterns({"xxxxxx 1": 100 - unsubmitted, "xxxxxx 0": unsubmitted})
    found = observe(table.rename(columns={"arm": "Finished"}))
    assert re.findall(r"says that \S+ of starters", " ".join(cautions(found))) == said


def test_one_persons_typed_answers_are_not_boxes():
    table = made("Q1 Q2_1 Q2_2 Q3", {"x . . x": 20, "x gentle melodic x": 1})
    assert read(table)[0].rows["answered"].max() == 4


@pytest.mark.parametrize("wide", [[], ["--wide"]])
def test_simulate_says_how_to_read_its_file(wide, tmp_path, capsys):
    out = tmp_path / "my survey.csv"
    main(["simulate", "--out", str(out), "--pages", "3,3,5", "--stop-page", "2", *wide])
    said = shlex.split(capsys.readouterr().out.splitlines()[-1].partition(": ")[2])
    assert said[2] == str(out) and said[3] == ("--items" if wide else "--count")
    assert said[5:] == ["--pages", "3x2,5", "--stop-page", "2"]


def test_one_page_shows_no_finish_rate_and_one_person_no_outstanding_loss():
    assert observe(TWELVE, "12").finish_rate is None
    assert not observe(patterns({"xxx": 1, "x..": 1})).losses["stands_out"].any()


def test_weights_stand_for_people():
    table = pd.read_csv(io.StringIO(TWELVE.to_csv()), dtype=str).iloc[[0, 70, 90]]
    weighted = observe(table.assign(n=[70, 20, 10]), "4x3", weight="n")
    pd.testing.assert_frame_equal(weighted.table, observe(TWELVE, "4x3").table)


@pytest.mark.parametrize("pages", ["8,18,8", None])
def test_the_jupyter_survey(pages, shared, tmp_path):
    file = shared / "breakoff" / "jupyter_ux_2015_items.csv"
    found = fit_responses(file, tmp_path, items="item_*", pages=pages).breakoff
    assert found.is_sound and found.finish_rate.mean == pytest.approx(0.71, abs=0.04)
    assert found.worst.iloc[0]["step"] == (1 if pages else "item_07")
    assert found.worst.iloc[0]["hazard"] == pytest.approx(0.27, abs=0.025)
