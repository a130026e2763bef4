"""The environment of a process that makes fits."""

# Objects between collections. At Python's 700, a quarter of a framework's import goes on them.
COLLECT_EVERY = 50_000

# One fit takes one core. The last two size XLA's thread pool.
_ONE_THREAD = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS", "PJRT_NPROC", "NPROC"),
)
WORKER_ENVIRONMENT = dict.fromkeys(_ONE_THREAD, "1") | {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Workers share a GPU.
    # loky takes growth of 300 MB for a leak, and would replace a worker for loading a framework.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
    # Bambi orders some parameters by a set, so each worker would simulate other data from one seed.
    "PYTHONHASHSEED": "0",
}
