"""A simulator draws parameters and data, a log density scores them, and a sampler fits them.

A framework supplies the first two. An approach is a model under a sampler, and never sees the
truth.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from sbc_dropout.core.naming import PLAIN, Naming
from sbc_dropout.core.records import (
    Array,
    Data,
    Fitter,
    Origin,
    Posterior,
    Settings,
    Shape,
    Simulation,
    Values,
)

if TYPE_CHECKING:
    import jax

# Among a target's inputs: a weight of 1 or 0 for each term of its one outcome, in the terms' shape.
KEPT = "kept terms"


class Simulator(Protocol):
    def draw_joint(self, rng: np.random.Generator) -> tuple[Values, Data]:
        """Parameters and outcomes, from exactly the joint density that a sampler is given."""

    def draw_prior(self, rng: np.random.Generator) -> Values: ...

    def draw_outcomes(self, values: Values, rng: np.random.Generator) -> Data: ...

    def draw_replicas(self, draws: Values, rng: np.random.Generator) -> Data:
        """Outcomes for each draw. Empty if the model makes none."""


class Unconstrained(NamedTuple):
    """A log density in JAX, over one real vector whose origin is the framework's own start."""

    size: int
    log_prior: Callable[[jax.Array, Data], jax.Array]  # with the transforms' Jacobians
    log_likelihood: Callable[[jax.Array, Data], jax.Array]
    log_posterior: Callable[[jax.Array, Data], jax.Array]
    constrain: Callable[[jax.Array, Data], dict[str, jax.Array]]  # the wanted variables


type PriorSampler = Callable[[Data, int, np.random.Generator], Array]


class Density(NamedTuple):
    """Logarithms, with no Jacobian. The potentials count toward the likelihood."""

    prior: float
    likelihood: float


class Coordinate(NamedTuple):
    variable: str
    name: str  # of its element
    discrete: bool


class Term(NamedTuple):
    name: str  # as a sentence names it
    kind: str  # prior, improper, likelihood or potential
    variable: str = ""  # whose prior it is

    @staticmethod
    def prior(variable: str, improper: bool) -> Term:
        return Term(f"the prior of {variable}", "improper" if improper else "prior", variable)

    @staticmethod
    def likelihood(outcome: str) -> Term:
        return Term(f"the likelihood of {outcome}", "likelihood")

    @staticmethod
    def potential(name: str) -> Term:
        return Term(f"the term {name}", "potential")


class Slice(NamedTuple):
    """A log density given one simulation's data, on the scale that its samplers use."""

    origin: Array  # the truth; NaN where the model has no place for it
    evaluate: Callable[[Array], Array]  # from (point, coordinate) to (point, term), with Jacobians


class Termwise(NamedTuple):
    coordinates: Sequence[Coordinate]
    terms: Sequence[Term]
    at: Callable[[Simulation], Slice]
    # From parameters (draw, ...) and the data to (draw, coordinate). Stan has none.
    locate: Callable[[Values, Data], Array] | None = None
    # Where there is an accelerator: as each simulation's slice would evaluate its points.
    evaluate_many: Callable[[Sequence[Simulation], Sequence[Array]], list[Array]] | None = None


class LogDensity(Protocol):
    def guess(self) -> Values:
        """Parameters at which a sampler might start: the same every time, and none exactly 0."""

    def log_likelihood(self, draws: Values, data: Data) -> Array:
        """(draw, term): a term for each observation, then those of the potentials."""

    def potential_terms(self, values: Values) -> Array:
        """Those last terms alone, at one set of parameters and the model's own data."""

    def log_density(self, values: Values, data: Data) -> Density:
        """Of one set of parameters and the data together, as the model states it."""

    def record(self, draws: Values, data: Data, names: tuple[str, ...]) -> Values:
        """These deterministics for each draw; or none, if only its sampler can compute them."""

    def termwise(self, target: Target, example: Simulation) -> Termwise: ...

    def unconstrained(self, target: Target) -> Unconstrained: ...

    def unconstrained_prior(self, target: Target) -> PriorSampler:
        """A function of the data, a count and a generator, that gives (count, size) draws."""

    def for_numpyro(self, target: Target) -> Callable[[Data], None]:
        """A NumPyro model function of the data."""


