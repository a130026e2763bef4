"""The eight-schools model (Rubin 1981), centred and not, in both frameworks."""

import numpyro
import numpyro.distributions as dist
import pymc as pm


def centred(error, effect):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, shape=len(error))
        pm.Normal("effect", theta, error, observed=effect)
    return model


def non_centred(error, effect):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", 0, 1, shape=len(error)))
        pm.Normal("effect", theta, error, observed=effect)
    return model


def non_centred_numpyro(error, effect=None):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", len(error)):
        theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", dist.Normal(0, 1)))
        numpyro.sample("effect", dist.Normal(theta, error), obs=effect)
