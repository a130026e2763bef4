"""Whether evidence, mended LOO and the test of model probabilities are right, and their cost.

Name parts to run only those: evidence, model3, probabilities, mended, timings.
"""

import sys
import tempfile
import time

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.special import logsumexp

from benchmarks.timing import row
from experiments.regression import tips
from sbc_dropout import compare_models
from sbc_dropout.core.records import Settings
from sbc_dropout.dropout.likelihood import Histogram, make_target
from sbc_dropout.dropout.responses.candidate import DropoutModel
from sbc_dropout.dropout.tuned.reference import tempered_evidence
from sbc_dropout.stats.loo import monte_carlo_error
from sbc_dropout.stats.model_probabilities import judge_probabilities
from tests import conjugate
from tests.conjugate import attempt, contender, cross_validate
from tests.helpers import BOOK_MODEL, ROOT, SAPA_MODEL


def ordered_means(y):
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        means = pm.Normal("means", shape=6, transform=ordered, initval=np.linspace(-1, 1, 6))
        pm.Normal("y", means.sum() / 6**0.5, observed=y)
    return model


def evidence(repeats=40):
    y = np.random.default_rng(0).normal(0.2, size=20)
    cases = {
        "1 parameter": (conjugate.mean, {"y": y}, conjugate.mean_evidence(y)),
        "1, truncated": (conjugate.positive_mean, {"y": y}, conjugate.mean_evidence(y, above=0)),
        "6, ordered": (ordered_means, {"y": y}, conjugate.mean_evidence(y)),
    }
    for size in (2, 9, 24, 49):
        table = conjugate.regression_table(size)
        exact = conjugate.regression_evidence(table)
        cases[f"{size + 1} parameters"] = conjugate.regression, table, exact
    cases["50, in PyMC"] = conjugate.regression_in_pymc, table, exact
    for name, (model, table, exact) in cases.items():
        one = contender(model, table)
        found = [attempt(one, seed).evidence() for seed in range(repeats)]
        misses, errors = np.array([(abs(x.value - exact), x.error) for x in found]).T
        within = f"{np.mean(misses < 3 * errors):.0%} within 3 errors"
        row(name, f"worst miss {misses.max():.3f}", f"error {errors.mean():.3f}", within)


def model3(surveys=5):
    for priors, model in (("sapa", SAPA_MODEL), ("book", BOOK_MODEL)):
        candidate = DropoutModel(model, [])
        fitter, rng = candidate.compile(Settings(thorough=True)), np.random.default_rng(1)
        for people in (200, 23_680):
            gaps = []
            for seed in range(surveys):
                data = {"answered": DropoutModel(SAPA_MODEL, []).simulate(rng, people)}
                tempered = tempered_evidence(
                    make_target(model, Histogram.of(data["answered"])), rng, effort=4
                )
                gaps.append(candidate.integrate(fitter.fit(data, seed), data, rng).over(tempered))
            sizes, errors = np.abs([gap[:2] for gap in gaps]).T
            worst = f"worst gap {sizes.max():.2f}", f"{(sizes / errors).max():.1f} errors"
            row(f"{priors}, {people} people", *worst, *{gap.method for gap in gaps})


def probabilities(repeats=1000, count=300):
    """With exact evidences, of a regression with and without a slope."""
    true = np.arange(count) % 2
    for rows, prior_sd in ((10, 0.5), (30, 1), (100, 1), (100, 3), (100, 10)):
        spreads = np.sqrt([1, 1 + rows * prior_sd**2])  # of the slope's z-score
        flagged = []
        for seed in range(repeats):
            scores = np.random.default_rng(seed).normal(0, spreads[true])
            exact = stats.norm.logpdf(scores[:, None], 0, spreads)
            lost = exact - np.log(2) * np.eye(2)[seed % 2]
            cases = (exact, exact), (lost, lost), (lost, exact)
            flagged.append([judge_probabilities(x, true, ours).verdict for x, ours in cases])
        right, lost, own = np.mean(np.array(flagged) == "biased", axis=0)
        passed = np.mean(np.array(flagged)[:, 1:] == "faithful")
        row(
            f"{rows} rows, prior SD {prior_sd}",
            f"right ones flagged {right:.1%}",
            f"lost log 2 {lost:.1%}",
            f"in a user's function {own:.1%}",
            f"faithful though lost {passed:.1%}",
        )


def _without_row(x, y, kept):
    """The tips model with each person's effect summed out, which has the same predictions."""
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand([x.shape[1]]))
    spread = numpyro.sample("spreads", dist.HalfNormal(10).expand([2]))
    law = dist.Normal(x @ beta, (spread**2).sum() ** 0.5)
    numpyro.deterministic("terms", law.log_prob(y))
    numpyro.sample("y", law.mask(kept), obs=y)


def mended():
    for outlier in (6, 15, 40):
        table, rows = conjugate.regression_table(2, 40), np.arange(40)
        table["y"][0] += outlier
        exact = sum(conjugate.held_out(table, rows == k) for k in rows)
        _compare_with(exact, f"an outlier of {outlier} SD", contender(conjugate.regression, table))
    file = ROOT.parent / "shared" / "data" / "tips.csv"
    table = pd.read_csv(file) if file.exists() else pd.DataFrame(tips.simulated_table())
    one = contender(tips.with_person_effects, table, transform="log")
    _compare_with(_refit_every_row(table), "tips, an effect a person", one)


def _refit_every_row(table):
    import jax

    flags = [table["sex"] == "Female", table["smoker"] == "Yes", table["time"] == "Dinner"]
    x = np.column_stack([np.ones(len(table)), table["total_bill"], table["size"], *flags])
    y = np.log(table["tip"].to_numpy())

    @jax.jit
    def terms(left_out):
        kernel = numpyro.infer.NUTS(_without_row, dense_mass=True)
        mcmc = numpyro.infer.MCMC(kernel, num_warmup=300, num_samples=1000, progress_bar=False)
        mcmc.run(jax.random.key(left_out), x, y, np.arange(len(y)) != left_out)
        return mcmc.get_samples()["terms"][:, left_out]

    return sum(logsumexp(terms(k)) - np.log(1000) for k in range(len(y))) - y.sum()


def _compare_with(exact, name, one):
    raw, loo = cross_validate(one)
    found = f"mended {loo.elpd.sum():.2f} ± {monte_carlo_error(loo):.2f}"
    refitted = f"{loo.refitted.sum()} refitted"
    row(name, f"every row refitted {exact:.2f}", f"PSIS {raw.elpd.sum():.2f}", found, refitted)


def _in_pymc(x, y, slope=True):
    with pm.Model() as model:
        mean = pm.Normal("a") + (pm.Normal("b") * x if slope else 0)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return model


def _in_numpyro(x, y, slope=True):
    mean = numpyro.sample("a", dist.Normal()) + (
        numpyro.sample("b", dist.Normal()) * x if slope else 0
    )
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sigma", dist.HalfNormal())), obs=y)


def timings():
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=30), "y": rng.normal(size=30)}
    for model in (_in_pymc, _in_numpyro):
        models = {"slope": model, "flat": lambda x, y, model=model: model(x, y, False)}
        for recovery in (None, 300):
            with tempfile.TemporaryDirectory() as folder:
                start = time.perf_counter()
                results = compare_models(
                    models, folder, table=table, recovery=recovery, progress=False
                )
                seconds = f"{time.perf_counter() - start:.0f} s"
            row(f"{model.__name__}, recovery {recovery}", seconds, *results.footnotes)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("evidence", "model3", "probabilities", "mended", "timings"):
        globals()[part]()