@dataclass(frozen=True)
class Signature:
    """What a model declares."""

    framework: str
    shapes: dict[str, Shape]  # of the parameters
    discrete: frozenset[str]
    unbounded: frozenset[str]
    improper: tuple[str, ...]  # parameters whose priors can't be drawn from
    potentials: tuple[str, ...]  # terms of the density that no forward draw knows of
    outcomes: tuple[str, ...]
    discrete_outcomes: frozenset[str]  # by their distribution, whatever their data's type
    observations: Data  # the model's own, of those outcomes that it was given
    inputs: frozenset[str]  # the names under which it takes data
    recorded: frozenset[str]  # parameters and deterministics
    weighted: bool = False  # its likelihood is raised to a power
    labels: dict[str, str] = field(default_factory=dict)  # for names that would mislead
    summed_out: tuple[str, ...] = ()  # discrete latents that its sampler enumerates
    moving: tuple[str, ...] = ()  # the potentials that are sites with a latent in their `obs`
    containers: Data = field(default_factory=dict)  # inputs that hold data of their own: pm.Data
    conditional: bool = True  # its outcomes can be drawn given its parameters
    deterministics: dict[str, Shape] = field(default_factory=dict)
    on_request: frozenset[str] = frozenset()  # those of them that may be random, as in Stan
    naming: Naming = PLAIN
    unnormalised: tuple[str, ...] = ()  # parameters whose prior may not integrate to 1
    circular: tuple[str, ...] = ()  # those whose unconstrained scale repeats itself


class Model(Simulator, LogDensity, Protocol):
    @property
    def signature(self) -> Signature: ...

    def takes(self, example: Data) -> bool:
        """Whether it can be compiled once for all inputs of these shapes."""


@dataclass(frozen=True, eq=False)
class Target:
    """A model as a sampler gets it: ready for one data set after another."""

    model: Model
    example: Data  # the inputs that change, in the shapes that they always have
    wanted: Sequence[str]  # the variables to return
    conditioning_data: Data = field(default_factory=dict)  # outcomes that every fit also observes
    encode: Callable[[Data], Data] = dict  # from a study's data set to the model's inputs
    # The same without padding, for samplers whose compiled code takes any shape.
    encode_compactly: Callable[[Data], Data] | None = None
    finish: Callable[[Posterior], Posterior] | None = None  # adds what the study needs to the draws
    precision: str = "float64"
    # By parameter, a guess at its unconstrained posterior variance: NumPyro's NUTS starts from it.
    variances: Values = field(default_factory=dict)
    extras: Sequence[str] = ()  # of those wanted, the ones that need not converge
    # For a model whose inputs can't take the data: a new target, built from one data set.
    rebuild: Callable[[Data], Target] | None = None

    def inputs(self, data: Data, any_shape: bool = False) -> Data:
        encode = self.encode_compactly if any_shape and self.encode_compactly else self.encode
        encoded = encode(data)
        return {name: np.asarray(encoded[name], x.dtype) for name, x in self.example.items()}


class Sampler[Options](Protocol):
    def __call__(self, target: Target, settings: Settings, options: Options) -> Fitter[Posterior]:
        """Compile everything now."""


class Quantities(Protocol):
    """That by which fits are tested."""

    @property
    def discrete(self) -> frozenset[str]:
        """The parameters whose draws may rightly be constant."""

    @property
    def naming(self) -> Naming: ...

    @property
    def variables(self) -> tuple[str, ...]:
        """The parameters and deterministics that count toward a verdict. If empty, all do."""

    def record(self, values: Values, data: Data, given: Mapping[str, Array]) -> Values:
        """The deterministics that are tested. Any that are `given` are taken as they are."""

    def derive(self, values: Values, data: Data) -> Values:
        """The test quantities other than those. Every array's first axis is the draw."""

    def sketch(self, data: Data) -> dict[str, Array]:
        """Samples whose histograms show what a data set looks like, by axis label."""


class Study(Quantities, Protocol):
    """A series of simulations."""

    @property
    def identity(self) -> object:
        """JSON-like values that change with the study's settings."""

    @property
    def has_user_code(self) -> bool: ...

    @property
    def origin(self) -> Origin: ...

    @property
    def conditions(self) -> tuple[str, ...]:
        """Sentences on how it simulates, without which a verdict would mislead."""

    def simulate(self, index: int, rng: np.random.Generator, size: int | None) -> Simulation:
        """Simulation `index`. With a `size`, a random subsample of that same data set."""
