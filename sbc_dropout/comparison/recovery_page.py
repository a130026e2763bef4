"""A recovery study's figures, and its page where it stands alone."""

from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.stats import beta

from sbc_dropout.comparison.recovery import Recovery
from sbc_dropout.comparison.recovery_wording import METHODS, NO_PICK
from sbc_dropout.comparison.results import RecoveryResults
from sbc_dropout.report.exports import write_summary
from sbc_dropout.report.files import PAGE, SUMMARY
from sbc_dropout.report.page import write_page
from sbc_dropout.report.panels import GUIDE, Chart, Row, colour, draw_row

_BINS = (0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1.01)


def write_recovery(results: RecoveryResults) -> None:
    summary = {**asdict(results.run), "recovery": results.recovery.summary}
    write_summary(results.folder / SUMMARY, summary)
    colours = {name: colour(index) for index, name in enumerate(results.recovery.labels)}
    study = describe_recovery(results.recovery, colours)
    write_page(results.folder / PAGE, "comparison/recovery_page.html", r=results, study=study)


def describe_recovery(recovery: Recovery, colours: dict[str, str]) -> dict[str, object]:
    colours = {name: colours.get(name, GUIDE) for name in recovery.chosen.columns}
    picks = Chart(
        "Which model was picked",
        "A bar for each true model, coloured by the model that was picked. The number is the share "
        "of right picks.",
        [
            _picks_row(f"{size:,} {recovery.unit}", recovery.chosen.loc[size], colours)
            for size in recovery.chosen.index.unique("size")
        ],
    )
    reliability = Chart(
        "Do the probabilities hold?",
        "Of the times that a model was given 70%, it should be true in 70%. So the bars, which are "
        "90% intervals, should cross the diagonal.",
        [_reliability_row(recovery, colours)],
    )
    return {
        "recovery": recovery,
        "methods": METHODS,
        "key": [{"label": name, "colour": tint} for name, tint in colours.items()],
        "picks": picks,
        "reliability": reliability,
    }


def _picks_row(title: str, counts: pd.DataFrame, colours: dict[str, str]) -> Row:
    labels = [name for name in colours if name != NO_PICK]

    def frame(axes: Axes) -> None:
        axes.set_position((0.25, 0.16, 0.66, 0.8))
        axes.set(xlim=(0, 1), ylim=(len(labels) - 0.4, -0.6), xlabel="share of data sets")
        axes.set_yticks(range(len(labels)), [name[:20] for name in labels])
        axes.xaxis.set_major_formatter(PercentFormatter(1))

    def paint(method: str, axes: Axes) -> None:
        shares = counts.loc[method].div(counts.loc[method].sum(axis=1), axis=0).fillna(0)
        for row, true in enumerate(labels):
            widths = shares.loc[true, list(dict.fromkeys([true, *colours]))]
            tints = [colours[name] for name in widths.index]
            axes.barh(row, widths, 0.7, widths.cumsum() - widths, color=tints, edgecolor="white")
            axes.text(1.01, row, f"{widths[true]:.0%}", va="center")
        axes.containers.clear()

    contents = [(f"by {name}", "", partial(paint, method)) for method, name in METHODS.items()]
    return draw_row(title, frame, contents, wide=True)


def _reliability_row(recovery: Recovery, colours: dict[str, str]) -> Row:
    true = recovery.trials["true"].map(recovery.labels.index).to_numpy()
    usable = ~np.isnan(recovery.probabilities[np.arange(len(true)), true])

    def frame(axes: Axes) -> None:
        limits = (-0.04, 1.04)
        axes.set(xlim=limits, ylim=limits, xlabel="probability given", ylabel="share true")
        axes.plot((0, 1), (0, 1), color=GUIDE, linewidth=0.6)

    def paint(model: int, axes: Axes) -> None:
        rows = pd.DataFrame({"given": recovery.probabilities[:, model], "true": true == model})
        rows = rows[usable].dropna()
        bins = rows.groupby(np.digitize(rows["given"], _BINS))
        given, hits, count = bins["given"].mean(), bins["true"].sum(), bins.size()
        low = np.nan_to_num(beta.ppf(0.05, hits, count - hits + 1))
        high = np.nan_to_num(beta.ppf(0.95, hits + 1, count - hits), nan=1)
        tint = colours[recovery.labels[model]]
        axes.vlines(given, low, high, tint)
        axes.plot(given, hits / count, "o", color=tint, ms=3.5)

    contents = [(x, colours[x], partial(paint, k)) for k, x in enumerate(recovery.labels)]
    return draw_row("", frame, contents)
