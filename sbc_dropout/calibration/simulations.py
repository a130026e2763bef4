"""One simulation and its fit, as users and ArviZ take them."""

from __future__ import annotations  # or `inspect.signature` would fail on the lazy imports

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sbc_dropout.core.naming import Naming
from sbc_dropout.core.records import Array, Data, Shape, Values
from sbc_dropout.engine.fit import FailedFit, ScoredFit

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, repr=False)
class FittedSimulation:
    number: int
    approach: str
    truth: Values  # of the parameters and the deterministics
    posterior: xr.DataTree | None  # None if the fit failed
    load_data: Callable[[], Data]
    error: str = ""
    traceback: str = ""  # through the user's code

    @cached_property
    def data(self) -> Data:
        """What the approach was given."""
        return self.load_data()

    def __repr__(self) -> str:
        end = f"failed: {self.error}" if self.error else f"has {', '.join(self.truth)}"
        return f"Simulation {self.number}, fitted by {self.approach}, {end}"


def split_variables(rows: Array, shapes: Mapping[str, Shape]) -> Values:
    """From (quantity, *axes), whose first rows are these variables' elements, to (*axes, ...)."""
    values, start = {}, 0
    for name, shape in shapes.items():
        own = rows[start : (start := start + math.prod(shape))]
        values[name] = np.moveaxis(own, 0, -1).reshape((*rows.shape[1:], *shape))
    return values


def to_dataset(values: Values, naming: Naming, lead: tuple[str, ...] = ()) -> xr.Dataset:
    import xarray as xr

    sizes: dict[str, int] = {}
    variables = {}
    for name, x in values.items():
        shape, axes = x.shape[len(lead) :], []
        for k, (dim, size) in enumerate(zip(naming.axes(name, shape), shape, strict=True)):
            clashes = dim in values or dim in lead or sizes.setdefault(dim, size) != size
            axes.append(f"{name}_dim_{k}" if clashes else dim)
        variables[name] = (*lead, *axes), x
    dataset = xr.Dataset(variables)
    coords = {dim: naming.coords.get(str(dim), range(size)) for dim, size in dataset.sizes.items()}
    return dataset.assign_coords({dim: np.array(labels) for dim, labels in coords.items()})


def from_stored(
    fit: ScoredFit | FailedFit, approach: str, load_data: Callable[[], Data]
) -> FittedSimulation:
    import xarray as xr

    if isinstance(fit, FailedFit):
        return FittedSimulation(
            fit.simulation, approach, fit.truth, None, load_data, fit.error, fit.traceback
        )
    shapes = fit.shapes | fit.deterministics
    draws = to_dataset(split_variables(fit.draws, shapes), fit.naming, ("chain", "draw"))
    posterior = xr.DataTree.from_dict({"posterior": draws})
    truth = split_variables(fit.scores[:, 0], shapes)
    return FittedSimulation(fit.simulation, approach, truth, posterior, load_data)
