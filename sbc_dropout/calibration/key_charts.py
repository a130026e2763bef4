"""The few figures that explain the verdicts."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from sbc_dropout.calibration import advice, fit_charts, rank_charts
from sbc_dropout.calibration.check_results import DensityCheck
from sbc_dropout.calibration.results import ApproachResults, Results
from sbc_dropout.calibration.series import series_of
from sbc_dropout.core.naming import variable_of
from sbc_dropout.report.panels import (
    BAND,
    GUIDE,
    INK,
    Chart,
    Panel,
    Row,
    dots,
    draw_row,
    log_axis,
    span,
)
from sbc_dropout.stats.trouble import Trouble
from sbc_dropout.stats.verdicts import SMALL_SHIFT

_MOST_PANELS, _MOST_BARS, _LONGEST_NAME = 3, 6, 15
_TELLING = 0.05  # a corrected p-value
_SEVERITIES = {
    "failed": "failed",
    "unconverged": "largest R-hat − 1",
    "divergent": "divergences",
    "far off": "error if far off, in SDs",
    "unlike the reference": "gap ÷ what chance allows",
    "wrong": "error, in SDs",
}


def explain(results: Results, approach: ApproachResults, tint: str) -> Chart:
    """Of an approach that is not faithful. Each panel's caption says how to read it."""
    panels, summary = [], approach.summary
    if approach.check and approach.check.finding.symptoms:
        panels.append(_check_panel(results, approach.check, tint))
    if trouble := approach.diagnosis.trouble:
        panels.append(_trouble_panel(results, trouble, tint))
    if summary.verdict == "unconverged" and summary.unconverged and approach.worst:
        trace = fit_charts.trace_row([(approach, tint)], results.symbol).panels[0]
        panels.append(trace._replace(caption=f"{trace.caption}. Healthy chains overlap."))
    series = series_of(approach, summary.worst, tint) if summary.worst else None
    if series and summary.worst:
        name = results.symbol(summary.worst)
        if len(series.pairs) and summary.verdict != "unconverged":
            caption = f"{name} against the reference, a dot a fit. Right ones gather at the cross."
            panels.append(fit_charts.paired_row("", [series]).panels[0]._replace(caption=caption))
        # A curve within its band would only puzzle, beside a figure that shows the fault.
        if not panels or series.summary[["p_ranks", "p_value"]].dropna().iloc[0] < _TELLING:
            caption = f"Ranks of the true {name}. A right curve stays within the band."
            panels.append(rank_charts.ecdf_row("", [(caption, tint, series.pits)]).panels[0])
    plain = [panel._replace(colour="") for panel in panels[:_MOST_PANELS]]
    return Chart(f"{approach.entry.label} is {summary.verdict}", "", [Row("", plain, "three")])


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def _check_panel(results: Results, check: DensityCheck, tint: str) -> Panel:
    names = [
        x for x in check.suspects if any(s.probe.variable == x for s in check.finding.symptoms)
    ]
    names = names[:_MOST_BARS]
    effects = [
        max(abs(x.effect) for x in check.finding.symptoms if x.probe.variable == name)
        for name in names
    ]

    def paint(axes: Axes) -> None:
        axes.barh(range(len(names)), effects, 0.55, color=[tint, *[GUIDE] * (len(names) - 1)])

    def frame(axes: Axes) -> None:
        axes.set_position((0.36, 0.22, 0.59, 0.7))
        axes.set(
            xlim=(0, 1), ylim=(max(len(names), 3) - 0.5, -0.5), xlabel="imbalance, from 0 to 1"
        )
        axes.set_yticks(range(len(names)), [_short(results.symbol(name)) for name in names])

    caption = "The density check's suspects, likeliest first. A right density has no imbalance."
    return draw_row("", frame, [(caption, "", paint)]).panels[0]


