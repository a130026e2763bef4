"""How a study's data sets reach a model, so that it fits what was simulated."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Model
from sbc_dropout.core.records import Array, Data, StanProgram
from sbc_dropout.frameworks.loading import is_function, load_model, taken_columns

if TYPE_CHECKING:
    from sbc_dropout.frameworks.feeds import Feed


class Supply(NamedTuple):
    """What a study's data sets hold."""

    example: Data  # the arrays that change
    raw: Collection[str]  # those that are a table's columns, whatever site shares their name
    held: bool  # they were drawn with the real outcome still in the likelihood, as its lags
    fixed: Data  # the others, which hold no real outcome under its own name


class Binding(NamedTuple):
    model: Model
    sources: dict[str, str]  # for each input of the model that changes, its name in a data set
    rebuilds: bool = False  # no input can take some of the data, so each data set needs a new model
    arguments: Collection[str] = ()  # outcomes that the model works out from its arguments

    @property
    def takes_any_data(self) -> bool:
        return self.rebuilds or self.model.signature.framework == "Stan"

    def encode(self, data: Data) -> Data:
        if self.model.signature.framework == "Stan":
            return dict(data)
        return {name: self._input(name, np.asarray(data[x])) for name, x in self.sources.items()}

    def _input(self, name: str, value: Array) -> Array:
        """An outcome is in the model's own shape, and has its stand-ins for any gaps."""
        own = self.model.signature.observations.get(name)
        if own is None or own.size != value.size or name in self.arguments:
            return value
        value = value.reshape(own.shape)
        gaps = value != value  # NaN
        return np.where(gaps, own, value).astype(own.dtype) if gaps.any() else value


@dataclass(frozen=True, eq=False)
class Statement:
    """A user's model, and the table that it is built from."""

    source: object
    table: Data
    observed: Collection[str] = ()

    def load(self, table: Data) -> Model:
        return load_model(self.source, table, self.observed)

    @cached_property
    def model(self) -> Model:
        return self.load(self.table)

    @cached_property
    def columns(self) -> list[str]:
        return taken_columns(self.source, self.table) if is_function(self.source) else []

    @cached_property
    def feeds(self) -> list[Feed]:
        from sbc_dropout.frameworks.feeds import find_feeds, match_feeds  # It loads pandas.

        if is_function(self.source):
            return find_feeds(self.model, self.table, self.columns, self.load)
        return match_feeds(self.model, self.table)

    def bind(self, supply: Supply) -> Binding:
        if isinstance(self.source, StanProgram):
            constants = {name: self.table[name] for name in supply.raw}
            model = load_model(self.source, supply.fixed | constants | supply.example)
            return _checked(Binding(model, _by_name(model, supply)), supply)
        sources, as_arguments = _by_name(self.model, supply), []
        for feed in self.feeds:
            if feed.verbatim and feed.column in supply.example:
                sources.setdefault(feed.outcome, feed.column)
            if not _must_recompute(feed, supply):
                if feed.column != feed.outcome and feed.outcome in sources:
                    sources.pop(feed.column, None)  # Its other uses stay as they were simulated.
            elif feed.containers and {*feed.containers, feed.outcome} <= sources.keys():
                continue
            elif not _can_pass(feed, supply):
                raise InputError(
                    f"the model uses the column '{feed.column}' in its likelihood, and the "
                    f"simulated data have no such column. Give a `generator` that returns it."
                )
            else:
                as_arguments.append(feed.outcome)
                sources.pop(feed.outcome, None)
                sources[feed.column] = feed.column
        for name in set(self.model.signature.outcomes) - sources.keys() - set(as_arguments):
            raise InputError(f"the simulated data lack the model's outcome '{name}'.")
        return self._complete(sources, as_arguments, supply)

    def _complete(self, sources: dict[str, str], recomputed: list[str], supply: Supply) -> Binding:
        """`recomputed` are the outcomes that the model must work out from its arguments."""
        model = self.model
        unused = supply.example.keys() - sources.values() - {feed.column for feed in self.feeds}
        if not is_function(self.source) and (lacking := unused & set(supply.raw)):
            raise InputError(f"the model was built beforehand, with no pm.Data '{min(lacking)}'.")
        if model.signature.framework == "PyMC" and (recomputed or unused & set(self.columns)):
            return self._rebuilding(sources, recomputed, supply)
        if recomputed:
            model = load_model(self.source, self.table, self.observed, recomputed)
        binding = _checked(Binding(model, sources, arguments=recomputed), supply)
        takes = model.takes(binding.encode(supply.example))
        return binding if takes else self._rebuilding(sources, recomputed, supply)

    def _rebuilding(
        self, sources: dict[str, str], recomputed: list[str], supply: Supply
    ) -> Binding:
        """A new model is built from the data, but for the outcomes that come as sites' values."""
        built_in = {feed.outcome for feed in self.feeds if feed.column in supply.raw}
        outcomes = set(self.model.signature.outcomes) - built_in - set(recomputed)
        return Binding(self.model, {x: sources[x] for x in sources if x in outcomes}, rebuilds=True)


def _by_name(model: Model, supply: Supply) -> dict[str, str]:
    return {name: name for name in supply.example if name in model.signature.inputs}


def _checked(binding: Binding, supply: Supply) -> Binding:
    if not binding.sources:
        raise InputError(
            "the model would see the same data in every simulation: it takes none of "
            f"{', '.join(map(repr, supply.example))}."
        )
    return binding


def _has_column(feed: Feed, supply: Supply) -> bool:
    is_the_site = feed.column == feed.outcome and not feed.verbatim
    return feed.column in supply.example and (feed.column in supply.raw or not is_the_site)


def _must_recompute(feed: Feed, supply: Supply) -> bool:
    """Whether the model needs the simulated column, and not just the values that it observes."""
    has_outcome = feed.outcome in supply.example and feed.outcome not in supply.raw
    transforms = _has_column(feed, supply) and not feed.verbatim and not has_outcome
    return transforms or (feed.in_likelihood and not supply.held)


def _can_pass(feed: Feed, supply: Supply) -> bool:
    """A prior that follows the data is no longer the one that gave the truths."""
    return _has_column(feed, supply) and (not feed.in_prior or feed.column in supply.raw)


def with_columns(outcomes: Data, feeds: list[Feed], table: Data) -> Data:
    """The outcomes, also as the columns that they stand for, with those columns' gaps."""
    columns = {}
    for feed in (feed for feed in feeds if feed.outcome in outcomes):
        real, drawn = np.asarray(table[feed.column]), outcomes[feed.outcome]
        if feed.has_gaps:
            column = columns[feed.column] = np.full(real.shape, np.nan)
            present = ~np.isnan(real)
            column[present] = drawn[present] if drawn.shape == real.shape else drawn
        elif feed.verbatim and feed.column not in outcomes:
            columns[feed.column] = np.reshape(drawn, real.shape)
    return outcomes | columns
