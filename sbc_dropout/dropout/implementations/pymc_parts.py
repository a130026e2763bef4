"""What the PyMC statements of the model share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.models import Model

# With fast maths, newly compiled code and cached code round differently, so a fit would depend on
# the worker that ran it.
pytensor.config.numba__fastmath = False

type Named = dict[str, Any]


def declare_priors(model: Model) -> Named:
    def declare(name: str, family: str, arguments: Sequence[float]) -> Any:
        # As float64 tensors: PyTensor would keep a number such as 0.5 in float32.
        values = [pt.constant(value, dtype="float64") for value in arguments]
        if family == "StudentT":
            return pm.StudentT(name, nu=values[0], mu=values[1], sigma=values[2])
        return getattr(pm, family)(name, *values)

    return {name: declare(name, *prior) for name, prior in model.priors.items()}


def log_page_weights(model: Model, values: Named) -> Any:
    """log P(p pages seen), for the geometric and Weibull laws."""
    pages = np.arange(1, model.survey.pages + 1, dtype=float)
    if model.parts.pages == "geometric":
        log_weights = (pages - 1) * pt.log1p(-values["theta"])
        log_weights += (pages < pages[-1]) * pt.log(values["theta"])
    else:
        exponent = values["a"] * pt.log(pages[:-1] / values["b"])
        log_reach = pt.concatenate([[0.0], -pt.exp(pt.clip(exponent, -600, 600))])
        log_quit = pt.log(-pt.expm1(pt.minimum(log_reach[1:] - log_reach[:-1], -1e-150)))
        log_weights = log_reach + pt.concatenate([log_quit, [0.0]])
    if model.stop_page is None:
        return log_weights
    log_weights += pt.log1p(-values["omega"])
    at_stop = pt.log(pt.exp(log_weights[model.stop_page - 1]) + values["omega"])
    return pt.switch(pages == model.stop_page, at_stop, log_weights)


def observe_answers(model: Model, values: Named, pages: Any, answered: Any) -> Any:
    """y ~ Binomial(items on the pages seen, logistic(β₀ + β₁ · pages))."""
    items = pt.constant(np.array(model.survey.items_seen))[pages - 1]
    logit = values["beta0"] + values["beta1"] * pages
    return pm.Binomial("y", n=items, logit_p=logit, observed=answered)


def placeholder(name: str, shape: tuple[int, ...], dtype: type = float) -> Any:
    """Data of a fixed shape, which `to_jax` turns into an argument."""
    return pt.specify_shape(pm.Data(name, np.zeros(shape, dtype=dtype)), shape)


def to_jax(
    inputs: Sequence[Any], data: Sequence[Any], outputs: Sequence[Any]
) -> Callable[..., Sequence[Array]]:
    """A JAX function of the value variables `inputs`, then of the shared variables `data`."""
    from pymc.sampling.jax import get_jaxified_graph  # The discrete model needs no JAX.
    from pytensor.graph.replace import graph_replace

    arguments = [pt.tensor(dtype=shared.dtype, shape=shared.get_value().shape) for shared in data]
    replaced = graph_replace(outputs, dict(zip(data, arguments, strict=True)), strict=False)
    return get_jaxified_graph(inputs=[*inputs, *arguments], outputs=replaced)
