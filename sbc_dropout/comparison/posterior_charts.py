"""Charts of one posterior."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sbc_dropout.core.records import Array
from sbc_dropout.report.panels import BAND, Chart, Row, draw_row, paint_trace, span, trace_frame

type Named = Mapping[str, Array]


def prior_row(
    title: str, draws: Named, prior: Named, tint: str, symbol: Callable[[str], str]
) -> Row:
    def frame(axes: Axes) -> None:
        axes.set(yticks=(), ylim=(0, 1.05))
        axes.spines["left"].set_visible(False)

    def paint(name: str, axes: Axes) -> None:
        low, high = span(draws[name], 0.003)
        limits = low - (high - low) / 2, high + (high - low) / 2
        after, edges = np.histogram(draws[name], 40, limits)
        before = np.histogram(prior[name], edges)[0] * draws[name].size / prior[name].size
        top = max(after.max(), before.max())
        axes.stairs(before / top, edges, fill=True, color=BAND, edgecolor="grey", linewidth=0.8)
        axes.stairs(after / top, edges, fill=True, color=tint, alpha=0.6)
        axes.set_xlim(limits)

    return draw_row(title, frame, [(symbol(n), "", partial(paint, n)) for n in draws if n in prior])


def prior_chart(rows: list[Row]) -> Chart:
    return Chart(
        "Prior against posterior",
        "Colour is the posterior and grey the prior, on one scale. Where grey is a thin line, the "
        "data decided the estimate; where they look alike, the prior did.",
        rows,
    )


def trace_row(
    title: str, draws: Named, summary: pd.DataFrame, tint: str, symbol: Callable[[str], str]
) -> Row:
    contents = [
        (f"{symbol(name)}, R-hat {summary['rhat'][name]:.3f}", "", partial(paint_trace, x, tint))
        for name, x in draws.items()
    ]
    return draw_row(title, trace_frame, contents)


def trace_chart(rows: list[Row]) -> Chart:
    return Chart("Convergence", "Healthy chains overlap like noise, with R-hat below 1.01.", rows)
