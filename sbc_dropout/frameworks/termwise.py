"""What the frameworks share in giving a log density term by term."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sbc_dropout.core.protocols import Coordinate, Signature
from sbc_dropout.core.records import Array, Data

_NUMBERS_AT_ONCE = 200_000  # so that a batch stays in the processor's cache


def name_coordinates(sizes: Mapping[str, int], signature: Signature) -> list[Coordinate]:
    """A transform such as a simplex's leaves no coordinate that stands for one element."""
    return [
        Coordinate(variable, name, variable in signature.discrete)
        for variable, size in sizes.items()
        for name in (
            signature.naming.elements(variable, signature.shapes[variable])
            if size == math.prod(signature.shapes[variable])
            else [variable] * size
        )
    ]


def in_batches(
    terms: Callable[[Any, Data], Any], size: int, example: Data
) -> Callable[[Data], Callable[[Array], Array]]:
    """From a JAX function of one point and the data: given data, a function of many points."""
    import jax

    from sbc_dropout.frameworks.jax_setup import CPU

    numbers = size + max(map(np.size, example.values()), default=0)
    batch = int(np.clip(min(6 * size, _NUMBERS_AT_ONCE // numbers), 16, 128))
    example_points = jax.device_put((np.zeros((batch, size)), example), CPU)
    compiled = jax.jit(jax.vmap(terms, (0, None))).lower(*example_points).compile()

    def given(data: Data) -> Callable[[Array], Array]:
        held = jax.device_put(data, CPU)

        def evaluate(points: Array) -> Array:
            padded = np.resize(points, (math.ceil(len(points) / batch), batch, size))
            return np.concatenate([compiled(some, held) for some in padded])[: len(points)]

        return evaluate

    return given
