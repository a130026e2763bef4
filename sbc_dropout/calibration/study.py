"""A user's model or generator as a study."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from sbc_dropout.calibration.deterministics import Deterministics
from sbc_dropout.calibration.drawing import ModelDrawer
from sbc_dropout.calibration.sources import Dataset, check_truth, choose_parameters, generate
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.naming import PLAIN, Naming
from sbc_dropout.core.protocols import Signature, Target
from sbc_dropout.core.records import (
    Array,
    Data,
    Origin,
    Settings,
    Shape,
    Simulation,
    Values,
    plain,
)
from sbc_dropout.engine.code import UserCode, is_user_code
from sbc_dropout.engine.seeds import stream
from sbc_dropout.frameworks.binding import Binding, Statement, Supply, with_columns
from sbc_dropout.frameworks.loading import BuiltBambi
from sbc_dropout.frameworks.targets import bound_target
from sbc_dropout.stats.guesses import QUANTITY, Guess

_MOST_REJECTIONS = 10_000
_PROBES, _PILOT = 8, 200
_SCORES_AT_ONCE = 4_000_000


class _DataSet(dict[str, Array]):
    """What a user's functions get. It says why a real outcome is not there."""

    def __missing__(self, name: str) -> Array:
        if f"{name}_observed" in self:
            raise KeyError(
                f"'{name}' is your real outcome, which is kept as '{name}_observed'. The simulated "
                "one has the name and the scale of its variable in the model."
            )
        raise KeyError(name)


