"""Break-off on the page and in the summary."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.breakoff import wording
from sbc_dropout.dropout.breakoff.findings import Breakoff, Group, Interval
from sbc_dropout.dropout.breakoff.job import NAME
from sbc_dropout.dropout.breakoff.observed import EVERYONE
from sbc_dropout.dropout.breakoff.observed_wording import greatest_stops, main_rows, shorten
from sbc_dropout.dropout.reading.reader import BLANK
from sbc_dropout.report.panels import INK, Chart, Row, colour, draw_row

type Curves = Mapping[str, tuple[str, Array]]  # by model: its colour, and (draw, step) remaining
_OWN_COLOUR = "#d55e00"


def summarise(found: Breakoff) -> dict[str, object]:
    design, rate, gain = found.design, found.finish_rate, found.gain
    return {
        "finish_rate": rate and rate._asdict(),
        "reached_the_end": found.reached_the_end,
        "unit": "page" if design.has_pages else "item",
        "worst": found.worst["step"].tolist(),
        "gain": gain and gain._asdict(),
        "effects": {name: _summarise_effects(x) for name, x in found.effects.groupby("covariate")},
        "groups": {label: _summarise_group(found, x) for label, x in found.groups.items()},
        "fits_data": found.fits_data,
        "answers": wording.answers(found),
    }


def _summarise_effects(rows: pd.DataFrame) -> dict[str, object]:
    figures = rows.drop(columns=["covariate", "level"])
    main = figures[rows["level"] != BLANK]
    has_level = rows["level"].notna()
    levels = figures[has_level].set_axis(rows["level"][has_level]).to_dict("index")
    return (main.iloc[0].to_dict() if len(main) == 1 else {}) | {"levels": levels}


def _summarise_group(found: Breakoff, group: Group) -> dict[str, object]:
    is_known = found.finish_rate is not None
    return {
        "people": group.start.people,
        "non_starters": group.start.people - group.finish.people,
        "finishers": group.finish.hits if is_known else None,
        "finish_rate": group.finish.interval._asdict() if is_known else None,
    }


def describe(found: Breakoff, others: Curves) -> dict[str, object]:
    """`others` are the count models' curves."""
    design, own = found.design, {}
    if found.chains:
        own = {f"{NAME} model": (_OWN_COLOUR, found.predicted("remaining"))}
    curves = own | dict(others)
    groups = {label: colour(index) for index, label in enumerate(design.groups)}
    row = _curve_row(found, curves, groups)
    key = {"observed": INK} | {name: tint for name, (tint, _) in curves.items()}
    everyone = found.table[found.table["group"] == EVERYONE]
    return {
        "found": found,
        "answers": wording.answers(found),
        "cautions": wording.cautions(found),
        "curves": Chart("Who remains", "", [row]),
        "key": [{"label": label, "colour": tint} for label, tint in key.items()],
        "steps": main_rows(design, found.table),
        "greatest": greatest_stops(main_rows(design, found.table)),
        "items": everyone[everyone["unit"] == "item"] if design.has_pages else None,
        "groups": groups,
        "check": found.chains and _check_chart(found),
        "share": wording.share,
        "points": lambda *figures: wording.points(Interval(*figures)),
        "shorten": shorten,
    }


def _frame(found: Breakoff, label: str, axes: Axes) -> None:
    unit, count = "item", len(found.design.items.names)
    if found.design.has_pages:
        unit, count = "page", found.design.layout.steps
    axes.set(xlim=(-0.02 * count, count * 1.02), xlabel=f"after {unit}", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _ends(found: Breakoff) -> Array:
    """Where each of the model's steps lies on the axis."""
    layout = found.design.layout
    if found.design.has_pages:
        return np.arange(layout.steps) + 1
    return np.array([found.design.items.names.index(str(x)) for x in found.design.step_names]) + 1


def _curve_row(found: Breakoff, curves: Curves, groups: Mapping[str, str]) -> Row:
    def paint_observed(group: str, column: str, tint: str, axes: Axes) -> None:
        rows = main_rows(found.design, found.table, group)
        low, high = rows[f"{column}_low"], rows[f"{column}_high"]
        axes.fill_between(rows["step"], low, high, step="post", color=tint, alpha=0.15, lw=0)
        axes.step(rows["step"], rows[column], where="post", color=tint)

    def of_starters(axes: Axes) -> None:
        paint_observed(EVERYONE, "remaining_starters", INK, axes)
        for tint, remaining in curves.values():
            steps = np.r_[0, _ends(found)], np.r_[1, remaining.mean(axis=0)]
            axes.step(*steps, "--", where="post", color=tint, linewidth=1.2)
        axes.set_ylim(0, 1.03)

    def by_group(axes: Axes) -> None:
        for label, tint in groups.items():
            paint_observed(label, "remaining", tint, axes)
        axes.set_ylim(0, 1.03)

    def hazards(axes: Axes) -> None:
        rows = main_rows(found.design, found.table)[1:].dropna(subset="hazard")
        axes.vlines(rows["step"], rows["hazard_low"], rows["hazard_high"], INK, linewidth=0.8)
        axes.plot(rows["step"], rows["hazard"], "o", color=INK, ms=3, clip_on=False)
        axes.set_ylim(
            0,
            max(
                0.1, 1.1 * rows["hazard_high"][rows["at_risk"] >= rows["at_risk"].max() / 20].max()
            ),
        )

    contents = [
        ("Starters who remain: the Kaplan-Meier curve, with its 90% band", "", of_starters),
        ("Hazard: of those who got there, the share who stop", "", hazards),
        *[("Each group, non-starters included; the table below has the colours", "", by_group)]
        * bool(groups),
    ]
    return draw_row("", partial(_frame, found, ""), contents, wide=True)


def _check_chart(found: Breakoff) -> Chart:
    ends, total = _ends(found), found.last_answers.sum()
    shown = slice(found.design.layout.hazards)  # Those who finish would dwarf the rest.

    def paint(axes: Axes) -> None:
        observed, (low, mean, high) = found.last_answers[shown], found.check.expected[:, shown]
        axes.bar(ends[shown], observed / total, color="#c3c8ce")
        axes.vlines(ends[shown], low / total, high / total, _OWN_COLOUR)
        axes.plot(ends[shown], mean / total, "o", color=_OWN_COLOUR, ms=3)
        axes.set_ylim(
            0, 1.1 * max(0.05 * total, observed.max(initial=0), high.max(initial=0)) / total
        )

    caption = "Where starters gave their last answer"
    return Chart(
        "The model's check",
        "Grey is your data. The dots are what the model predicts, and their bars should hold the "
        "tops of about nine columns in ten.",
        [draw_row("", partial(_frame, found, ""), [(caption, "", paint)], wide=True)],
    )
