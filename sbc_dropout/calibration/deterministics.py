"""Which of a model's deterministics are tested, and their values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.core.naming import Naming
from sbc_dropout.core.protocols import Signature
from sbc_dropout.core.records import Array, Shape, Values

# One with an element for each row would swamp the parameters, and cost more than the fit.
_FEW, _SAMPLED = 100, 20


@dataclass(frozen=True)
class Deterministics:
    shapes: Mapping[str, Shape]
    sampled: Sequence[str]  # those that are tested only at evenly spaced elements
    naming: Naming

    @staticmethod
    def choose(
        signature: Signature | None, parameters: Mapping[str, Shape], variables: Sequence[str]
    ) -> Deterministics:
        """None is known unless the truths are the model's own parameters."""
        is_own = signature and signature.shapes == parameters
        known = signature.deterministics if signature and is_own else {}
        for name in set(variables) - known.keys() - parameters.keys():
            hint = nearest(name, [*parameters, *known])
            raise InputError(f"`variables` names '{name}', which the study does not have. {hint}")
        usual = known.keys() - signature.on_request if signature else ()
        shapes = {
            x: shape for x, shape in known.items() if x in (variables or usual) and all(shape)
        }
        most = max(_FEW, sum(map(math.prod, parameters.values())))
        sampled = [x for x, shape in shapes.items() if math.prod(shape) > most and not variables]
        return Deterministics(shapes, sampled, signature.naming if signature else Naming())

    @property
    def conditions(self) -> list[str]:
        return [
            f"Of the {math.prod(self.shapes[name]):,} elements of {name}, {_SAMPLED} were tested. "
            "Name it in `variables` to test them all."
            for name in self.sampled
        ]

    @cached_property
    def _elements(self) -> dict[str, dict[str, int]]:
        found = {}
        for name in self.sampled:
            names = self.naming.elements(name, self.shapes[name])
            found[name] = {names[k]: k for k in np.linspace(0, len(names) - 1, _SAMPLED, dtype=int)}
        return found

    def select(self, values: Values) -> Values:
        """From whole arrays (draw, ...): those that are tested whole, then the others' elements."""
        whole = {x: values[x] for x in self.shapes if x in values and x not in self.sampled}
        elements = {
            element: values[name].reshape(len(values[name]), -1)[:, index]
            for name in self.sampled
            if name in values
            for element, index in self._elements[name].items()
        }
        return {name: _defined(x) for name, x in (whole | elements).items()}


def _defined(values: Array) -> Array:
    """A deterministic may rightly be undefined at times. It then ranks lowest."""
    values = np.asarray(values, dtype=float)
    return np.where(np.isnan(values), -np.inf, values)
