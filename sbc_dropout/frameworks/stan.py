"""A Stan program."""

from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd
import stanio

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.core.protocols import Density, Signature, Slice, Target, Term, Termwise
from sbc_dropout.core.records import Array, Data, Simulation, StanProgram, Values, is_categorical
from sbc_dropout.frameworks.cmdstan import StanData, compile_program
from sbc_dropout.frameworks.forward import OWN_DATA
from sbc_dropout.frameworks.stan_source import find_observed, is_size, read_declarations
from sbc_dropout.frameworks.termwise import name_coordinates

_LARGEST_INTEGER = 2**31 - 1


def stan_data(program: StanProgram, table: Data) -> StanData:
    """What the data block declares. Sizes that the table lacks are read off the arrays."""
    kinds, declarations = compile_program(program).inputs, read_declarations(program.text)
    folded = {name.casefold(): name for name in table if name not in kinds}
    data: dict[str, Array] = {}
    for name, kind in kinds.items():
        column = name if name in table or not kind["dimensions"] else folded.get(name.casefold())
        if column in table:
            data[name] = _as_declared(name, table[column], kind["type"] == "int")
    for name, value in list(data.items()):
        sizes, upper = declarations[name]
        implied = dict(zip(sizes, value.shape, strict=False))
        # As J in `array[N] int<lower=1, upper=J> group`, if it also sizes a parameter.
        if kinds[name]["type"] == "int" and value.size and is_size(upper, program.text):
            implied.setdefault(upper, value.max())
        data = {size: np.array(n) for size, n in implied.items() if size in kinds} | data
    for name in kinds.keys() - data.keys():
        raise InputError(
            f"{program.name} declares the data '{name}', which neither the table nor the "
            f"simulated data hold. {nearest(name, table) if table else ''}"
        )
    return data


def _as_declared(name: str, column: Array, is_integer: bool) -> Array:
    value = np.asarray(column)
    if (gaps := np.flatnonzero(pd.isna(value))).size:
        raise InputError(f"the column '{name}' has no value in record {gaps[0] + 1}.")
    if value.dtype.kind not in "biuf":
        if not is_integer:
            raise InputError(f"'{name}' holds labels, which Stan takes only as `int`.")
        labels = column if is_categorical(column) else value.ravel()
        return pd.Categorical(labels).codes.astype(int).reshape(value.shape) + 1
    if is_integer and ((value % 1 != 0) | (np.abs(value.astype(float)) > _LARGEST_INTEGER)).any():
        raise InputError(f"'{name}' is declared `int`, but holds a fraction or a number above 2³¹.")
    return value.astype(int if is_integer else float)


def draw_once(program: StanProgram, table: Data, seed: int) -> Values:
    """Every variable of a generator. One with parameters is first run long enough to forget its
    start."""
    executable = compile_program(program)
    settings = {"iter_sampling": 1, "fixed_param": True, "adapt_engaged": False}
    if executable.parameters:
        settings = {"iter_sampling": 200}
    drawn = executable.sample(stan_data(program, table), seed, chains=1, **settings)
    return {name: drawn[name][0, -1] for name in executable.outputs if name in drawn}


