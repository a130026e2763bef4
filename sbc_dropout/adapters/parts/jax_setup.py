"""JAX as the adapters need it. Import this before any array is made."""

import jax

from sbc_dropout.cache import cache_folder

jax.config.update("jax_enable_x64", True)
if jax.config.jax_compilation_cache_dir is None:
    jax.config.update("jax_compilation_cache_dir", str(cache_folder("jax")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
