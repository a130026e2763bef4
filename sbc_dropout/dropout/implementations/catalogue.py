"""What is known of each adapter without importing it."""

from dataclasses import dataclass, field, replace

from sbc_dropout.dropout.models import MODELS

PAGE_RULES = ("book", "blog", "script")
_WEIBULL_CAVEAT = (
    "Its law of pages and its priors differ from the generator's, so its ranks need not be "
    "uniform even when its sampler is right. Its θ is the mean chance to quit."
)


@dataclass(frozen=True)
class Entry:
    about: str
    models: tuple[str, ...] = ("model3",)
    options: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the first is the default
    caveat: str = ""
    twin: str = ""
    extra: tuple[str, str] | None = None  # our optional extra, and the distribution it installs
    program: str = ""
    code_options: tuple[str, ...] = ()  # options that take `file.py:function`
    chance_options: tuple[str, ...] = ()  # options that take a number between 0 and 1
    module: str = ""  # where a function of its name is; by default, `prepare` in its own file


DROPOUT = {
    "numpyro": Entry(
        "The summed-out model in NumPyro, by NUTS from the posterior's mode.", tuple(MODELS)
    ),
    "pymc_marginal": Entry("The summed-out model in PyMC, by NUTS from the posterior's mode."),
    "pymc_discrete": Entry(
        "The model in PyMC with two discrete latents for each person.",
        options={"step": ("pymc", "gibbs"), "page_rule": PAGE_RULES},
    ),
    "weibull": Entry(
        "A continuous Weibull stand-in for each person's latents, in PyMC, by NUTS.",
        caveat=_WEIBULL_CAVEAT,
        twin="weibull_marginal",
    ),
    "weibull_marginal": Entry("The Weibull stand-in, summed out, in PyMC.", caveat=_WEIBULL_CAVEAT),
    "pymc_auto": Entry(
        "Pages as a categorical latent in PyMC, summed out by pymc-extras.",
        extra=("auto", "pymc-extras"),
    ),
    "jags": Entry(
        "The model with each person's latents in JAGS.",
        options={"page_rule": PAGE_RULES},
        program="jags",
    ),
    "reference": Entry("Independent runs of tempered SMC that must agree.", tuple(MODELS)),
}


_VI = Entry(
    "Mean-field variational inference, by NumPyro's SVI.",
    code_options=("model",),
    module="sbc_dropout.samplers.registry",
)
_NUTS = replace(_VI, chance_options=("target_accept",))
CUSTOM = {
    "nuts": replace(_NUTS, about="NUTS in the model's own framework."),
    "pymc_nuts": replace(
        _NUTS, about="NUTS by nutpie; PyMC's own steps if a parameter is discrete."
    ),
    "numpyro_nuts": replace(
        _NUTS, about="NumPyro's NUTS; within Gibbs if a parameter is discrete."
    ),
    "vi": _VI,
}
