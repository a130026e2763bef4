"""JAX as the workers need it. Import this before any array is made."""

import os
from collections.abc import Callable, Sequence
from operator import itemgetter

import jax
import numpy as np

from sbc_dropout.core.cache import cache_folder

jax.config.update("jax_enable_x64", True)
if jax.config.jax_compilation_cache_dir is None:
    jax.config.update("jax_compilation_cache_dir", str(cache_folder("jax")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)

# Our loops are long and their bodies tiny. Compiled as one kernel, they run three times faster
# than through XLA's runtime, which dispatches each operation. XLA takes this only as a flag.
_LOOP_FLAG = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
os.environ["XLA_FLAGS"] = f"{_LOOP_FLAG} {os.environ.get('XLA_FLAGS', '')}"
CPU = jax.devices("cpu")[0]
KEY_KIND = "philox4x32"
_SMALL_LOOPS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_backend_optimization_level": 1,
}


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def compile_for_cpu[Result](
    function: Callable[..., Result], *example: object
) -> Callable[..., Result]:
    """Compiled now and never again: other shapes are an error."""
    return jax.jit(function).lower(*jax.device_put(example, CPU)).compile(_SMALL_LOOPS)


def compile_batched[Result](
    function: Callable[..., Result], batch: int, *example: object
) -> Callable[[Sequence[tuple[object, ...]]], list[Result]]:
    """For JAX's default device: from up to `batch` tuples of arguments, the result of each."""

    def stacked(calls: Sequence[tuple[object, ...]]) -> tuple[object, ...]:
        spare = [calls[0]] * (batch - len(calls))  # The shapes are fixed.
        return jax.tree.map(lambda *leaves: np.stack(leaves), *calls, *spare)

    compiled = jax.jit(jax.vmap(function)).lower(*stacked([example])).compile()

    def call_all(calls: Sequence[tuple[object, ...]]) -> list[Result]:
        if not calls:
            return []
        results = jax.device_get(compiled(*stacked(calls)))
        return [jax.tree.map(itemgetter(k), results) for k in range(len(calls))]

    return call_all


def random_key(seed: int | jax.Array) -> jax.Array:
    return jax.random.key(seed, impl=KEY_KIND)
