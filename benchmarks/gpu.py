"""10,000 `numpyro` simulations on a GPU, against the same machine's cores."""

import os

import loky

from benchmarks.timing import row, run
from sbc_dropout.engine.hardware import describe_hardware

SETTINGS = {"priors": "sapa", "reference": 0, "approaches": ["numpyro"]}


def main():
    print(describe_hardware())
    every, seconds = loky.cpu_count(), {}
    for platforms, workers in (("cpu", 2), ("cpu", every), ("cuda,cpu", 2), ("cuda,cpu", every)):
        os.environ["JAX_PLATFORMS"] = platforms
        if workers == 2:
            run(SETTINGS | {"simulations": 2}, "--workers", 1)  # Fills the caches.
        usage, summary, _ = run(SETTINGS | {"simulations": 10_000}, "--workers", workers)
        found, seconds[platforms, workers] = summary["approaches"]["numpyro"], usage.seconds
        row(
            f"{platforms}, {workers} workers",
            f"{usage.seconds:.0f} s, {seconds['cpu', 2] / usage.seconds:.1f}× two cores",
            f"{found['seconds_per_fit'] * 1000:.1f} ms a fit",
            f"set-up {found['setup_seconds']:.0f} s",
            f"{found['verdict']}, {found['failed']} failed",
        )


if __name__ == "__main__":
    main()
