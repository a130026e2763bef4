"""The names of variables' elements, as in `effect[2]` or `alpha[Oslo]`."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

type Label = str | int | float


@dataclass(frozen=True)
class Naming:
    """A model's own dims and coords."""

    dims: Mapping[str, Sequence[str | None]] = field(default_factory=dict)  # by variable
    coords: Mapping[str, Sequence[Label]] = field(default_factory=dict)  # by dim

    def axes(self, variable: str, shape: Sequence[int]) -> list[str]:
        """Those that the model does not name are named as ArviZ would."""
        own = self._dims(variable, shape)
        return [
            dim if dim and self._suits(dim, size) and own.count(dim) == 1 else f"{variable}_dim_{k}"
            for k, (dim, size) in enumerate(zip(own, shape, strict=True))
        ]

    def _dims(self, variable: str, shape: Sequence[int]) -> Sequence[str | None]:
        own = self.dims.get(variable, ())
        return own if len(own) == len(shape) else [None] * len(shape)

    def _suits(self, dim: str, size: int) -> bool:
        return dim not in self.coords or len(self.coords[dim]) == size

    def elements(self, variable: str, shape: Sequence[int]) -> list[str]:
        if not shape:
            return [variable]
        own = self._dims(variable, shape)
        labels = [self.coords.get(dim or "", ()) for dim in own]
        axes = [
            x if len(set(map(str, x))) == len(x) == size else range(size)
            for x, size in zip(labels, shape, strict=True)
        ]
        return [f"{variable}[{','.join(map(str, index))}]" for index in itertools.product(*axes)]

    def of(self, variables: Sequence[str]) -> Naming:
        dims = {name: self.dims[name] for name in variables if name in self.dims}
        used = {dim for each in dims.values() for dim in each}
        return Naming(dims, {dim: labels for dim, labels in self.coords.items() if dim in used})


PLAIN = Naming()


def as_label(value: object) -> Label:
    """As JSON and netCDF can hold it."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        return float(value)
    return str(value).removesuffix(" 00:00:00")


def variable_of(quantity: str) -> str:
    return quantity.partition("[")[0] if quantity.endswith("]") else quantity
