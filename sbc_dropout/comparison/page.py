"""The page of a comparison of users' models."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from sbc_dropout.comparison import posterior_charts
from sbc_dropout.comparison.exports import write_exports
from sbc_dropout.comparison.recovery_page import describe_recovery
from sbc_dropout.comparison.results import ComparisonResults, FittedModel
from sbc_dropout.comparison.wording import (
    cautions,
    describe_scheme,
    evidence_sentence,
    lead_sentence,
    unfitted,
)
from sbc_dropout.core.records import Values
from sbc_dropout.report.files import PAGE
from sbc_dropout.report.page import write_page
from sbc_dropout.report.panels import GUIDE, Chart, Row, colour, dots, draw_row, span
from sbc_dropout.stats.scores import flatten

_DRAWN_PARAMETERS = 12


def write_comparison(results: ComparisonResults) -> None:
    said = {name: cautions(results, name) for name in results.models.index}
    write_exports(results, said, {})
    write_page(results.folder / PAGE, "comparison/page.html", cautions=said, **_describe(results))


def _scalars(values: Values, lead: int) -> Values:
    """Scalar parameters first, since a long vector would fill the page."""
    ordered = dict(sorted(values.items(), key=lambda item: item[1].size))
    return dict(zip(*flatten(ordered, lead), strict=True))


def _predictive_row(name: str, fitted: FittedModel, tint: str) -> Row:
    fit = fitted.fit
    replicas, prediction = fit.predictions["replicas"], fit.predictions["mean"]
    edges = np.linspace(*span(np.r_[fit.outcome, np.quantile(replicas, (0.005, 0.995))]), 31)
    observed = np.histogram(fit.outcome, edges)[0]
    low, middle, high = np.quantile(
        [np.histogram(x, edges)[0] for x in replicas], (0.05, 0.5, 0.95), axis=0
    )
    limits = span(np.r_[fit.outcome, prediction])

    def histogram(axes: Axes) -> None:
        axes.stairs(observed, edges, fill=True, color="#c3c8ce")
        axes.stairs(high, edges, baseline=low, fill=True, color=tint, alpha=0.25)
        axes.stairs(middle, edges, baseline=None, color=tint)
        axes.set(xlabel="outcome", ylabel="observations")

    def scatter(axes: Axes) -> None:
        axes.set(xlim=limits, ylim=limits, xlabel="predicted", ylabel="observed")
        axes.plot(limits, limits, color=GUIDE, linewidth=0.6)
        dots(axes, prediction, fit.outcome, tint)

    def ridge(one: str, other: str, axes: Axes) -> None:
        x, y = fit.draws[one].ravel(), fit.draws[other].ravel()
        axes.set(xlim=span(x), ylim=span(y), xlabel=one, ylabel=other)
        dots(axes, x, y, tint)

    painters = [("histograms", histogram), ("one dot an observation", scatter)] + [
        ("draws of two that trade off", partial(ridge, str(one), other))
        for one, other in fitted.parameters["ridge_with"].items()
        if str(one) < other
    ]
    panels = [
        draw_row("", paint, [(text, "", lambda _: None)]).panels[0] for text, paint in painters
    ]
    return Row(name, panels)


def _describe(results: ComparisonResults) -> dict[str, object]:
    colours = {name: colour(index) for index, name in enumerate(results.models.index)}
    predictive, priors, traces = [], [], []
    for name, tint in colours.items():
        fit = results.fits[name]
        drawn = dict(list(_scalars(fit.draws, 2).items())[:_DRAWN_PARAMETERS])
        if fit.fit.predictions:
            predictive.append(_predictive_row(name, fit, tint))
        priors.append(
            posterior_charts.prior_row(name, drawn, _scalars(fit.fit.prior, 1), tint, str)
        )
        traces.append(posterior_charts.trace_row(name, drawn, fit.parameters, tint, str))
    reading = (
        "Grey is your data; the line is the model's prediction, and its band should hold the tops "
        "of about nine bars in ten. Dots should straddle the diagonal."
    )
    return {
        "r": results,
        "lead": [
            describe_scheme(results),
            lead_sentence(results.models),
            evidence_sentence(results.models),
        ],
        "study": results.recovery and describe_recovery(results.recovery, colours),
        "unfitted": unfitted(results),
        "colours": colours,
        "tables": {
            name: fit.parameters.loc[list(_scalars(fit.draws, 2))].rename(index=fit.fit.labels)
            for name, fit in results.fits.items()
        },
        "symbol": str,
        "charts": [
            *([Chart("Predictive checks", reading, predictive)] if predictive else []),
            posterior_charts.prior_chart(priors),
            posterior_charts.trace_chart(traces),
        ],
    }