@dataclass(frozen=True, eq=False)
class ModelStudy:
    model: UserCode | None
    table: dict[str, Array] = field(default_factory=dict)
    observed: tuple[str, ...] = ()
    simulator: UserCode | None = None
    datasets: Sequence[Dataset] = ()
    quantities: Mapping[str, UserCode] = field(default_factory=dict)
    keep: UserCode | None = None
    posterior: bool = False  # posterior SBC: draw the truth given the model's own observations
    generator: UserCode | None = None
    variables: tuple[str, ...] = ()
    has_user_code: bool = True

    @property
    def identity(self) -> object:
        return [getattr(self, each.name) for each in fields(self)]

    @property
    def origin(self) -> Origin:
        error = self._drawer.error if self._drawer else 0.0
        return Origin(not self.posterior, self._is_ready_made, len(self.datasets) or None, error)

    @property
    def _is_ready_made(self) -> bool:
        """Whether the truths come from elsewhere than the model."""
        return bool(self.generator or self.datasets)

    @cached_property
    def _own_columns(self) -> Data:
        """What a model is built from, beside the table: one of the user's data sets."""
        if self.generator:
            return generate(self.generator.load(), self.table, None, 0)[1]
        data = self.datasets[0][1] if self.datasets else {}
        return {name: value for name, value in data.items() if name not in self.table}

    def statement_of(self, code: UserCode) -> Statement:
        return Statement(code.load(), self.table | self._own_columns, self.observed)

    @cached_property
    def statement(self) -> Statement | None:
        return self.statement_of(self.model) if self.model else None

    @cached_property
    def _signature(self) -> Signature | None:
        if self.statement is None:
            return None
        if not self.statement.model.signature.shapes:
            raise InputError("the model has no parameters.")
        return self.statement.model.signature

    @cached_property
    def _probes(self) -> list[Dataset]:
        """A few data sets, which show their shapes and what changes between them."""
        count = min(_PROBES, len(self.datasets) or _PROBES) if self._is_ready_made else 1
        return [self._draw(index, stream(0, "probe", index))[:2] for index in range(count)]

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of the parameters that are tested."""
        truth = self._probes[0][0]
        known = self._signature.shapes if self._signature else {}
        names = choose_parameters(truth, self._signature)
        return {name: known.get(name, truth[name].shape) for name in names}

    @property
    def naming(self) -> Naming:
        return self._signature.naming if self._signature else PLAIN

    @cached_property
    def deterministics(self) -> Deterministics:
        """A model that is built anew for each fit would have to be compiled again for them."""
        is_fixed = self.binding is not None and not self.binding.rebuilds
        signature = self._signature if is_fixed else None
        return Deterministics.choose(signature, self.shapes, self.variables)

    @cached_property
    def discrete(self) -> frozenset[str]:
        if self._signature and self.shapes.keys() <= self._signature.shapes.keys():
            return self._signature.discrete
        truths = [truth for truth, _ in self._probes]
        return frozenset(x for x in self.shapes if not any(np.any(t[x] % 1) for t in truths))

    @cached_property
    def example(self) -> Data:
        """The part of a data set that changes between simulations."""
        first, *others = (data for _, data in self._probes)
        if not self.generator:
            return first
        outcomes = self._signature.outcomes if self._signature else ()
        fed = [feed.column for feed in self.statement.feeds] if self.statement else []
        return {
            name: value
            for name, value in first.items()
            if name in (*outcomes, *fed) or not all(_is_same(value, x.get(name)) for x in others)
        }

    @cached_property
    def _fixed(self) -> Data:
        """The rest. A real outcome is there only under a name that says so."""
        real = {f"{name}_observed": value for name, value in self.conditioning_data.items()}
        fed = {feed.column for feed in self.statement.feeds} if self.statement else set()
        table = {f"{name}_observed" if name in fed else name: x for name, x in self.table.items()}
        return table | real

    @property
    def conditioning_data(self) -> Data:
        """The real observations, on which every fit of posterior SBC conditions too."""
        return self._signature.observations if self._signature and self.posterior else {}

    def _completed(self, outcomes: Data) -> Data:
        if self.statement is None:
            return outcomes
        feeds = [feed for feed in self.statement.feeds if feed.column not in self._own_columns]
        return with_columns(outcomes, feeds, self.table)

    @cached_property
    def supply(self) -> Supply:
        feeds = self.statement.feeds if self.statement else []
        is_forward = not (self._is_ready_made or self.simulator)
        return Supply(
            example=self._completed(self.example),
            raw=frozenset(self._own_columns),
            held=is_forward and any(feed.in_likelihood for feed in feeds),
            fixed=_DataSet(self._fixed),
        )

    @cached_property
    def binding(self) -> Binding | None:
        return self.statement.bind(self.supply) if self.statement else None

    @cached_property
    def conditions(self) -> tuple[str, ...]:
        if self.statement is None or self.binding is None or self.binding.rebuilds:
            return ()
        said = self.deterministics.conditions
        for feed in self.statement.feeds:
            if feed.in_likelihood and self.supply.held:
                said.append(
                    f"The model also uses '{feed.column}' in its likelihood, as for lags or a "
                    "first value. That use is held at your real values, in simulating and in "
                    f"fitting, so other approaches must take '{feed.column}_observed' for it. "
                    "A `generator` would test the whole process."
                )
            elif feed.in_prior and feed.outcome in self.binding.sources and not feed.in_likelihood:
                said.append(_held_priors(f"'{feed.column}'"))
        if isinstance(self.statement.source, BuiltBambi) and self.statement.source.scaled:
            said.append(_held_priors("the outcome, as Bambi's defaults do"))
        return tuple(said)

    def simulate(self, index: int, rng: np.random.Generator, size: int | None) -> Simulation:
        rejected = 0
        while rejected < _MOST_REJECTIONS:
            truth, made, failed = self._draw(index, rng)
            rejected += failed
            self._check_data(made)
            columns = self._fixed | self._completed(made)
            data = _DataSet({name: plain(column) for name, column in columns.items()})
            if self.keep is None or self.keep.load()(data):
                recorded = {x: truth[x] for x in self.deterministics.shapes if x in truth}
                return Simulation(check_truth(truth, self.shapes), data, rejected, recorded)
            rejected += 1
        raise InputError(f"`keep` rejected {_MOST_REJECTIONS:,} data sets in a row.")

    def _check_data(self, made: Data) -> None:
        """A compiled model takes one shape, and holds on to what seemed not to change."""
        if self.binding is None or self.binding.takes_any_data:
            return
        for name, first in self._probes[0][1].items():
            if name not in made or np.shape(made[name]) != np.shape(first):
                raise InputError(f"'{name}' must have shape {np.shape(first)} in every data set.")
            if name not in self.example and not _is_same(first, made[name]):
                raise InputError(
                    f"'{name}' changes so rarely that the model was built with it as a constant."
                )

    def record(self, values: Values, data: Data, given: Mapping[str, Array]) -> Values:
        chosen, count = self.deterministics, len(next(iter(values.values())))
        own = {
            x: given[x]
            for x, s in chosen.shapes.items()
            if np.shape(given.get(x, ())) == (count, *s)
        }
        if not (names := tuple(name for name in chosen.shapes if name not in own)):
            return chosen.select(own)
        assert self.binding is not None
        model, inputs, parts = self.binding.model, self.binding.encode(data), []
        size = sum(math.prod(shape) for shape in chosen.shapes.values())
        for some in _in_batches(values | own, size + sum(map(np.size, inputs.values()))):
            parts.append(chosen.select(some | model.record(some, inputs, names)))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def derive(self, values: Values, data: Data) -> Values:
        count = len(next(iter(values.values())))
        derived = {}
        for name, code in self.quantities.items():
            derived[name] = np.asarray(code.load()(values, data), dtype=float)
            if name in values or derived[name].shape[:1] != (count,):
                raise InputError(
                    f"the quantity '{name}' needs a name of its own, and one value for each draw: "
                    "every array that it is given has the draws on its first axis."
                )
        binding, signature = self.binding, self._signature
        if binding and signature and not binding.rebuilds and signature.shapes == self.shapes:
            name = "log_density" if signature.framework == "Stan" else "log_likelihood"
            return derived | {name: _score(binding, values, data)}
        if self._guess:
            return derived | {QUANTITY: self._guess.distance(values, data)}
        return derived

    @cached_property
    def _guess(self) -> Guess | None:
        """Ready-made data sets are all under test, so none is left to learn from."""
        if self.datasets:
            return None
        pilot = (self._draw(index, stream(0, "pilot", index)) for index in range(_PILOT))
        return Guess(
            [
                (check_truth(truth, self.shapes), {x: np.asarray(data[x]) for x in self.example})
                for truth, data, _ in pilot
            ]
        )

    def sketch(self, data: Data) -> dict[str, Array]:
        arrays = {name: np.ravel(data[name]) for name in self.example}
        numbers = {name: x.astype(float) for name, x in arrays.items() if x.dtype.kind in "biuf"}
        return {name: x[~np.isnan(x)] for name, x in numbers.items()}

    def _draw(self, index: int, rng: np.random.Generator) -> tuple[Values, Data, int]:
        """And how many draws overflowed first."""
        signature = self._signature
        if self.datasets:
            return *self.datasets[index], 0
        if self.generator:
            seed = int(rng.integers(2**31))
            return *generate(self.generator.load(), self.table, signature, seed), 0
        assert self._drawer is not None
        return self._drawer.draw(rng)

    @cached_property
    def _drawer(self) -> ModelDrawer | None:
        if self.statement is None or self._is_ready_made:
            return None
        return ModelDrawer(self.statement, self.simulator, self.posterior)


def _held_priors(source: str) -> str:
    return (
        f"The priors depend on {source}. They are held as your real data made them, in simulating "
        "and in fitting."
    )


def _is_same(one: object, other: object) -> bool:
    one, other = np.asarray(one), np.asarray(other)
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")


def _in_batches(values: Values, numbers: int) -> Iterator[Values]:
    """Few enough draws at a time for memory, if each needs that many `numbers`."""
    step = max(2, _SCORES_AT_ONCE // max(1, numbers))
    for start in range(0, len(next(iter(values.values()))), step):
        yield {name: draws[start : start + step] for name, draws in values.items()}


def _score(binding: Binding, values: Values, data: Data) -> Array:
    count, inputs = len(next(iter(values.values()))), binding.encode(data)
    batches = _in_batches(values, sum(map(np.size, inputs.values())))
    scores = [binding.model.log_likelihood(some, inputs).sum(axis=1) for some in batches]
    total = np.broadcast_to(np.concatenate(scores), count)
    # A draw outside a parameter's support has no likelihood.
    return np.where(np.isnan(total), -np.inf, total)


def state(study: ModelStudy, settings: Settings) -> Target:
    """The study's model, or an approach's own statement of it, for any sampler."""
    statement, binding = study.statement, study.binding
    if is_user_code(code := settings.options.get("model")):
        statement = study.statement_of(code)
        binding = statement.bind(study.supply)
    assert statement is not None and binding is not None
    signature = binding.model.signature
    # The study computes the deterministics from the draws, unless only Stan's sampler can.
    shared = study.deterministics.shapes.items() & signature.deterministics.items()
    extras = sorted(name for name, _ in shared if signature.framework == "Stan")
    target = bound_target(statement, binding, study.supply, [*study.shapes, *extras])
    return replace(target, conditioning_data=study.conditioning_data, extras=extras)
