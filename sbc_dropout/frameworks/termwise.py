"""What the frameworks share in giving a log density term by term."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import batched
from typing import Any

import numpy as np

from sbc_dropout.core.protocols import Coordinate, Signature
from sbc_dropout.core.records import Array, Data

_NUMBERS_AT_ONCE = 200_000  # so that a batch stays in the processor's cache
_NUMBERS_ON_DEVICE, _MOST_ON_DEVICE = 20_000_000, 256  # and pieces of _PIECE points
_PIECE = 32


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


def on_accelerator(
    terms: Callable[[Any, Data], Any], size: int, example: Data
) -> Callable[[Sequence[Data], Sequence[Array]], list[Array]]:
    """The same for many data sets at once, each with its own points."""
    import jax

    from sbc_dropout.frameworks.jax_setup import compile_batched

    numbers = _PIECE * (size + max(map(np.size, example.values()), default=0))
    batch = int(np.clip(_NUMBERS_ON_DEVICE // numbers, 1, _MOST_ON_DEVICE))
    blank = np.zeros((_PIECE, size))
    compiled = cache(lambda: compile_batched(jax.vmap(terms, (0, None)), batch, blank, example))

    def evaluate(datasets: Sequence[Data], points: Sequence[Array]) -> list[Array]:
        padded = [np.resize(x, (math.ceil(len(x) / _PIECE), _PIECE, size)) for x in points]
        calls = [(piece, data) for own, data in zip(padded, datasets, strict=True) for piece in own]
        found = (
            values for some in batched(calls, batch, strict=False) for values in compiled()(some)
        )
        return [
            np.concatenate([next(found) for _ in own])[: len(x)]
            for own, x in zip(padded, points, strict=True)
        ]

    return evaluate
