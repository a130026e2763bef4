"""Every sampler that takes any model, and what is known of it without importing it.

The sampler NAME is the function `prepare` in NAME.py, beside this file.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Sampler, Target
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings
from sbc_dropout.engine.code import Builtin
from sbc_dropout.experiment.fields import Chance, Section, between

MOST_CORRELATED = 100  # parameters for which a dense metric is worth learning


class NoOptions(Section):
    pass


class NutsOptions(Section):
    target_accept: Chance | None = None


class BatchedNutsOptions(NutsOptions):
    batch: Annotated[int, between(2, 4096)] | None = None  # data sets that a GPU fits at once


class LaplaceOptions(Section):
    starts: Annotated[int, between(1, 1000)] = 16
    max_iterations: Annotated[int, between(1, 100_000)] = 1000


class PathfinderOptions(Section):
    paths: Annotated[int, between(1, 100)] = 4
    max_iterations: Annotated[int, between(1, 1000)] = 60


class SmcOptions(Section):
    moves: Annotated[int, between(1, 1000)] = 4  # of each particle, at each temperature


@dataclass(frozen=True)
class SamplerEntry:
    title: str  # as a report's row names it
    about: str
    options: type[Section] = NoOptions
    frameworks: tuple[str, ...] = ("PyMC", "NumPyro")
    moves_discrete: tuple[str, ...] = ()  # the frameworks whose discrete parameters it can move
    sums_out: bool = False  # the latents that a NumPyro model marks for enumeration
    libraries: tuple[str, ...] = ()  # beyond those that every report names


SAMPLERS = {
    "nuts": SamplerEntry(
        "NUTS",
        "NUTS in the model's own framework, at a cautious target acceptance. Unless its lengths "
        "are set, a fit that does not converge is run up to twice more, longer and with a metric "
        "that learns correlations.",
        BatchedNutsOptions,
        frameworks=("PyMC", "NumPyro", "Stan"),
        sums_out=True,
        moves_discrete=("PyMC", "NumPyro"),
    ),
    "pymc_nuts": SamplerEntry(
        "stock pm.sample",
        "What pm.sample runs, with its own defaults and starts: nutpie's NUTS or, if a parameter "
        "is discrete, the step methods that PyMC assigns.",
        NutsOptions,
        frameworks=("PyMC",),
        moves_discrete=("PyMC",),
    ),
    "numpyro_nuts": SamplerEntry(
        "stock NumPyro NUTS",
        "NumPyro's NUTS with its own defaults and starts; within Gibbs if a parameter is discrete.",
        BatchedNutsOptions,
        moves_discrete=("NumPyro",),
        sums_out=True,
    ),
    "stan": SamplerEntry(
        "stock Stan",
        "Stan's NUTS with its own defaults and starts, by CmdStanPy.",
        NutsOptions,
        frameworks=("Stan",),
    ),
    "vi": SamplerEntry("mean-field VI", "Mean-field variational inference, by NumPyro's SVI."),
    "laplace": SamplerEntry(
        "Laplace",
        "A normal approximation at the highest mode of the unconstrained posterior that "
        "BlackJAX's L-BFGS finds from random starts.",
        LaplaceOptions,
        libraries=("blackjax",),
    ),
    "pathfinder": SamplerEntry(
        "Pathfinder",
        "BlackJAX's multi-path Pathfinder from random starts, with importance resampling.",
        PathfinderOptions,
        libraries=("blackjax",),
    ),
    "smc": SamplerEntry(
        "tempered SMC",
        "BlackJAX's adaptive tempered SMC from the prior, with Hamiltonian moves.",
        SmcOptions,
        libraries=("blackjax",),
    ),
}


def check_framework(name: str, framework: str) -> None:
    if framework not in SAMPLERS[name].frameworks:
        needed = " or ".join(SAMPLERS[name].frameworks)
        raise InputError(f"{name} needs a {needed} model, and this one is stated in {framework}.")


def sampler_code(name: str) -> Builtin:
    return Builtin(f"{__package__}.{name}", "prepare")


def prepare_sampler(
    name: str, target: Target, settings: Settings, options: Section | None = None
) -> Fitter[Posterior]:
    entry, signature = SAMPLERS[name], target.model.signature
    check_framework(name, signature.framework)
    if signature.discrete and signature.framework not in entry.moves_discrete:
        raise InputError(f"it can't move the discrete '{min(signature.discrete)}'. Use `nuts`.")
    if signature.summed_out and not entry.sums_out:
        raise InputError(f"it can't sum out '{signature.summed_out[0]}'. Use `nuts`.")
    if target.precision != "float64" and signature.framework != "NumPyro":
        raise InputError("only a NumPyro model takes a `precision`.")
    options = entry.options.model_validate(dict(options or {}))
    if getattr(options, "batch", None) and (signature.framework != "NumPyro" or target.rebuild):
        raise InputError("only a NumPyro model that is compiled once takes a `batch`.")
    prepare: Sampler[Section] = sampler_code(name).load()

    def fit_rebuilt(data: Data, seed: int) -> Posterior:
        assert target.rebuild is not None
        built = target.rebuild(data)
        anew = replace(target, model=built.model, example=built.example, encode=built.encode)
        return prepare(anew, settings, options).fit(data, seed)

    own = Fitter(fit_rebuilt) if target.rebuild else prepare(target, settings, options)

    def finish(posterior: Posterior) -> Posterior:
        # In the model's order, which JAX does not keep.
        posterior = posterior._replace(draws={x: posterior.draws[x] for x in target.wanted})
        return target.finish(posterior) if target.finish else posterior

    def fit_many(datasets: Sequence[Data], seeds: Sequence[int]) -> list[Posterior]:
        made = (
            own.fit_many(datasets, seeds)
            if own.fit_many
            else map(own.fit, datasets, seeds, strict=True)
        )
        return list(map(finish, made))

    return Fitter.of_batches(fit_many, own.batch)._replace(conditions=_conditions(target))


def _conditions(target: Target) -> tuple[str, ...]:
    said = []
    if target.model.signature.framework == "NumPyro":
        other = ", not NumPyro's usual float32" if target.precision == "float64" else ""
        said.append(f"It ran in {target.precision}{other}.")
    if target.rebuild:
        said.append(
            "Its model computes with the data as it is built, so each fit compiled it anew. Data "
            "that reach it only as pm.Data or through JAX would be quicker."
        )
    return tuple(said)
