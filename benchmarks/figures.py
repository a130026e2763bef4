"""The pictures in the README and the docs. Run four_approaches and published_faults first."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import planted
from sbc_dropout import rebuild_report
from sbc_dropout.report.panels import BAND, GUIDE, colour
from sbc_dropout.stats.uniformity import ecdf_band

IMAGES = Path("docs/images")
SHOWN = {
    "four_approaches": ["numpyro", "pymc_marginal", "pymc_discrete", "weibull"],
    "published_faults": ["pymc_book", "pymc_blog", "jags_book", "jags_script"],
}
FAILURES = {
    "right": (None, 0.0, "intercept"),
    "too high": ("shift of 0.3 SD", 0.0, "intercept"),
    "too narrow": ("25% too narrow", 0.0, "intercept"),
    "too wide": ("25% too wide", 0.0, "intercept"),
    "correlation lost\n(log-likelihood)": ("correlation lost", 0.0, "log_likelihood"),
    "not converged": (None, 0.998, "intercept"),
}


def answer():
    figure = Figure(figsize=(7.5, 2.9), layout="constrained")
    axes, labels, rng = figure.subplots(), [], np.random.default_rng(0)
    for name, approaches in SHOWN.items():
        results = rebuild_report(f"reports/{name}")
        for label in approaches:
            shifts = results.pairs.query("approach == @label and quantity == 'theta'")["offset"]
            heights = len(labels) + rng.uniform(-0.22, 0.22, len(shifts))
            axes.plot(shifts, heights, "o", ms=3.5, mew=0, alpha=0.7, color=colour(len(labels)))
            labels.append(f"{label}: {results.verdicts['verdict'][label]}")
    axes.axvline(0, color=GUIDE, linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_xlabel("θ less the reference's θ, in posterior SDs (one dot a survey)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(IMAGES / "answer.png", dpi=110)


def failures(simulations=300):
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    grid = figure.subplots(2, len(FAILURES), sharey="row", sharex="row")
    points, low, high = ecdf_band(simulations)
    for (top, bottom), (title, (fault, slow, name)) in zip(grid.T, FAILURES.items(), strict=True):
        ranks, _, pairs, _ = planted.fit_all(simulations, fault, np.random.default_rng(1), slow)
        pit = ranks.loc[ranks["quantity"] == name, "pit"].to_numpy()
        top.fill_between(points, low - points, high - points, color=BAND)
        top.plot(points, (pit[:, None] <= points).mean(axis=0) - points, color=colour(0))
        top.set(title=title, xlabel="rank of the truth", ylim=(-0.22, 0.22))
        own = pairs[pairs["quantity"] == name][:40]
        bottom.axhline(1, color=GUIDE, linewidth=0.6)
        bottom.axvline(0, color=GUIDE, linewidth=0.6)
        bottom.plot(
            own["offset"].clip(-1.5, 1.5), own["ratio"].clip(0, 2), "o", ms=3, clip_on=False
        )
        bottom.set(xlabel="shift, in SDs", xlim=(-1.5, 1.5), ylim=(0, 2))
    grid[0, 0].set_ylabel("ECDF gap")
    grid[1, 0].set_ylabel("width ÷ reference")
    figure.savefig(IMAGES / "failures.png", dpi=90)


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    failures()
    answer()
