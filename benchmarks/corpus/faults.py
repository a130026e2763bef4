"""Faults planted in the corpus, by editing a model's text. The unedited model is the simulator."""

import inspect
import sys
from pathlib import Path

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import pymc as pm

from benchmarks.corpus import numpyro_gallery, pymc_gallery, stan_collections  # noqa: F401
from benchmarks.corpus.cases import CASES


def of_log(name, law):
    """A positive parameter that is sampled as its logarithm, with the Jacobian forgotten."""
    if isinstance(law, dist.Distribution):
        value = numpyro.sample(name, dist.ImproperUniform(dist.constraints.positive, (), ()))
        numpyro.factor(f"prior of {name}", law.log_prob(value) - jnp.log(value))
    else:
        value = pm.HalfFlat(name)
        pm.Potential(f"prior of {name}", pm.logp(law, value) - pm.math.log(value))
    return value


# By fault and model: the parameter at fault, the right text, and the wrong text.
EDITS = {
    "a lost Jacobian": {
        "censored_regression": ("σ", 'pm.HalfNormal("σ")', 'of_log("σ", pm.HalfNormal.dist())'),
        "negative_binomial": (
            "shape",
            'pm.Exponential("shape", 0.5)',
            'of_log("shape", pm.Exponential.dist(0.5))',
        ),
        "mediation": ("sd_y", 'pm.HalfCauchy("sd_y", 1)', 'of_log("sd_y", pm.HalfCauchy.dist(1))'),
        "spline": ("sd", 'pm.Exponential("sd", 1)', 'of_log("sd", pm.Exponential.dist(1))'),
        "marginal_gp": (
            "length",
            'pm.Gamma("length", 2, 1)',
            'of_log("length", pm.Gamma.dist(2, 1))',
        ),
        "ar2": ("sd", 'sample("sd"', 'of_log("sd"'),
        "truncated_normal": ("scale", 'sample("scale"', 'of_log("scale"'),
        "holt_winters": ("sd", 'sample("sd"', 'of_log("sd"'),
        "growth_curve": ("precision", 'numpyro.sample("precision"', 'of_log("precision"'),
        "schools": ("spread", "model {", "model {\n  target += -log(spread);"),
    },
    "a variance for an SD": {
        "censored_regression": ("σ", 'pm.HalfNormal("σ")', 'pm.HalfNormal("σ") ** 2'),
        "two_group_t": ("treated_sd control_sd", "lam=spread**-2", "sigma=spread**2"),
        "mediation": ("sd_y", 'pm.HalfCauchy("sd_y", 1)', 'pm.HalfCauchy("sd_y", 1) ** 2'),
        "spline": ("sd", 'pm.Exponential("sd", 1)', 'pm.Exponential("sd", 1) ** 2'),
        "normal_mixture": ("σ", "sigma=spreads", "sigma=spreads**2"),
        "ar2": ("sd", "dist.Normal(mean, sd)", "dist.Normal(mean, sd**2)"),
        "measurement_error": ("sd", "dist.Exponential(1))", "dist.Exponential(1)) ** 2"),
        "hilbert_gp": ("sd", "dist.Normal(f, sd)", "dist.Normal(f, sd**2)"),
        "growth_curve": ("precision", "** -0.5", "** -1"),
        "radon": ("noise", "upstairs, noise)", "upstairs, square(noise))"),
    },
    "a rate for a scale": {
        "negative_binomial": ("shape", "alpha=shape", "alpha=1 / shape"),
        "two_group_t": ("excess_nu", "1 / 29", "29"),
        "pooled_rates": ("log_weight", '"log_weight", 1.5', '"log_weight", 1 / 1.5'),
        "marginal_gp": ("length", "Matern52(1, ", "Matern52(1, ls_inv="),
        "switch_point": (
            "before",
            'pm.Exponential("before", 1)',
            '1 / pm.Exponential("before", 1)',
        ),
        "discrete_switch": ("e l", "dist.Exponential(r)", "dist.Exponential(1 / r)"),
        "growth_curve": ("precision", "Gamma(4, 0.04)", "Gamma(4, 25)"),
        "latent_gp_counts": ("length", "Gamma(25, 4)", "Gamma(25, 1 / 4)"),
        "exact_gp": ("length", "/ length", "* length"),
        "gamma": ("scale", "1 / scale", "scale"),
    },
    "an index off by one": {
        "rugby": ("attack", "attack[h]", "attack[h - 1]"),
        "negative_binomial": ("w", "w[2] * first", "w[1] * first"),
        "switch_point": ("switch", "switch >= year", "switch > year"),
        "spline": ("w", "pt.dot(basis,", "pt.dot(np.roll(basis, 1, axis=1),"),
        "correlated_glmm": ("z", "effects[unit, 0]", "effects[unit - 1, 0]"),
        "ar2": ("second", "second * past[1]", "second * past[0]"),
        "dawid_skene": ("confusion", "[rater, kind", "[rater - 1, kind"),
        "holt_winters": (
            "pattern",
            "(level, trend, pattern), jnp",
            "(level, trend, jnp.roll(pattern, 1)), jnp",
        ),
        "discrete_switch": ("s", "< switch", "<= switch"),
        "radon": (
            "z",
            "vector[J] level = mean_[1] + spread[1] * z[:, 1]",
            "vector[J] level = mean_[1] + spread[1] * append_row(z[J, 1], z[1:(J - 1), 1])",
        ),
    },
    "a prior twice as wide": {
        "censored_regression": ("slope", 'pm.Normal("slope")', 'pm.Normal("slope", 0, 2)'),
        "negative_binomial": ("base", '"base", 0, 5', '"base", 0, 10'),
        "mediation": ("sd_m", '"sd_m", 1', '"sd_m", 2'),
        "spline": ("w", '"w", 0, 3', '"w", 0, 6'),
        "rugby": ("edge", 'pm.Normal("edge")', 'pm.Normal("edge", 0, 2)'),
        "ar2": ("sd", "dist.HalfNormal()", "dist.HalfNormal(2)"),
        "logistic": ("w", "jnp.eye", "4 * jnp.eye"),
        "correlated_glmm": ("sds", "HalfNormal(jnp.ones(2))", "HalfNormal(2 * jnp.ones(2))"),
        "growth_curve": ("adult", "Normal(2.5, 0.5)", "Normal(2.5, 1)"),
        "schools": ("centre", "normal(0, 5)", "normal(0, 10)"),
    },
}


def edited(name, right, wrong, folder):
    model = CASES[name].model
    text = Path(model).read_text() if isinstance(model, str) else inspect.getsource(model)
    assert text.count(right) == 1, (name, right)
    text = text.replace(right, wrong)
    if isinstance(model, str):
        (file := Path(folder, f"{name}.stan")).write_text(text)
        return str(file)
    namespace = vars(sys.modules[model.__module__]) | {"of_log": of_log, "__name__": "edited"}
    exec(text[text.index("def ") :], namespace)
    return namespace[name]
