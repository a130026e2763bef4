"""Calibrates the corpus with default settings, one model a core.

A model passes if it is faithful in 50 fits or fewer.

python -m benchmarks.corpus [--stock] [BATCH or NAME ...]

With --stock, each runs under its library's own sampler and defaults instead.
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context

import loky

from benchmarks.corpus import (  # noqa: F401
    bambi_gallery,
    numpyro_gallery,
    pymc_gallery,
    stan_collections,
)
from benchmarks.corpus.cases import CASES
from sbc_dropout import InputError, calibrate
from sbc_dropout.calibration.wording import sentence


def stock_sampler(case):
    if isinstance(case.model, str):
        return "stan"
    return "pymc_nuts" if case.source.startswith(("PyMC", "Bambi")) else "numpyro_nuts"


def judge(name, stock):
    case, start = CASES[name], time.perf_counter()
    approaches = [stock_sampler(case) if stock else "nuts"]
    with tempfile.TemporaryDirectory() as out:
        try:
            results = calibrate(
                case.model, out, approaches=approaches, workers=1, progress=False, **case.settings
            )
        except InputError as error:
            return False, f"refused: {error}"
    (found,) = results.approaches.values()
    summary, check = found.summary, found.check
    passed = summary.verdict == "faithful" and summary.simulations <= 50
    said = (
        f"{summary.verdict} in {summary.simulations}; {len(found.parameters)} parameters; "
        f"check of {check.simulations} in {check.seconds:.0f} s sees {check.detectable_shift:.2f}; "
        f"{summary.pairs_left_out} doubted, {summary.retried} retried, "
        f"{summary.unconverged} unconverged, {summary.failed} failed, {summary.rejected} redrawn; "
        f"{summary.seconds_per_fit:.2f} s a fit, {time.perf_counter() - start:.0f} s"
    )
    errors = found.fits["error"].dropna()[:1]
    return passed, " ".join([said, *([] if passed else [sentence(results, found)]), *errors])


def main(arguments):
    chosen = set(arguments) - {"--stock"}
    names = sorted(CASES, key=lambda name: CASES[name].batch)
    names = [x for x in names if not chosen or {x, str(CASES[x].batch)} & chosen]

    passes = 0
    with ProcessPoolExecutor(loky.cpu_count(), get_context("fork")) as pool:
        running = {pool.submit(judge, name, "--stock" in arguments): name for name in names}
        for future in as_completed(running):
            name, (passed, said) = running[future], future.result()
            print(f"{CASES[name].batch} {'pass' if passed else 'FAIL'} {name}: {said}", flush=True)
            passes += passed
    print(f"{passes} of {len(names)} pass.")


if __name__ == "__main__":
    main(sys.argv[1:])