class StanModel:
    def __init__(self, program: StanProgram, table: Data) -> None:
        self.executable = compile_program(program)
        self._program = program
        self._table = table
        if not self.executable.parameters:
            raise InputError(f"{program.name} has no parameters. Is it the `generator`?")

    def data(self, changing: Data) -> StanData:
        return stan_data(self._program, self._table | changing)

    def takes(self, example: Data) -> bool:
        return True

    @cached_property
    def _start(self) -> Values:
        """Only a run tells the variables' shapes."""
        settings = {"chains": 1, "iter_warmup": 20, "iter_sampling": 1}
        return {x: v[0, 0] for x, v in self.executable.sample(self.data({}), 1, **settings).items()}

    @cached_property
    def signature(self) -> Signature:
        parameters = [name for name in self.executable.parameters if name in self._start]
        others = [x for x in self.executable.outputs if x in self._start and x not in parameters]
        return Signature(
            framework="Stan",
            shapes={name: self._start[name].shape for name in parameters},
            discrete=frozenset(),
            unbounded=frozenset(),
            improper=(),
            potentials=(),
            outcomes=(),  # Stan does not tell them from its other data.
            discrete_outcomes=frozenset(),
            observations={},
            inputs=frozenset(self.executable.inputs),
            recorded=frozenset(self.executable.outputs),
            conditional=False,
            deterministics={name: self._start[name].shape for name in others},
            on_request=frozenset(self.executable.generated),
        )

    def guess(self) -> Values:
        return {name: self._start[name] for name in self.signature.shapes}

    def log_likelihood(self, draws: Values, data: Data) -> Array:
        """Stan does not part it from the prior, so this is one term for both."""
        return self.executable.log_density(draws, self.data(data))[:, None]

    def log_density(self, values: Values, data: Data) -> Density:
        draws = {name: np.asarray(value)[None] for name, value in values.items()}
        return Density(0.0, float(self.log_likelihood(draws, data)[0, 0]))

    def potential_terms(self, values: Values) -> Array:
        return np.empty(0)

    def record(self, draws: Values, data: Data, names: tuple[str, ...]) -> Values:
        """CmdStan gives transformed parameters only as it samples, so each draw takes a run."""
        if len(next(iter(draws.values()))) > 1:
            return {}
        values = {name: x[0] for name, x in draws.items()}
        found = self.executable.outputs_at(values, stanio.dump_stan_json(self.data(data)))
        return {name: found[name][0] for name in names}

    def termwise(self, target: Target, example: Simulation) -> Termwise:
        executable, shapes = self.executable, self.signature.shapes

        def to_json(data: Data) -> str:
            return stanio.dump_stan_json(self.data(target.encode(data)))

        start = executable.unconstrain(self.guess(), stanio.dump_stan_json(self.data({})))
        sizes = {name: x.size for name, x in start.items()}

        def at(simulation: Simulation) -> Slice:
            data = to_json(simulation.data)
            try:
                origin = np.hstack([*executable.unconstrain(simulation.truth, data).values()])
            except InputError:  # Stan does not say in one way what it rejects, so all is named.
                return Slice(np.zeros(len(coordinates)), lambda x: np.full((len(x), 1), -np.inf))
            return Slice(origin, lambda x: executable.log_density_unconstrained(x, data)[:, None])

        # The order of a matrix's coordinates depends on its type, so only vectors' are named.
        flat = {name: shape if len(shape) < 2 else () for name, shape in shapes.items()}
        coordinates = name_coordinates(sizes, replace(self.signature, shapes=flat))
        return Termwise(coordinates, [Term("the program", "likelihood")], at)

    def _cannot_simulate(self, *_: object) -> NoReturn:
        raise InputError(f"a Stan program can't be simulated forward; {OWN_DATA}.")

    def _has_no_jax(self, *_: object) -> NoReturn:
        raise InputError("a Stan program runs only under `stan` or `nuts`.")

    def draw_replicas(self, draws: Values, rng: np.random.Generator) -> Data:
        return {}

    draw_joint = draw_prior = draw_outcomes = _cannot_simulate
    unconstrained = unconstrained_prior = for_numpyro = _has_no_jax


class ComparedStanModel(StanModel):
    """A program on its own data, whose generated quantities give `log_lik` and perhaps `y_rep`."""

    def __init__(self, program: StanProgram, table: Data) -> None:
        super().__init__(program, table)
        if "log_lik" not in self.executable.outputs:
            raise InputError(
                f"to be compared, {program.name} needs `log_lik` among its generated quantities, "
                "with one entry an observation."
            )
        if (observed := find_observed(program.text, self.executable.inputs)) is None:
            raise InputError(
                f"we can't tell which data {program.name} models. Compute `log_lik` in its "
                "generated quantities from one variable of the data, as in "
                "`normal_lpdf(y[n] | …)`. For `log(y[n])`, add no Jacobian, and set "
                "`transform: log`."
            )
        self._observed = observed

    @cached_property
    def signature(self) -> Signature:
        name, transform, is_discrete = self._observed
        value = np.asarray(self.data({})[name])
        return replace(
            super().signature,
            outcomes=(name,),
            discrete_outcomes=frozenset([name] if is_discrete else []),
            observations={name: getattr(np, transform)(value) if transform else value},
        )

    def data(self, changing: Data) -> StanData:
        return super().data({})

    def log_likelihood(self, draws: Values, data: Data) -> Array:
        terms = self.executable.generate(draws, self.data(data), 0)["log_lik"]
        return terms.reshape(len(terms), -1)

    def log_density(self, values: Values, data: Data) -> Density:
        draws = {name: np.asarray(value)[None] for name, value in values.items()}
        likelihood = float(self.log_likelihood(draws, data).sum())
        joint = float(self.executable.log_density(draws, self.data(data))[0])
        return Density(joint - likelihood, likelihood)

    def draw_replicas(self, draws: Values, rng: np.random.Generator) -> Data:
        """Not under a transform, where they might be on either scale."""
        name, transform, _ = self._observed
        made = self.executable.generate(draws, self.data({}), int(rng.integers(2**31)))
        shape = self.signature.observations[name].shape
        for replica in (f"{name}_rep", "y_rep", "yrep"):
            if replica in made and made[replica].shape[1:] == shape and not transform:
                return {name: made[replica]}
        return {}
