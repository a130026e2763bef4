"""After NumPyro's examples and tutorials."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import sigmoid
from numpyro.contrib.control_flow import scan
from numpyro.contrib.hsgp.approximation import hsgp_squared_exponential
from numpyro.ops.indexing import Vindex

from benchmarks.corpus.cases import case, cycle, noise, with_gaps

sample, plate = numpyro.sample, numpyro.plate
SUMMED = {"enumerate": "parallel"}


@case(
    1,
    "NumPyro: bayesian_regression",
    u=noise(30),
    v=noise(30, seed=1),
    error=np.full(30, 0.3),
    rate=noise(30, seed=2),
)
def measurement_error(u, v, error, rate=None):
    mean = sample("a", dist.Normal(0, 0.2))
    mean += sample("b_u", dist.Normal(0, 0.5)) * u + sample("b_v", dist.Normal(0, 0.5)) * v
    exact = sample("exact", dist.Normal(mean, sample("sd", dist.Exponential(1))))
    sample("obs", dist.Normal(exact, error), obs=rate)


@case(1, "NumPyro: zero_inflated_poisson", X=np.c_[np.ones(50), noise(50)], Y=cycle(4, 50))
def zero_inflated(X, Y):
    gate, rate = (sample(x, dist.Normal().expand([X.shape[1]]).to_event(1)) for x in ("b1", "b2"))
    with plate("rows", len(X)):
        sample("Y", dist.ZeroInflatedPoisson(sigmoid(X @ gate), jnp.exp(X @ rate)), obs=Y)


@case(
    1,
    "NumPyro: ucbadmit",
    unit=np.repeat(range(6), 2),
    male=cycle(2, 12),
    applied=np.full(12, 60),
    admitted=20 + cycle(5, 12),
)
def correlated_glmm(unit, male, applied, admitted=None):
    means = sample("means", dist.Normal(0, jnp.array([4.0, 1.0])))
    factor = sample("sds", dist.HalfNormal(jnp.ones(2)))[:, None] * sample(
        "L", dist.LKJCholesky(2, 2)
    )
    effects = means + sample("z", dist.Normal(jnp.zeros((len(np.unique(unit)), 2)))) @ factor.T
    logits = effects[unit, 0] + effects[unit, 1] * male
    sample("admitted", dist.Binomial(applied, logits=logits), obs=admitted)


@case(
    2,
    "NumPyro: ar2",
    "coefficients N(0, 0.3), since most series explode under N(0, 1)",
    y=noise(50),
)
def ar2(y):
    first, second = (sample(name, dist.Normal(0, 0.3)) for name in ("first", "second"))
    level, sd = sample("level", dist.Normal()), sample("sd", dist.HalfNormal())

    def step(past, _):
        mean = level + first * past[0] + second * past[1]
        return (sample("y", dist.Normal(mean, sd)), past[0]), mean

    with numpyro.handlers.condition(data={"y": y[2:]}):
        numpyro.deterministic("mean", scan(step, (y[1], y[0]), jnp.arange(len(y) - 2))[1])


@case(2, "NumPyro: truncated_distributions", size=40, top=1.2, x=-np.abs(noise(40)))
def truncated_normal(size, top, x=None):
    law = dist.TruncatedNormal(
        sample("loc", dist.Normal()), sample("scale", dist.LogNormal()), high=top
    )
    with plate("rows", size):
        sample("x", law, obs=x)


@case(
    2,
    "NumPyro: bayesian_imputation",
    "the SD of age is positive",
    age=with_gaps(noise(40), 8),
    lived=cycle(2, 40),
)
def imputed_covariate(age, lived=None):
    gaps = np.flatnonzero(np.isnan(age))
    law = dist.Normal(sample("age_mean", dist.Normal()), sample("age_sd", dist.LogNormal(0, 0.5)))
    age = jnp.asarray(age).at[gaps].set(sample("filled", law.expand([len(gaps)]).mask(False)))
    sample("age", law, obs=age)
    logits = sample("a", dist.Normal()) + sample("b", dist.Normal()) * age
    sample("lived", dist.Bernoulli(logits=logits), obs=lived)


@case(3, "NumPyro: hsgp_example", x=np.linspace(-0.5, 0.5, 40), ell=0.8, m=12, y=noise(40))
def hilbert_gp(x, ell, m, y=None):
    height, sd = (sample(name, dist.InverseGamma(12, 10)) for name in ("height", "sd"))
    f = hsgp_squared_exponential(x, height, sample("length", dist.InverseGamma(6, 1)), ell, m)
    with plate("rows", len(x)):
        sample("likelihood", dist.Normal(f, sd), obs=y)


@case(
    3,
    "NumPyro: annotation",
    "raters are mostly right, which tells the classes apart",
    rater=np.arange(3),
    labels=cycle(2, 75).reshape(25, 3),
)
def dawid_skene(rater, labels):
    classes = int(np.max(labels)) + 1
    with plate("raters", int(np.max(rater)) + 1, dim=-2), plate("classes", classes):
        confusion = sample("confusion", dist.Dirichlet(2 + 10 * jnp.eye(classes)))
    shares = sample("shares", dist.Dirichlet(jnp.ones(classes)))
    with plate("items", len(labels), dim=-2):
        kind = sample("kind", dist.Categorical(shares), infer=SUMMED)
        with plate("positions", labels.shape[1]):
            sample("y", dist.Categorical(Vindex(confusion)[rater, kind, :]), obs=labels)


@case(
    3,
    "NumPyro: proportion_test",
    design=np.c_[np.ones(80), cycle(2, 80), cycle(3, 80) > 0],
    bought=cycle(2, 80),
)
def logistic(design, bought=None):
    w = sample("w", dist.MultivariateNormal(0.0, jnp.eye(design.shape[1])))
    with plate("rows", len(design)):
        sample("obs", dist.Bernoulli(logits=jnp.dot(design, w)), obs=bought)


@case(
    4,
    "NumPyro: stochastic_volatility",
    "non-centred, with a step's SD of mean 0.05 and 2 or more degrees of freedom",
    returns=noise(200),
)
def stochastic_volatility(returns):
    steps = sample("steps", dist.Normal().expand([len(returns)]))
    log_scale = sample("sd", dist.Exponential(20)) * jnp.cumsum(steps)
    nu = 2 + sample("excess_nu", dist.Exponential(0.1))
    sample("r", dist.StudentT(nu, 0, jnp.exp(log_scale)), obs=returns)


@case(4, "NumPyro: holt_winters", y=noise(36), seasons=4)
def holt_winters(y, seasons):
    a, b, c = (sample(f"{x}_smoothing", dist.Beta(1, 1)) for x in ("level", "trend", "season"))
    sd = sample("sd", dist.HalfNormal())
    level, trend = sample("level", dist.Normal()), sample("trend", dist.Normal())
    with plate("seasons", seasons):
        pattern = sample("pattern", dist.Normal())

    def step(state, t):
        level, trend, pattern = state
        surprise = y[t] - (level + trend + pattern[0])
        sample("forecast", dist.Normal(level + trend + pattern[0], sd))
        pattern = jnp.append(pattern[1:], pattern[0] + c * (1 - a) * surprise)
        return (level + trend + a * surprise, trend + a * b * surprise, pattern), None

    with numpyro.handlers.condition(data={"forecast": y}):
        scan(step, (level, trend, pattern), jnp.arange(len(y)))


@case(
    4,
    "NumPyro: toy_mixture_model_discrete_enumeration",
    "the priors of its generator",
    a=cycle(2, 60),
    c=cycle(3, 60) % 2,
)
def hidden_link(a, c):
    p_a = sample("p_a", dist.Beta(2, 2))
    mostly_same = dist.Beta(jnp.array([1.0, 10.0]), jnp.array([10.0, 1.0])).to_event(1)
    p_b, p_c = sample("p_b", mostly_same), sample("p_c", mostly_same)
    with plate("rows", len(a)):
        seen = sample("A", dist.Bernoulli(p_a), obs=a)
        hidden = sample("B", dist.Bernoulli(Vindex(p_b)[seen]), infer=SUMMED)
        sample("C", dist.Bernoulli(Vindex(p_c)[hidden]), obs=c)


@case(5, "NumPyro: gp", "log scales N(0, 1), not N(0, 10)", X=np.linspace(-1, 1, 15), Y=noise(15))
def exact_gp(X, Y):
    height, length, jitter = (sample(x, dist.LogNormal()) for x in ("height", "length", "noise"))
    covariance = height * jnp.exp(-(((X[:, None] - X) / length) ** 2) / 2) + jitter * jnp.eye(
        len(X)
    )
    sample("Y", dist.MultivariateNormal(jnp.zeros(len(X)), covariance), obs=Y)


@case(5, "NumPyro: baseball", tries=np.full(18, 45), hits=8 + cycle(9, 18))
def unpooled_rates(tries, hits=None):
    with plate("players", len(tries)):
        return sample("obs", dist.Binomial(tries, sample("skill", dist.Uniform())), obs=hits)


@case(5, "NumPyro: var2", "one lag, with coefficients N(0, 0.3)", y=noise(30, 2))
def vector_autoregression(y):
    size = y.shape[1]
    level = sample("level", dist.Normal().expand([size]))
    lags = sample("lags", dist.Normal(0, 0.3).expand([size, size]).to_event(2))
    sds = sample("sds", dist.HalfNormal().expand([size]).to_event(1))
    factor = sds[:, None] * sample("L", dist.LKJCholesky(size))

    def step(carry, t):
        last, rest = carry
        law = dist.MultivariateNormal(level + lags @ last, scale_tril=factor)
        return (sample("next", law, obs=rest[t]), rest), None

    scan(step, (y[0], y[1:]), jnp.arange(len(y) - 1))
