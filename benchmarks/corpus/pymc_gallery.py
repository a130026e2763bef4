"""After the notebooks of pymc-examples."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.interpolate import BSpline

from benchmarks.corpus.cases import case, cycle, noise, with_gaps

ORDERED = pm.distributions.transforms.ordered
X = noise(40)


@case(1, "PyMC: BEST", treated=101 + 3 * noise(30), control=100 + 2 * noise(25, seed=1))
def two_group_t(treated, control):
    pooled = np.r_[treated, control]
    with pm.Model() as model:
        nu = pm.Deterministic("nu", 1 + pm.Exponential("excess_nu", 1 / 29))
        for arm, scores in {"treated": treated, "control": control}.items():
            mean = pm.Normal(f"{arm}_mean", pooled.mean(), 2 * pooled.std())
            spread = pm.Uniform(f"{arm}_sd", 0.1, 10)
            pm.StudentT(f"{arm}_scores", nu=nu, mu=mean, lam=spread**-2, observed=scores)
    return model


@case(1, "PyMC: LKJ", points=noise(40, 2))
def lkj_covariance(points):
    with pm.Model(coords={"axis": ["u", "v"]}) as model:
        factor, *_ = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.Exponential.dist(1, size=2))
        pm.MvNormal("seen", pm.Normal("centre", 0, 1.5, dims="axis"), chol=factor, observed=points)
    return model


@case(1, "PyMC: GLM-truncated-censored-regression", x=3 * X, y=np.clip(3 * X, -5, 5))
def censored_regression(x, y):
    with pm.Model() as model:
        line = pm.Normal("level") + pm.Normal("slope") * x
        pm.Censored("seen", pm.Normal.dist(line, pm.HalfNormal("σ")), lower=-5, upper=5, observed=y)
    return model


@case(
    2,
    "PyMC: GLM-negative-binomial-regression",
    a=cycle(2, 48),
    b=cycle(4, 48) // 2,
    count=cycle(7, 48),
)
def negative_binomial(a, b, count):
    with pm.Model(coords={"term": ["a", "b", "a:b"]}) as model:
        first, second = pm.Data("a", a), pm.Data("b", b)
        w = pm.Normal("w", dims="term")
        log_mean = pm.Normal("base", 0, 5) + w[0] * first + w[1] * second + w[2] * first * second
        shape = pm.Exponential("shape", 0.5)
        pm.NegativeBinomial("y", mu=pt.exp(log_mean), alpha=shape, observed=pm.Data("count", count))
    return model


@case(2, "PyMC: GLM-ordinal-regression", x=X, rating=cycle(6, 40))
def ordinal_with_scale(x, rating):
    with pm.Model() as model:
        cuts = pm.Normal("cuts", np.linspace(0, 6, 5), pm.Exponential("sd", 1), transform=ORDERED)
        pm.OrderedLogistic("y", cutpoints=cuts, eta=pm.Normal("slope") * x, observed=rating)
    return model


@case(2, "PyMC: AR", "the third form, whose coefficient is within ±1", y=noise(60))
def autoregression(y):
    with pm.Model() as model:
        rho = pt.stack([pm.Normal("level", 0, 5), pm.Uniform("lag", -1, 1)])
        start = pm.Normal.dist(0, 10)
        pm.AR("y", rho, sigma=pm.HalfNormal("sd", 3), constant=True, init_dist=start, observed=y)
    return model


@case(3, "PyMC: GP-Marginal", x=np.linspace(0, 10, 20)[:, None], y=noise(20))
def marginal_gp(x, y):
    with pm.Model() as model:
        kernel = pm.HalfCauchy("height", 5) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, pm.HalfCauchy("noise", 5))
    return model


@case(3, "PyMC: mediation_analysis", x=X, m=noise(40, seed=1), y=noise(40, seed=2))
def mediation(x, m, y):
    with pm.Model() as model:
        cause = pm.Data("x", x)
        m0, y0, a, b, direct = (pm.Normal(name, 0, 10) for name in ("m0", "y0", "a", "b", "direct"))
        mediator = pm.Normal("m", m0 + a * cause, pm.HalfCauchy("sd_m", 1), observed=m)
        pm.Normal("y", y0 + b * mediator + direct * cause, pm.HalfCauchy("sd_y", 1), observed=y)
        pm.Deterministic("indirect effect", a * b)
    return model


@case(
    3,
    "PyMC: the coal-mining switch point",
    year=np.arange(1851, 1891),
    count=with_gaps(cycle(4, 40), 20),
)
def switch_point(year, count):
    with pm.Model() as model:
        switch = pm.DiscreteUniform("switch", year.min(), year.max())
        rate = pt.switch(switch >= year, pm.Exponential("before", 1), pm.Exponential("after", 1))
        pm.Poisson("events", rate, observed=count)
    return model


@case(
    3,
    "PyMC: hierarchical_partial_pooling",
    "the mean rate is Beta(4, 10) and the concentration at least 5",
    tries=np.full(12, 45),
    hits=8 + cycle(9, 12),
)
def pooled_rates(tries, hits):
    with pm.Model(coords={"player": range(len(hits))}) as model:
        mean, weight = pm.Beta("mean", 4, 10), 5 * pt.exp(pm.Exponential("log_weight", 1.5))
        rate = pm.Beta("rate", mean * weight, (1 - mean) * weight, dims="player")
        pm.Binomial("y", tries, rate, observed=hits, dims="player")
    return model


@case(4, "PyMC: spline", year=np.linspace(0, 1, 80), day=100 + noise(80))
def spline(year, day):
    knots = np.r_[[0] * 3, np.quantile(year, np.linspace(0, 1, 8)), [1] * 3]
    basis = BSpline.design_matrix(year, knots, 3).toarray()
    with pm.Model(coords={"piece": range(basis.shape[1])}) as model:
        curve = pm.Normal("level", 100, 5) + pt.dot(basis, pm.Normal("w", 0, 3, dims="piece"))
        pm.Normal("D", pm.Deterministic("curve", curve), pm.Exponential("sd", 1), observed=day)
    return model


@case(4, "PyMC: GLM-truncated-censored-regression", x=X, y=np.clip(X, -1.9, 1.9))
def truncated_regression(x, y):
    with pm.Model() as model:
        law = pm.Normal.dist(pm.Normal("level") + pm.Normal("slope") * x, pm.HalfNormal("σ"))
        pm.Truncated("seen", law, lower=-5, upper=5, observed=y)
    return model


@case(
    5,
    "PyMC: rugby_analytics",
    "team effects are N(0, 0.3) on the log scale, not up to 4",
    host=np.repeat(range(6), 5),
    guest=(np.repeat(range(6), 5) + 1 + cycle(5, 30)) % 6,
    hosts=10 + cycle(9, 30),
    guests=8 + cycle(7, 30),
)
def rugby(host, guest, hosts, guests):
    with pm.Model(coords={"team": list("EFIJSW")}) as model:
        h, g = pm.Data("host", host), pm.Data("guest", guest)
        attack, defence = (pm.Normal(name, 0, 0.3, dims="team") for name in ("attack", "defence"))
        attack, defence = attack - attack.mean(), defence - defence.mean()
        base, edge = pm.Normal("base", 3, 1), pm.Normal("edge")
        pm.Poisson("host_points", pt.exp(base + edge + attack[h] + defence[g]), observed=hosts)
        pm.Poisson("guest_points", pt.exp(base + attack[g] + defence[h]), observed=guests)
    return model


@case(
    5,
    "PyMC: gaussian_mixture_model",
    "two components, whose priors lie apart and keep each populated",
    x=4 * noise(50),
)
def normal_mixture(x):
    with pm.Model(coords={"cluster": range(2)}) as model:
        means = pm.Normal("μ", [-3, 3], 1, transform=ORDERED, initval=[-3, 3], dims="cluster")
        spreads = pm.LogNormal("σ", 0, 0.3, dims="cluster")
        pm.NormalMixture("x", pm.Dirichlet("w", [5, 5]), mu=means, sigma=spreads, observed=x)
    return model
