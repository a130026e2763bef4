"""Adapters as users write them, sound and broken."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np


def prior(data, *, seed, log=None, pause=0.0, draws=100):
    if log:
        with Path(log).open("a") as file:
            file.write(f"{seed}\n")
    time.sleep(pause)
    rng, shape = np.random.default_rng(seed), (2, draws)
    return {
        "theta": rng.beta(3, 17, shape),
        "omega": rng.beta(12, 4, shape),
        "beta0": rng.normal(4.6, 0.5, shape),
        "beta1": rng.normal(-0.1, 0.05, shape),
    }


def as_datatree(data, *, seed):
    from arviz_base import from_dict
    from numpyro.infer import MCMC

    # ArviZ's lazy import of NumPyro must not leave it half made.
    assert MCMC and sys.modules["numpyro"].infer.initialization
    data["answered"][:] = 0  # Must not reach the log-likelihood.
    stats = {"diverging": np.arange(200).reshape(2, 100) < 3}
    return from_dict({"posterior": prior(data, seed=seed), "sample_stats": stats})


def stuck(data, *, seed):
    return prior(data, seed=seed) | {"omega": np.full((2, 100), 0.7)}


def troubled(data, *, seed, log):
    """Each call misbehaves in the next way, until it has none left."""
    draws = prior(data, seed=seed, log=log)
    match Path(log).read_text().split().index(str(seed)):
        case 1:
            raise ValueError("=HYPERLINK(1)<script>alert(1)</script>")
        case 2:
            draws["theta"][0, 0] = np.nan
        case 3:
            draws["omega"] = draws["omega"][0]
        case 4:
            del draws["beta1"]
        case 5:
            return None
        case 6:
            sys.exit(3)
        case 7:
            os.kill(os.getpid(), signal.SIGKILL)
        case 8:
            time.sleep(600)
    return draws


def takes_no_seed(data):
    return {}


def holds_the_gil(data, *, seed, log):
    """After starting a child, and a daemon that leaves both its session and its parent."""
    import ctypes
    import subprocess

    child = subprocess.Popen(["sleep", "600"], env={"PATH": os.environ["PATH"]})
    daemon = subprocess.run(
        ["sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!"],
        capture_output=True,
        start_new_session=True,
    )
    Path(log).write_text(f"{child.pid} {int(daemon.stdout)}")
    ctypes.PyDLL(None).sleep(600)
