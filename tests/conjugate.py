"""Models whose evidence and leave-one-out predictions are known exactly."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
from scipy import stats

from sbc_dropout.comparison.contender import Attempt, Contender
from sbc_dropout.comparison.planning import plan_comparison
from sbc_dropout.comparison.settings import Comparison
from tests.helpers import ROOT

SHAPE, SCALE, SPREAD = 3.0, 2.0, 2.0


def regression_table(size, rows=80, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, size)) + 0.5 * rng.normal(size=(rows, 1))
    return {"x": x, "y": x @ rng.normal(size=size) + rng.normal(size=rows)}


def regression(x, y):
    variance = numpyro.sample("variance", dist.InverseGamma(SHAPE, SCALE))
    beta = numpyro.sample("beta", dist.Normal(0, SPREAD * variance**0.5).expand([x.shape[1]]))
    numpyro.sample("y", dist.Normal(x @ beta, variance**0.5), obs=y)


def regression_in_pymc(x, y):
    with pm.Model() as model:
        sd = pm.InverseGamma("variance", SHAPE, SCALE) ** 0.5
        pm.Normal("y", x @ pm.Normal("beta", 0, SPREAD * sd, shape=x.shape[1]), sd, observed=y)
    return model


def regression_evidence(data, seed=None, rows=slice(None)):
    x, y = data["x"][rows], data["y"][rows]
    shape = SCALE / SHAPE * (np.eye(len(y)) + SPREAD**2 * x @ x.T)
    return stats.multivariate_t(np.zeros(len(y)), shape, df=2 * SHAPE).logpdf(y)


def held_out(table, left_out, known=None):
    """The log probability of some rows given the `known` ones, by default all the others."""
    known = ~left_out if known is None else known
    return regression_evidence(table, rows=known | left_out) - regression_evidence(
        table, rows=known
    )


def mean(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=y)


def mean_evidence(y, above=-np.inf):
    """Under a standard normal prior, truncated if need be."""
    whole = stats.multivariate_normal(cov=np.eye(len(y)) + 1).logpdf(y)
    after = stats.norm(y.sum() / (len(y) + 1), (len(y) + 1) ** -0.5)
    return whole + after.logsf(above) - stats.norm.logsf(above)


def positive_mean(y):
    """The transform cuts the prior, and PyMC does not restore its normaliser."""
    with pm.Model() as model:
        mu = pm.Normal("mu", default_transform=pm.distributions.transforms.log, initval=1)
        pm.Normal("y", mu, observed=y)
    return model


def contender(model, table, thorough=True, **settings):
    """With no worker."""
    own = {
        name: settings.pop(name)
        for name in ("transform", "evidence", "potentials")
        if name in settings
    }
    section = {"models": {"it": {"model": model, **own}}, "table": table, **settings}
    return Contender(plan_comparison(Comparison(compare=section), ROOT)[0][0], thorough)


def attempt(contender, seed=1):
    return Attempt(contender, contender.candidate.data(0), seed)


def cross_validate(contender, seed=1):
    """Before and after it is mended."""
    fit, candidate = attempt(contender, seed), contender.candidate
    raw = fit.cross_validate(candidate.score(fit.posterior, candidate.data(0)))
    return raw, fit.mend(raw)
