"""After posteriordb and the vignettes of R's SBC. Each function is a generator for the Stan
program of its name, or a NumPyro model."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import expit

from benchmarks.corpus.cases import CASES, Case, case, cycle, noise


def program(batch, source, changed=""):
    def register(generator):
        file = Path(__file__).parent / "stan" / f"{generator.__name__}.stan"
        CASES[generator.__name__] = Case(
            batch, source, changed, str(file), {"generator": generator}
        )
        return generator

    return register


@program(1, "posteriordb: eight_schools_noncentered")
def schools(seed):
    rng, error = np.random.default_rng(seed), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])
    centre, spread, z = rng.normal(0, 5), abs(5 * rng.standard_cauchy()), rng.normal(size=8)
    data = {"effect": rng.normal(centre + spread * z, error), "error": error}
    return {"centre": centre, "spread": spread, "z": z}, data


@program(1, "SBC: bad_parametrization, mended")
def gamma(seed):
    rng = np.random.default_rng(seed)
    shape, scale = rng.lognormal(0, 1), rng.lognormal(0, 1.5)
    return {"shape": shape, "scale": scale}, {"y": rng.gamma(shape, scale, 30)}


@program(2, "posteriordb: garch11", "proper priors on the level and the floor")
def garch(seed):
    rng = np.random.default_rng(seed)
    level, floor, (shock, memory, _) = rng.normal(), rng.exponential(), rng.dirichlet([1, 1, 1])
    y, spread = [], 0.5
    for _ in range(60):
        y.append(rng.normal(level, spread))
        spread = np.sqrt(floor + shock * (y[-1] - level) ** 2 + memory * spread**2)
    truth = {"level": level, "floor_": floor, "shock": shock, "memory": memory}
    return truth, {"y": y, "first_sd": 0.5}


@program(2, "posteriordb: M0_model")
def capture(seed):
    rng = np.random.default_rng(seed)
    present, detected = rng.random(2)
    seen = (rng.random((40, 1)) < present) & (rng.random((40, 3)) < detected)
    return {"present": present, "detected": detected}, {"seen": seen}


@program(3, "SBC: hmm_poisson_ordered")
def hidden_markov(seed):
    rng = np.random.default_rng(seed)
    while np.diff(log_rate := rng.normal([-2, 2]))[0] < 0:
        pass
    start, moves = rng.dirichlet([1, 10]), rng.dirichlet([3, 3], 2)
    states = [rng.choice(2, p=start)]
    for _ in range(49):
        states.append(rng.choice(2, p=moves[states[-1]]))
    truth = {"log_rate": log_rate, "start": start, "moves": moves}
    return truth, {"count": rng.poisson(np.exp(log_rate[states]))}


@program(4, "posteriordb: radon_variable_intercept_slope_noncentered", "noise is kept from 0")
def radon(seed):
    rng, county, upstairs = np.random.default_rng(seed), cycle(10, 50), np.arange(50) // 30
    mean, spread = rng.normal(0, 10, 2), np.abs(rng.normal(size=2))
    z, sd = rng.normal(size=(10, 2)), rng.lognormal(0, 0.3)
    level, slope = (mean + spread * z)[county].T
    data = {
        "county": county + 1,
        "upstairs": upstairs,
        "y": rng.normal(level + slope * upstairs, sd),
    }
    return {"mean_": mean, "spread": spread, "z": z, "noise": sd}, data


@program(5, "SBC: small_model_workflow, the beta component")
def beta_regression(seed):
    """A data set with a share that rounds to 0 or 1 is drawn again."""
    rng = np.random.default_rng(seed)
    while True:
        x = np.c_[np.ones(40), rng.normal(size=(40, 2))]
        w, precision = rng.normal(size=3), rng.lognormal(3, 1)
        share = rng.beta(expit(x @ w) * precision, expit(-x @ w) * precision)
        if 1e-12 < share.min() <= share.max() < 1 - 1e-12:
            return {"w": w, "precision": precision}, {"x": x, "share": share}


@case(
    4,
    "posteriordb: irt_2pl",
    "fixed scales in place of the centred hierarchies",
    y=cycle(2, 3000).reshape(10, 300),
)
def item_response(y):
    items, people = y.shape
    ability = numpyro.sample("ability", dist.Normal().expand([people]))
    with numpyro.plate("items", items, dim=-2):
        sharpness = numpyro.sample("sharpness", dist.LogNormal(0, 0.3))
        hardness = numpyro.sample("hardness", dist.Normal())
    numpyro.sample("y", dist.Bernoulli(logits=sharpness * (ability - hardness)), obs=y)


@case(4, "SBC: discrete_vars", "the switch is sampled, not summed out", y=cycle(5, 12))
def discrete_switch(y):
    before, after = (numpyro.sample(x, dist.Exponential(r)) for x, r in (("e", 0.5), ("l", 0.1)))
    switch = numpyro.sample("s", dist.DiscreteUniform(1, len(y)))
    rate = jnp.where(np.arange(1, len(y) + 1) < switch, before, after)
    numpyro.sample("y", dist.Poisson(rate), obs=y)


@case(
    5, "posteriordb: gp_pois_regr", "a jitter of 1e-6", x=np.linspace(-10, 10, 11), k=cycle(6, 11)
)
def latent_gp_counts(x, k):
    length = numpyro.sample("length", dist.Gamma(25, 4))
    height = numpyro.sample("height", dist.HalfNormal(2))
    kernel = height**2 * jnp.exp(-(((x[:, None] - x) / length) ** 2) / 2) + 1e-6 * jnp.eye(len(x))
    f = jnp.linalg.cholesky(kernel) @ numpyro.sample("z", dist.Normal().expand([len(x)]))
    numpyro.sample("k", dist.Poisson(jnp.exp(f)), obs=k)


@case(
    5,
    "posteriordb: dugongs_model",
    "priors on the scale of the data",
    age=np.linspace(1, 30, 27),
    length=2 + noise(27) / 5,
)
def growth_curve(age, length):
    adult = numpyro.sample("adult", dist.Normal(2.5, 0.5))
    gap = numpyro.sample("gap", dist.Normal(1, 0.3))
    pace = numpyro.sample("pace", dist.Uniform(0.5, 1))
    sd = numpyro.sample("precision", dist.Gamma(4, 0.04)) ** -0.5
    numpyro.sample("Y", dist.Normal(adult - gap * pace**age, sd), obs=length)
