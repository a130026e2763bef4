"""PyTensor as the workers need it."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor
import pytensor.tensor as pt

# With fast maths, newly compiled code and cached code round differently, so a fit would depend on
# the worker that ran it.
pytensor.config.numba__fastmath = False


def to_jax(
    inputs: Sequence[pt.TensorVariable],
    data: Sequence[pt.TensorVariable],
    outputs: Sequence[pt.TensorVariable],
) -> Callable[..., Any]:
    """A JAX function of the value variables `inputs`, then of the shared variables `data`."""
    from pymc.sampling.jax import get_jaxified_graph  # Most PyMC fits need no JAX.
    from pytensor.graph.replace import graph_replace

    arguments = [pt.tensor(dtype=shared.dtype, shape=shared.get_value().shape) for shared in data]
    replaced = graph_replace(outputs, dict(zip(data, arguments, strict=True)), strict=False)
    return get_jaxified_graph(inputs=[*inputs, *arguments], outputs=replaced)
