"""A regression of sales on temperature, in PyMC and in NumPyro, and once with a bug."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm


def simulated_table():
    rng = np.random.default_rng(1)
    temperature = rng.uniform(10, 30, 100)
    return {"temperature": temperature, "sales": rng.normal(21 + 2.5 * temperature, 17)}


def in_pymc(temperature, sales):
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, 100)
        slope = pm.Normal("slope", 0, 100)
        sigma = pm.HalfNormal("sigma", 100)
        pm.Normal("sales", intercept + slope * temperature, sigma, observed=sales)
    return model


def in_numpyro(temperature, sales=None, power=1):
    intercept = numpyro.sample("intercept", dist.Normal(0, 100))
    slope = numpyro.sample("slope", dist.Normal(0, 100))
    sigma = numpyro.sample("sigma", dist.HalfNormal(100))
    numpyro.sample("sales", dist.Normal(intercept + slope * temperature, sigma**power), obs=sales)


def variance_as_sd(temperature, sales=None):
    in_numpyro(temperature, sales, power=2)
