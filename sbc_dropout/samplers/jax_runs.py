"""What the samplers in JAX share: one compiled run, repeated for each chain."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched

import jax
import jax.numpy as jnp
import numpy as np

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Array, Data, Values
from sbc_dropout.frameworks.jax_setup import (
    CPU,
    KEY_KIND,
    compile_batched,
    compile_for_cpu,
    random_key,
)

type Draws = dict[str, jax.Array]
_START_RADIUS, _START_TRIES = 2.0, 100  # as NumPyro's and Stan's
# For BlackJAX's L-BFGS. Its own tolerance is relative to the log density, so with many observations
# it stops several posterior SDs short of the mode.
TIGHT_SEARCH = {"ftol": 1e-14, "maxls": 50}


def compile_runs[Run](
    target: Target, count: int, run: Callable[..., Run], *extras: object
) -> Callable[..., list[Run]]:
    """From `run(inputs, key)`, a function of a data set and a seed that makes `count` runs.

    Each run also gets the `extras`, unless the caller gives the first run others.
    """
    in_precision = partial(jax.enable_x64, target.precision == "float64")
    (example_key,) = _make_keys([0])
    with in_precision():
        compiled = compile_for_cpu(run, target.example, example_key, *extras)

    def run_all(data: Data, seed: int, *first_extras: object) -> list[Run]:
        inputs = target.inputs(data)
        rests = [first_extras or extras, *[extras] * (count - 1)]
        runs = zip(_make_keys(_spawn(seed, count)), rests, strict=True)
        with in_precision():
            return jax.device_get([compiled(inputs, key, *rest) for key, rest in runs])

    return run_all


def compile_batches[Run](
    target: Target, count: int, batch: int, run: Callable[..., Run], *extras: object
) -> Callable[[Sequence[Data], Sequence[int]], list[list[Run]]]:
    """As `compile_runs`, for up to `batch` data sets at once on JAX's default device."""
    in_precision = partial(jax.enable_x64, target.precision == "float64")
    (example_key,) = _make_keys([0])

    def run_with(inputs: Data, bits: jax.Array) -> Run:
        return run(inputs, jax.random.wrap_key_data(bits, impl=KEY_KIND), *extras)

    with in_precision():
        example = target.example, jax.random.key_data(example_key)
        compiled = compile_batched(run_with, batch * count, *example)

    def run_all(datasets: Sequence[Data], seeds: Sequence[int]) -> list[list[Run]]:
        calls = [
            (inputs, jax.random.key_data(key))
            for inputs, seed in zip(map(target.inputs, datasets), seeds, strict=True)
            for key in _make_keys(_spawn(seed, count))
        ]
        with in_precision():
            return list(map(list, batched(compiled(calls), count, strict=True)))

    return run_all


def _spawn(seed: int, count: int) -> list[int]:
    return np.random.default_rng(seed).integers(2**62, size=count).tolist()


def _make_keys(seeds: Sequence[int]) -> list[jax.Array]:
    """Outside the compiled run, which may be in float32, since a seed needs 64 bits."""
    with jax.default_device(CPU):
        return list(map(random_key, seeds))


def stack_runs(runs: Sequence[Mapping[str, jax.Array | Array]]) -> Values:
    return {name: np.array([run[name] for run in runs]) for name in runs[0]}


def draw_start(
    log_density: Callable[[jax.Array], jax.Array], size: int, key: jax.Array
) -> jax.Array:
    """A random point near the origin: the first one tried at which the density is finite."""
    points = jax.random.uniform(key, (_START_TRIES, size), float, -_START_RADIUS, _START_RADIUS)

    def is_impossible(index: jax.Array) -> jax.Array:
        return (index < _START_TRIES - 1) & ~jnp.isfinite(log_density(points[index]))

    return points[jax.lax.while_loop(is_impossible, lambda index: index + 1, jnp.array(0))]
