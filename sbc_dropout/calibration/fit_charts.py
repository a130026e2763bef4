"""Charts of accuracy, cost and convergence."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from sbc_dropout.calibration.results import ApproachResults, Results
from sbc_dropout.calibration.series import Grid, Series
from sbc_dropout.core.records import Array
from sbc_dropout.report.panels import (
    GUIDE,
    Chart,
    Painter,
    Panel,
    Row,
    dots,
    draw_row,
    log_axis,
    paint_trace,
    span,
    trace_frame,
)
from sbc_dropout.stats.diagnostics import RHAT_LIMIT
from sbc_dropout.stats.scores import RHAT


def _scatter_row(
    title: str, row: list[Series], frame: Painter, points: Callable[[Series], Array]
) -> Row:
    def paint(series: Series, axes: Axes) -> None:
        x, y = (np.asarray(column, dtype=float) for column in points(series))
        dots(axes, x, y, series.colour)

    return draw_row(title, frame, [(s.label, s.colour, partial(paint, s)) for s in row])


def paired_row(title: str, row: list[Series]) -> Row:
    def frame(axes: Axes) -> None:
        offsets, ratios = (np.concatenate([s.pairs[k] for s in row]) for k in ("offset", "ratio"))
        reach = np.clip(np.abs(span(offsets)).max(), 0.6, 10)
        axes.set(xlim=(-reach, reach), xlabel="shift, in reference SDs")
        log_axis(axes, "y", np.clip(np.r_[ratios, 0.9, 1.1], 0.02, 50), "width ÷ reference")
        axes.axhline(1, color=GUIDE, linewidth=0.6)
        axes.axvline(0, color=GUIDE, linewidth=0.6)

    return _scatter_row(title, row, frame, lambda s: s.pairs[["offset", "ratio"]].T.values)


def paired_chart(grid: Grid) -> Chart:
    paired = {title: [s for s in row if len(s.pairs)] for title, row in grid.items()}
    return Chart(
        "Against the reference posterior",
        "One dot a data set, fitted by the approach and by the reference. Right posteriors gather "
        "at the cross. Right of it is too high; below it is too narrow. Dots beyond the axes sit "
        "on their edge.",
        [paired_row(title, row) for title, row in paired.items() if row],
    )


def recovery_chart(grid: Grid) -> Chart:
    def frame(row: list[Series], axes: Axes) -> None:
        limits = span(np.concatenate([s.ranks["truth"] for s in row]), 0.01)
        axes.set(xlim=limits, ylim=limits, xlabel="truth", ylabel="posterior median")
        axes.plot(limits, limits, color=GUIDE, linewidth=0.6)

    return Chart(
        "Estimate against truth",
        "One dot a fit. Dots should straddle the line; the less the data say, the more they "
        "scatter and flatten toward the prior.",
        [
            _scatter_row(
                title, row, partial(frame, row), lambda s: s.ranks[["truth", "median"]].T.values
            )
            for title, row in grid.items()
        ],
    )


def contraction_chart(grid: Grid) -> Chart:
    def frame(axes: Axes) -> None:
        axes.set(xlim=(0, 1), ylim=(-6, 6), xticks=(0, 0.5, 1), yticks=(-4, -2, 0, 2, 4))
        axes.set(xlabel="contraction", ylabel="z-score")
        axes.hlines((-2, 2), 0, 1, GUIDE, linewidth=0.6)

    return Chart(
        "Contraction and z-scores",
        "Far right, the data settled the parameter; far left, the posterior is as wide as the "
        "prior. About 95% of dots belong between the lines. Dots at the right and outside them "
        "are confident and wrong.",
        [
            _scatter_row(title, row, frame, lambda s: s.ranks[["contraction", "z"]].T.values)
            for title, row in grid.items()
        ],
    )


def cost_chart(grid: Grid, results: Results) -> Chart:
    seconds = results.verdicts["seconds_per_fit"]

    def panel(title: str, row: list[Series]) -> Panel:
        def frame(axes: Axes) -> None:
            log_axis(axes, "x", seconds, "seconds a fit")
            log_axis(axes, "y", [s.summary["rmse"] for s in row], "RMSE")

        def paint(axes: Axes) -> None:
            for s in row:
                point = seconds[s.label], s.summary["rmse"]
                axes.plot(*point, "o", mfc="none", mew=1.8, ms=7, color=s.colour)

        return draw_row("", frame, [(title, "", paint)]).panels[0]

    return Chart(
        "Accuracy against time",
        "Lower left is better. The error includes what a subsample costs. Time is for one core.",
        [Row("", [panel(title, row) for title, row in grid.items()])],
    )


def trace_row(
    approaches: Sequence[tuple[ApproachResults, str]], symbol: Callable[[str], str]
) -> Row:
    """Of each approach's worst fit, with its colour."""
    traces = []
    for approach, tint in approaches:
        worst = approach.worst
        assert worst is not None
        rhats = worst.scores[: len(worst.parameters), RHAT]
        index = int(np.nan_to_num(rhats, nan=-1).argmax())
        what = f"{symbol(worst.parameters[index])}, simulation {worst.simulation}"
        caption = f"{approach.entry.label}: {what}, R-hat {rhats[index]:.2f}"
        traces.append((caption, tint, partial(paint_trace, worst.draws[index], tint)))
    return draw_row("The worst fit", trace_frame, traces)