def _trouble_panel(results: Results, trouble: Trouble, tint: str) -> Panel:
    kind, known = trouble.events.kind, trouble.known
    x, y = trouble.values[known], trouble.events.severity[known] - (kind == "unconverged")
    marked = (trouble.inside if trouble.is_estimate else trouble.events.mask)[known]

    def frame(axes: Axes) -> None:
        label = advice.name_covariate(results, trouble)
        if x.min() > 0 and x.max() > 30 * x.min():
            log_axis(axes, "x", x, label)
        else:
            axes.set(xlim=span(np.append(x, trouble.bound), 0.005), xlabel=label)
        if kind in ("unconverged", "unlike the reference"):
            log_axis(axes, "y", np.clip(y, 0.002, 20), _SEVERITIES[kind])
        else:
            axes.set(ylim=span(np.clip(y, -1e3, 1e3)), ylabel=_SEVERITIES[kind])
        if kind == "failed":
            axes.set_yticks((0, 1), ("no", "yes"))
        end = axes.get_xlim()[trouble.above]
        axes.axvspan(*sorted((trouble.bound, end)), color=BAND, linewidth=0)

    def paint(axes: Axes) -> None:
        dots(axes, x[~marked], y[~marked], GUIDE)
        dots(axes, x[marked], y[marked], tint)

    caption = "Where it fails, a dot a fit. The coloured ones crowd the shaded region."
    return draw_row("", frame, [(caption, "", paint)]).panels[0]


def overview(results: Results, variables: list[str], colours: Mapping[str, str]) -> Chart:
    """Every tested element of these variables, under every approach."""
    places = np.linspace(-0.42, 0.42, len(colours) + 2)[1:-1]
    offsets = dict(zip(colours, places, strict=True))
    table = results.quantities.assign(variable=results.quantities["quantity"].map(variable_of))
    table = table[table["variable"].isin(variables)]

    def frame(column: str, axes: Axes) -> None:
        axes.figure.set_size_inches(4.8, 2.5)  # type: ignore[union-attr]
        axes.set_position((0.24, 0.18, 0.73, 0.79))
        axes.set_yticks(range(len(variables)), [_short(results.symbol(x)) for x in variables])
        axes.set_ylim(len(variables) - 0.5, -0.5)
        axes.hlines(np.arange(len(variables) - 1) + 0.5, -9, 9, BAND, linewidth=0.8)
        if column == "shift":
            reach = np.clip(1.1 * np.nan_to_num(table["shift"].abs().max()), 0.6, 3)
            axes.set(xlim=(-reach, reach), xlabel="shift, in posterior SDs")
            axes.axvspan(-SMALL_SHIFT, SMALL_SHIFT, color=BAND, alpha=0.6, linewidth=0)
        else:
            ratios = np.clip(np.r_[table["width_ratio"], 0.9, 1.1], 0.25, 4)
            log_axis(axes, "x", ratios, "width ÷ the right width")
            low, high = axes.get_xlim()
            axes.set_xticks([x for x in (0.25, 0.5, 1, 2, 4) if low < x < high])
        axes.axvline(column != "shift", color=GUIDE, linewidth=0.6)

    def paint(column: str, axes: Axes) -> None:
        for label, own in table.groupby("approach"):
            x = np.clip(own[column].to_numpy(float), *axes.get_xlim())
            y = own["variable"].map(variables.index).to_numpy() + offsets[str(label)]
            many, flagged = (
                own["variable"].duplicated(keep=False).to_numpy(),
                own["flagged"].to_numpy(bool),
            )
            y = y + many * np.random.default_rng(0).uniform(-0.3, 0.3, y.size) / len(colours)
            dots(axes, x[many], y[many], colours[str(label)])
            always = ~many | flagged  # `dots` thins a large variable.
            axes.plot(
                x[always], y[always], "o", ms=4.5, mew=0, color=colours[str(label)], clip_on=False
            )
            rings = {"ms": 7, "mew": 0.7, "mfc": "none", "rasterized": flagged.sum() > 50}
            axes.plot(x[flagged], y[flagged], "o", color=INK, clip_on=False, **rings)

    panels = [
        draw_row("", partial(frame, x), [(caption, "", partial(paint, x))], wide=True).panels[0]
        for x, caption in (
            ("shift", "Too low, or too high"),
            ("width_ratio", "Too narrow, or too wide"),
        )
    ]
    return Chart(
        "How far off each quantity is",
        "A dot for each element, with a ring if it is flagged. Right ones lie on the line, but for "
        "chance, which is large with few fits and no reference. Dots beyond the axes sit on "
        "their edge.",
        [Row("", panels, "wide")] if len(table) else [],
    )
