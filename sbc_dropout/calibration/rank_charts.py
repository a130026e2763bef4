"""Charts of ranks and coverage."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from sbc_dropout.calibration.series import Grid, Series
from sbc_dropout.core.records import Array
from sbc_dropout.report.panels import BAND, GUIDE, INK, Chart, Row, draw_row
from sbc_dropout.stats.accuracy import LEVELS
from sbc_dropout.stats.pooling import design_effect
from sbc_dropout.stats.uniformity import ecdf_band

_MANY = 200
type Pits = Sequence[tuple[str, str, Array]]  # caption, colour, PIT values (element, fit)


def _pits(row: list[Series]) -> Pits:
    return [(s.label + (" ⚑" if s.summary["flagged"] else ""), s.colour, s.pits) for s in row]


def _worth(pit: Array) -> int:
    """How many independent ranks these are worth."""
    return round(pit.size / design_effect(pit))


def ecdf_row(title: str, series: Pits) -> Row:
    """Scaled by √n, so that runs of different lengths can share axes."""

    def curves(pit: Array) -> Array:
        # A band is dear to compute, and hardly changes with many ranks once it is scaled.
        count, banded = _worth(pit), _worth(pit) if len(pit) == 1 else min(_worth(pit), _MANY)
        points, *band = ecdf_band(banded)
        seen = np.searchsorted(np.sort(pit, None), points, side="right") / pit.size
        low, high = ((y - points) * np.sqrt(banded) for y in band)
        return np.array([points, low, high, (seen - points) * np.sqrt(count)])

    def paint(lines: Array, tint: str, axes: Axes) -> None:
        axes.fill_between(*lines[:3], color=BAND, linewidth=0)
        axes.plot(lines[0], lines[3], color=tint)

    drawn = [(caption, tint, curves(pit)) for caption, tint, pit in series]
    reach = 1.08 * max(np.abs(lines[1:]).max() for *_, lines in drawn)

    def frame(axes: Axes) -> None:
        axes.set(xlim=(0, 1), ylim=(-reach, reach), xticks=(0, 0.5, 1))
        axes.set(xlabel="rank of the truth", ylabel="√n × ECDF gap")
        axes.axhline(0, color=GUIDE, linewidth=0.6)

    return draw_row(title, frame, [(c, tint, partial(paint, x, tint)) for c, tint, x in drawn])


def ecdf_chart(grid: Grid) -> Chart:
    return Chart(
        "Ranks: ECDF differences",
        "A right posterior stays within the grey band along its whole length, in 99% of runs. "
        "A hump means estimates are too high, a dip too low; up then down means intervals too "
        "narrow, down then up too wide. ⚑ marks a flagged quantity.",
        [ecdf_row(title, _pits(row)) for title, row in grid.items()],
    )


def _histogram_row(title: str, series: Pits) -> Row:
    def bars(pit: Array) -> tuple[Array, Array, Array]:
        count = _worth(pit)
        bins = int(np.clip(count // 10, 4, 20))
        heights, edges = np.histogram(pit, bins, (0, 1), density=True)
        return heights, edges, stats.binom.ppf((0.005, 0.995), count, 1 / bins) * bins / count

    def paint(heights: Array, edges: Array, band: Array, tint: str, axes: Axes) -> None:
        axes.fill_between((0, 1), *band, color=BAND, linewidth=0)
        axes.stairs(heights, edges, fill=True, color=tint, alpha=0.6)

    drawn = [(caption, tint, bars(pit)) for caption, tint, pit in series]
    top = 1.05 * max(max(heights.max(), band[1]) for *_, (heights, _, band) in drawn)

    def frame(axes: Axes) -> None:
        axes.set(xlim=(0, 1), ylim=(0, top), xticks=(0, 0.5, 1))
        axes.set(xlabel="rank of the truth", ylabel="density")

    return draw_row(title, frame, [(c, tint, partial(paint, *x, tint)) for c, tint, x in drawn])


def histogram_chart(grid: Grid) -> Chart:
    return Chart(
        "Ranks: histograms",
        "Flat is right: each bar ends in the grey range 99% of the time. A slope is a bias, "
        "a U means intervals too narrow, and a hill too wide.",
        [_histogram_row(title, _pits(row)) for title, row in grid.items()],
    )


def coverage_chart(grid: Grid) -> Chart:
    def frame(axes: Axes) -> None:
        axes.set(xlim=(-0.5, 3.5), ylim=(0, 102), xlabel="interval", ylabel="holds the truth, %")
        axes.set_xticks(range(4), [f"{level:.0%}" for level in LEVELS])
        places = np.arange(4)
        axes.hlines(np.multiply(LEVELS, 100), places - 0.45, places + 0.45, INK, linewidth=0.8)

    def paint(row: list[Series], axes: Axes) -> None:
        for offset, s in zip(np.linspace(-0.4, 0.4, len(row) + 2)[1:-1], row, strict=True):
            mid, low, high = (
                [100 * s.summary[f"coverage_{level}{end}"] for level in LEVELS]
                for end in ("", "_low", "_high")
            )
            axes.vlines(np.arange(4) + offset, low, high, s.colour, linewidth=1.2)
            axes.plot(np.arange(4) + offset, mid, "o", color=s.colour, ms=3, clip_on=False)

    contents = [(title, "", partial(paint, row)) for title, row in grid.items()]
    return Chart(
        "Coverage",
        "How often each central interval held the truth, with a 95% range for that share. "
        "It should cross the black line. Approaches stand left to right in the key's order.",
        [draw_row("", frame, contents)],
    )
