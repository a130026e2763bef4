"""Charts of a survey's own responses."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.responses.results import AnalysisResults, SurveyFit
from sbc_dropout.dropout.responses.wording import is_sound
from sbc_dropout.report.panels import GUIDE, Chart, Panel, Row, colour, draw_row, log_axis, span

type Lines = Mapping[str, tuple[str, Array]]  # label: colour, draws (draw, page)
_CURVES: dict[str, Callable[[SurveyFit], Array]] = {
    "Share who reach each page": lambda fit: fit.retention,
    "Chance to quit after each page, for any reason": lambda fit: fit.hazard,
    "ψ: the chance to answer an item, by how many pages a person saw": lambda fit: fit.psi,
}


def histogram_chart(results: AnalysisResults, colours: Mapping[str, str]) -> Chart:
    items = results.fits[results.chosen].model.survey.items
    observed = np.bincount(results.responses.starters(), minlength=items + 1)[1:]
    edges = np.arange(items + 1) + 0.5

    def frame(axes: Axes) -> None:
        axes.set(xlim=(0.5, items + 0.5), xlabel="items answered")
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        top = max(observed.max(), *(fit.check.expected.max() for fit in results.fits.values()))
        if observed.max() > 30 * np.median(observed):
            log_axis(axes, "y", np.array([1, top]), "people, logarithmic")
        else:
            axes.set(ylim=(0, 1.05 * top), ylabel="people")
        axes.stairs(observed, edges, fill=True, color="#c3c8ce")

    def paint(name: str, axes: Axes) -> None:
        low, mean, high = results.fits[name].check.expected
        axes.stairs(high, edges, baseline=low, fill=True, color=colours[name], alpha=0.25)
        axes.stairs(mean, edges, baseline=None, color=colours[name], linewidth=1)

    contents = [
        (
            f"{name}: {'passes' if passed else 'fails'} the check",
            colours[name],
            partial(paint, name),
        )
        for name, passed in results.models["fits_data"].items()
    ]
    return Chart(
        "Observed against predicted",
        "Grey is your data. The line is what the model predicts, and its band should hold the tops "
        "of about nine bars in ten.",
        [draw_row("", frame, contents, wide=True)],
    )


def _curve_panel(title: str, lines: Lines) -> Panel:
    bands = [(tint, np.quantile(x, (0.05, 0.5, 0.95), axis=0)) for tint, x in lines.values()]
    pages = np.arange(bands[0][1].shape[1]) + 1

    def frame(axes: Axes) -> None:
        axes.set(
            xlim=(0.6, pages.size + 0.4),
            ylim=span(np.r_[0, np.ravel([band for _, band in bands])]),
            xlabel="page",
        )
        axes.xaxis.set_major_locator(MaxNLocator(14, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.axhline(0, color=GUIDE, linewidth=0.6)

    def paint(axes: Axes) -> None:
        for offset, (tint, band) in zip(
            np.linspace(-0.2, 0.2, len(bands) + 2)[1:], bands, strict=False
        ):
            axes.vlines(pages + offset, band[0], band[2], tint, linewidth=1.6)
            axes.plot(pages + offset, band[1], "o-", color=tint, ms=3, linewidth=0.8)

    return draw_row("", frame, [(title, "", paint)], wide=True).panels[0]


def _curve_row(fits: Mapping[str, tuple[str, SurveyFit]]) -> Row:
    panels = [
        _curve_panel(title, {label: (tint, curve(fit)) for label, (tint, fit) in fits.items()})
        for title, curve in _CURVES.items()
        if curve(next(iter(fits.values()))[1]).size
    ]
    return Row("", panels, "wide")


def page_chart(results: AnalysisResults, colours: Mapping[str, str]) -> Chart:
    names = dict.fromkeys(
        name
        for name in (results.chosen, "free_hazard")
        if name in results.fits and is_sound(results, name)
    )
    beside = " The second line is free_hazard, which lets every page differ." * (len(names) > 1)
    return Chart(
        "Page by page",
        f"Under {results.chosen}, among people who answered anything, with 90% intervals.{beside}",
        [_curve_row({name: (colours[name], results.fits[name]) for name in names})],
    )


def group_chart(results: AnalysisResults) -> Chart:
    """A fit that fails its check gets no curve."""
    every = enumerate(results.groups.items())
    fits = {label: (colour(i), fit) for i, (label, fit) in every if not fit.failed_checks}
    if not fits:
        return Chart("Groups", f"{results.chosen} fails its check in every group.", [])
    row, (first, *others) = _curve_row(fits), fits
    gaps = {k: (fits[k][0], fits[k][1].retention - fits[first][1].retention) for k in others}
    if gaps:
        row.panels.append(_curve_panel(f"Share who reach each page, less that of {first}", gaps))
    return Chart("Groups", f"{results.chosen}, fitted to each group, with 90% intervals.", [row])