def convergence_chart(results: Results, colours: Mapping[str, str]) -> Chart:
    chained = [
        (x, tint) for label, tint in colours.items() if (x := results.approaches[label]).worst
    ]
    points = []
    for approach, tint in chained:
        own = approach.ranks[approach.ranks["quantity"].isin(approach.parameters)]
        fits = own.groupby("simulation").agg({"ess_bulk": "min", "rhat": "max"})
        ess, rhat = fits["ess_bulk"].to_numpy(), fits["rhat"].to_numpy()
        points.append((approach.entry.label, tint, ess, rhat - 1))

    def frame(axes: Axes) -> None:
        log_axis(axes, "x", np.concatenate([[100], *(p[2] for p in points)]), "smallest bulk ESS")
        log_axis(axes, "y", (0.002, 2), "largest R-hat − 1")
        axes.axhline(RHAT_LIMIT - 1, color=GUIDE, linewidth=0.8)

    clouds = [(label, tint, partial(dots, x=x, y=y, tint=tint)) for label, tint, x, y in points]
    return Chart(
        "Convergence",
        f"One dot a fit; above the line, R-hat exceeds {RHAT_LIMIT} and the fit has not converged. "
        "In the traces of each approach's worst fit, healthy chains overlap like noise.",
        [draw_row("Every fit", frame, clouds), trace_row(chained, results.symbol)]
        if points
        else [],
    )


def data_chart(results: Results) -> Chart:
    fullest = max(results.approaches.values(), key=lambda a: (bool(a.sketches), a.entry.size or 0))
    sketches, unit = fullest.sketches[:4], results.manifest.subject.unit

    def frame(label: str, axes: Axes) -> None:
        axes.set_xlabel(label)
        log_axis(axes, "y", [1, *(max(sketch[label][0]) for sketch in sketches)], "count")

    def paint(counts: list[int], edges: list[float], axes: Axes) -> None:
        axes.stairs(counts, edges, fill=True, color=GUIDE, baseline=0)
        axes.set_xlim(span(edges))

    return Chart(
        f"What the simulated {unit}s look like",
        f"The first few, on a logarithmic scale. If they look nothing like your {unit}s, neither "
        "do the priors, and the verdicts may not carry over.",
        [
            draw_row(
                "",
                partial(frame, label),
                [(f"{unit} {k}", "", partial(paint, *s[label])) for k, s in enumerate(sketches, 1)],
            )
            for label in list(sketches[0] if sketches else ())[:3]
        ],
    )
