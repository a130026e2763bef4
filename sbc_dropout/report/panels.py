"""Small charts as images that a page can lay out in a grid."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from sbc_dropout.core.records import Array

# Okabe and Ito's colours, then Paul Tol's: both sets are safe for colour-blind readers.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#332288", "#56b4e9", "#882255", "#999933", "#333333"),
)
BAND, GUIDE, INK = "#e3e6ea", "#7d858f", "#333333"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sbc",
    "font.size": 8.5,
    "text.parse_math": False,  # Users' names stay text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GUIDE,
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.4,
}

type Painter = Callable[[Axes], object]


class Panel(NamedTuple):
    caption: str
    colour: str
    image: str


class Row(NamedTuple):
    title: str
    panels: list[Panel]
    layout: str = ""  # "wide" or "three", as in style.css


class Chart(NamedTuple):
    title: str
    reading: str  # how to read it
    rows: list[Row]


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def draw_row(
    title: str, frame: Painter, contents: Iterable[tuple[str, str, Painter]], wide: bool = False
) -> Row:
    """A panel for each (caption, colour, painter). They share one set of axes, built once."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph")  # The browser supplies the fonts.
        figure = Figure(figsize=(6.0, 2.7) if wide else (2.8, 2.0), frameon=False)
        axes = figure.add_axes((0.11, 0.16, 0.86, 0.78) if wide else (0.24, 0.22, 0.71, 0.7))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(7 if wide else 4, steps=[1, 2, 2.5, 5, 10]))
        frame(axes)
        _pin_labels(axes)
        fixed, panels = set(axes.get_children()), []
        scales: dict[object, str] = {}  # by the limits, which a painter may change
        for caption, tint, paint in contents:
            paint(axes)
            axes.set_axis_off()
            marks = _draw_layer(figure)
            limits = axes.get_xlim(), axes.get_ylim()
            for artist in set(axes.get_children()) - fixed:
                artist.remove()
            if limits not in scales:
                scales[limits] = _draw_scales(figure, axes)
            panels.append(Panel(caption, tint, _image(figure, marks, scales[limits])))
    return Row(title, panels, "wide" * wide)


def _pin_labels(axes: Axes) -> None:
    """Matplotlib would measure every tick again for each panel, to place them."""
    box = axes.get_position()
    width, height = np.divide(axes.bbox.size, axes.figure.dpi)
    axes.xaxis.set_label_coords(0.5, -0.26 / height)
    axes.yaxis.set_label_coords(0.16 / width - box.x0 / box.width, 0.5)
    axes.set_title("", y=1)


def _draw_scales(figure: Figure, axes: Axes) -> str:
    """Ticks and labels alone. They are most of a panel's cost, and so are drawn once a row."""
    guides = [axes.patch, *axes.lines, *axes.collections, *axes.patches, *axes.texts]
    axes.set_axis_on()
    for artist in guides:
        artist.set_visible(False)
    layer = _draw_layer(figure)
    for artist in guides:
        artist.set_visible(True)
    return layer


def _draw_layer(figure: Figure) -> str:
    file = io.StringIO()
    blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(file, format="svg", dpi=150, metadata=blank)
    return "".join(file.getvalue().partition("<svg")[1:])


def _image(figure: Figure, *layers: str) -> str:
    width, height = 72 * figure.get_size_inches()
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}pt" height="{height:g}pt">'
        f'<rect width="100%" height="100%" fill="#fff"/>{"".join(layers)}</svg>'
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def span(values: ArrayLike, trim: float = 0.0) -> tuple[float, float]:
    """Axis limits for the finite values, less a share `trim` at each end."""
    finite = np.asarray(values, dtype=float)
    finite = finite[np.abs(finite) < 1e150]
    low, high = np.quantile(finite, (trim, 1 - trim)) if finite.size else (0.0, 1.0)
    margin = 0.06 * (high - low) or 0.1 * abs(high) or 1.0
    return low - margin, high + margin


def dots(axes: Axes, x: Array, y: Array, tint: str) -> None:
    """Points beyond the axes are drawn on their edge. As a bitmap, the size is bounded."""
    step = 1 + len(x) // 2001
    x, y = np.clip(x[::step], *axes.get_xbound()), np.clip(y[::step], *axes.get_ybound())
    size, alpha = (2.2, 0.4) if len(x) > 150 else (3.8, 0.75)
    axes.plot(x, y, "o", ms=size, mew=0, alpha=alpha, color=tint, rasterized=True, clip_on=False)


def log_axis(axes: Axes, which: str, values: ArrayLike, label: str) -> None:
    usable = np.asarray(values, dtype=float)
    usable = usable[(usable > 0) & np.isfinite(usable)]
    limits = (usable.min() / 2, usable.max() * 2) if usable.size else (0.1, 10)
    axes.set(**{f"{which}scale": "log", f"{which}lim": limits, f"{which}label": label})
    axis, few_decades = getattr(axes, f"{which}axis"), limits[1] < 30 * limits[0]
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if few_decades else (1,), numticks=6))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def paint_trace(chains: Array, tint: str, axes: Axes) -> None:
    step = max(1, chains.shape[1] // 400)
    for index, chain in enumerate(chains[:4, ::step]):
        shade = (tint, INK, GUIDE, "#e69f00")[index]
        axes.plot(np.linspace(0, 1, chain.size), chain, color=shade, linewidth=0.6, alpha=0.85)
    axes.set_ylim(span(chains))


def trace_frame(axes: Axes) -> None:
    axes.set(xlim=(0, 1), xticks=(), xlabel="draws, one line a chain")
