"""Draws from a PyMC model's joint density."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered, _default_transform
from pymc.pytensorf import collect_default_updates, reseed_rngs
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from sbc_dropout.core.errors import FailedDrawError
from sbc_dropout.core.records import Array, Values
from sbc_dropout.frameworks.forward import draw_within_constraints


class Forward:
    """Draws of `outputs` given `inputs`. In Python, since it runs about once a simulation."""

    def __init__(self, inputs: list[pt.TensorVariable], outputs: list[pt.TensorVariable]) -> None:
        self._streams = list(collect_default_updates(outputs, inputs=inputs))
        self._function = pm.compile(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")

    def draw(self, rng: np.random.Generator, values: Sequence[Array] = ()) -> list[Array]:
        return self.draw_many(rng, 1, values)[0]

    def draw_many(
        self, rng: np.random.Generator, count: int, values: Sequence[Array] = ()
    ) -> list[list[Array]]:
        reseed_rngs(self._streams, int(rng.integers(2**62)))
        with np.errstate(all="ignore"):
            return [list(map(np.array, self._function(*values))) for _ in range(count)]


def entangled_outcomes(model: pm.Model, of: list[pt.TensorVariable]) -> list[pt.TensorVariable]:
    """The outcomes that are parents of these, or drawn with them, as an imputed vector's are."""
    makers = {variable.owner for variable in ancestors(of)}
    return [rv for rv in model.observed_RVs if rv.owner in makers]


def narrowed(model: pm.Model) -> list[pt.TensorVariable]:
    """The variables with a transform of the user's, which may leave out part of their support."""
    return [
        rv
        for rv in model.free_RVs
        if (transform := model.rvs_to_transforms[rv]) is not None
        and type(transform) is not type(_default_transform(rv.owner.op, rv))
    ]


def _log_is_reachable(model: pm.Model, rv: pt.TensorVariable) -> pt.TensorVariable:
    transform, inputs = model.rvs_to_transforms[rv], rv.owner.inputs
    back = transform.backward(transform.forward(rv, *inputs), *inputs)
    return pt.switch(pt.isclose(back, rv).all(), 0.0, -np.inf)


def _sort_order(model: pm.Model, rv: pt.TensorVariable) -> int:
    """1 or −1 where sorting a draw gives the ordered law, as its elements are exchangeable and
    nothing drawn with it depends on their order; otherwise 0."""
    transform, node = model.rvs_to_transforms[rv], rv.owner
    last = getattr(transform, "transform_list", [transform])[-1]
    if not (isinstance(last, Ordered) and isinstance(node.op, RandomVariable)):
        return 0
    alike = not node.op.ndim_supp and all(map(_is_level, node.op.dist_params(node)))
    others = [other for other in model.free_RVs if other is not rv]
    return (1 if last.ascending else -1) if alike and rv not in ancestors(others) else 0


def _is_level(parameter: pt.TensorVariable) -> bool:
    if isinstance(parameter, pt.TensorConstant):
        return not np.ptp(parameter.data, axis=-1).any()
    return parameter.type.shape[-1] == 1


class Joint:
    """The parameters, with any outcomes that are entangled with them; then the other outcomes.

    A transform or a hard potential cuts the density that is sampled, and its normaliser is not
    restored. So the whole first stage is drawn again until it is within them, hyperparameters too.
    """

    def __init__(self, model: pm.Model, free: list[pt.TensorVariable], potentials: bool) -> None:
        self._cuts = {
            f"{rv.name}'s transform": _log_is_reachable(model, rv) for rv in narrowed(model)
        }
        self._cuts |= {term.name: term.sum() for term in model.potentials if potentials}
        self._first = free + entangled_outcomes(model, [*free, *self._cuts.values()])
        self._rest = [rv for rv in model.observed_RVs if rv not in self._first]
        self._orders = {rv.name: _sort_order(model, rv) for rv in narrowed(model)}
        self._draw_first = Forward([], self._first)
        self._weigh = Forward(self._first, list(self._cuts.values())) if self._cuts else None

    @cached_property
    def _draw_rest(self) -> Forward:
        return Forward(self._first, self._rest)

    def draw_first(self, rng: np.random.Generator) -> Values:
        def draw() -> Values:
            drawn = _named(self._first, _draw(self._draw_first, rng))
            for name, order in self._orders.items():
                drawn[name] = order * np.sort(order * drawn[name]) if order else drawn[name]
            if self._weigh is None:
                return drawn
            weights = self._weigh.draw(rng, list(drawn.values()))
            return drawn | dict(zip(self._cuts, weights, strict=True))

        drawn = draw_within_constraints(draw, list(self._cuts))
        return {rv.name: drawn[rv.name] for rv in self._first}

    def draw(self, rng: np.random.Generator) -> Values:
        first = self.draw_first(rng)
        return first | _named(self._rest, _draw(self._draw_rest, rng, list(first.values())))


def _draw(forward: Forward, rng: np.random.Generator, values: Sequence[Array] = ()) -> list[Array]:
    try:
        return forward.draw(rng, values)
    except ValueError as error:  # NumPy's, to which PyTensor adds pages on the graph
        raise FailedDrawError(str(error).partition("\n")[0]) from None


def _named(variables: list[pt.TensorVariable], values: list[Array]) -> Values:
    return {rv.name: value for rv, value in zip(variables, values, strict=True)}
