"""What is known of each implementation without importing it."""

from typing import Annotated

from sbc_dropout.calibration.planning import Extra, Implementation, Program
from sbc_dropout.experiment.fields import Section, one_of
from sbc_dropout.samplers.registry import SamplerEntry


class PageRuleOptions(Section):
    page_rule: Annotated[str, one_of("page_rule", ("book", "blog", "script"))] = "book"


class StepOptions(Section):
    step: Annotated[str, one_of("step", ("pymc", "gibbs"))] = "pymc"


_TUNED = {
    "tuned": SamplerEntry(
        "our tuned sampler",
        "The sampler is ours, and no library's: a mode search in Numba, then Metropolis chains of "
        "proposals that are fitted to the posterior, or NUTS if there are over six parameters. The "
        "framework supplies only the density, which decides on each proposal.",
    )
}
_STEPS = SamplerEntry(
    "{step} steps, started at the mode",
    "With `step: pymc` it runs the step methods that PyMC assigns; with `step: gibbs` it draws all "
    "latents at once from their exact conditional, then runs NUTS. Our mode search gives "
    "the starts.",
    StepOptions,
)
_CAUTIOUS_NUTS = SamplerEntry(
    "NumPyro's NUTS, started at the mode",
    "It runs NumPyro's NUTS at target acceptance 0.95. Our mode search gives the starts.",
)
_JAGS = SamplerEntry("JAGS, started at the mode", "Our mode search gives the starts.")
_STAN = SamplerEntry(
    "Stan's NUTS, started at the mode", "Our mode search gives the starts and the metric."
)
_REFERENCE = SamplerEntry("our tempered SMC", "Independent runs of tempered SMC must agree.")
_WEIBULL_CAVEAT = (
    "Its law of pages and its priors differ from the generator's, so its ranks need not be "
    "uniform even when its sampler is right. Its θ is the mean chance to quit."
)

IMPLEMENTATIONS = {
    "numpyro": Implementation(
        f"{__package__}.numpyro",
        "NumPyro, summed out",
        "The summed-out model in NumPyro.",
        _TUNED,
        framework="NumPyro",
        checked=True,
    ),
    "pymc_marginal": Implementation(
        f"{__package__}.pymc_marginal",
        "PyMC, summed out",
        "The summed-out model in PyMC.",
        _TUNED,
        framework="PyMC",
        checked=True,
    ),
    "pymc_discrete": Implementation(
        f"{__package__}.pymc_discrete",
        "PyMC, discrete latents",
        "The model in PyMC with two discrete latents for each person.",
        {"steps": _STEPS},
        framework="PyMC",
        options=PageRuleOptions,
    ),
    "weibull": Implementation(
        f"{__package__}.weibull",
        "PyMC, Weibull stand-in",
        "A continuous Weibull stand-in for each person's latents, in PyMC.",
        {"cautious_nuts": _CAUTIOUS_NUTS},
        framework="PyMC",
        caveat=_WEIBULL_CAVEAT,
        twin="weibull_marginal",
    ),
    "weibull_marginal": Implementation(
        f"{__package__}.weibull_marginal",
        "PyMC, Weibull summed out",
        "The Weibull stand-in, summed out, in PyMC.",
        _TUNED,
        framework="PyMC",
        caveat=_WEIBULL_CAVEAT,
    ),
    "pymc_auto": Implementation(
        f"{__package__}.pymc_auto",
        "PyMC, summed out by pymc-extras",
        "Pages as a categorical latent in PyMC, summed out by pymc-extras.",
        _TUNED,
        framework="PyMC",
        extra=Extra("auto", "pymc-extras"),
        checked=True,
        checked_size=100,
    ),
    "stan": Implementation(
        f"{__package__}.stan",
        "Stan, summed out",
        "The summed-out model in Stan.",
        {"started_nuts": _STAN},
        framework="Stan",
        checked=True,
    ),
    "jags": Implementation(
        f"{__package__}.jags",
        "JAGS, discrete latents",
        "The model with each person's latents in JAGS.",
        {"jags": _JAGS},
        options=PageRuleOptions,
        program=Program("jags", "apt-get install jags, brew install jags, or conda-forge's jags"),
    ),
    "reference": Implementation(
        f"{__package__}.reference",
        "Numba, summed out",
        "The summed-out likelihood in Numba.",
        {"reference": _REFERENCE},
    ),
}


def implementations_of(model: str) -> dict[str, Implementation]:
    """Only NumPyro and the reference state the models other than Model 3."""
    names = IMPLEMENTATIONS if model == "model3" else ("numpyro", "reference")
    return {name: IMPLEMENTATIONS[name] for name in names}
