"""Model 3 in the JAGS program, with z and α as latent variables for each person."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sbc_dropout.core.records import Data, Fitter, Posterior, Settings, Values
from sbc_dropout.dropout.latents import feasible_starts
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.priors import Prior
from sbc_dropout.dropout.study import DropoutStudy

_PAGES = {
    "book": "min(alpha[i], last)",
    "blog": "min(alpha[i] + 1, last)",
    "script": "max(dinterval(alpha[i], cuts), 1)",  # dinterval counts from 0
}


def _distribution(prior: Prior) -> str:
    """JAGS takes precisions where others take scales."""
    match prior:
        case ("Uniform", (low, high)):
            return f"dunif({low}, {high})"
        case ("Beta", (a, b)):
            return f"dbeta({a}, {b})"
        case ("Normal", (mean, sd)):
            return f"dnorm({mean}, {sd**-2})"
    location, scale = prior.arguments[-2:]
    return f"dt({location}, {scale**-2}, {1 if prior.family == 'Cauchy' else prior.arguments[0]})"


def model_text(model: Model, page_rule: str) -> str:
    """α is geometric, with all values beyond the last page as one, so JAGS can enumerate it.

    As `1 + dnegbin(theta, 1)` it gets JAGS's discrete slice sampler, and θ comes out about 0.07
    posterior SD too high, in long chains too.
    """
    priors = "\n".join(f"  {name} ~ {_distribution(p)}" for name, p in model.priors.items())
    stop, pages = "", _PAGES[page_rule]
    if model.stop_page:
        stop, pages = "z[i] ~ dbern(omega)", f"ifelse(z[i], {model.stop_page}, {pages})"
    return f"""model {{
{priors}
  for (page in 1:last) {{ psi[page] <- ilogit(beta0 + beta1 * page) }}
  for (page in 1:last) {{ quits[page] <- theta * pow(1 - theta, page - 1) }}
  quits[last + 1] <- pow(1 - theta, last)
  for (i in 1:length(y)) {{
    {stop}
    alpha[i] ~ dcat(quits)
    pages[i] <- {pages}
    y[i] ~ dbin(psi[pages[i]], items[pages[i]])
  }}
}}
"""


def _r_dump(values: Mapping[str, ArrayLike]) -> str:
    def show(value: ArrayLike) -> str:
        if isinstance(value, str):
            return f'"{value}"'
        return f"c({', '.join(map(repr, np.ravel(value).tolist()))})"

    return "".join(f'"{name}" <- {show(value)}\n' for name, value in values.items())


def prepare(study: DropoutStudy, settings: Settings) -> Fitter[Posterior]:
    model, rule = study.model, str(settings.options["page_rule"])
    chains, warmup, draws = settings.lengths(chains=2, warmup=300, draws=2500)
    last = model.survey.pages
    layout: dict[str, ArrayLike] = {
        "last": last,
        "items": model.survey.items_seen,
        "cuts": range(1, last + 1),
    }
    script = [
        'model in "model.bug"',
        'data in "data.R"',
        f"compile, nchains({chains})",
        *(f'parameters in "start{c}.R", chain({c})' for c in range(1, chains + 1)),
        "initialize",
        f"update {warmup}",
        *(f"monitor {name}" for name in model.parameters),
        f"update {draws}",
        "coda *",
    ]

    def fit(data: Data, seed: int) -> Posterior:
        rng = np.random.default_rng(seed)
        files = {
            "model.bug": model_text(model, rule),
            "data.R": _r_dump(layout | {"y": data["answered"]}),
            "script": "\n".join(script) + "\n",
        }
        for chain, start in enumerate(feasible_starts(model, data["answered"], chains, rng, rule)):
            state: dict[str, ArrayLike] = {**start.values}
            state |= {"alpha": np.minimum(start.latents.patience, last + 1)}
            state |= {"z": start.latents.instructed} if model.stop_page else {}
            stream: dict[str, ArrayLike] = {
                ".RNG.name": "base::Mersenne-Twister",
                ".RNG.seed": rng.integers(1, 2**31),
            }
            files[f"start{chain + 1}.R"] = _r_dump(state | stream)
        return Posterior(_run_jags(files, chains))

    feasible_starts(model, np.array([1]), 1, np.random.default_rng(0))  # Compiles the search.
    return Fitter(fit)


def _run_jags(files: Mapping[str, str], chains: int) -> Values:
    with tempfile.TemporaryDirectory(prefix="sbc-dropout-") as name:
        folder = Path(name)
        for file, text in files.items():
            (folder / file).write_text(text)
        done = subprocess.run(
            ["jags", "script"], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if done.returncode or not (folder / "CODAindex.txt").exists():
            raise RuntimeError(f"JAGS stopped: {(done.stdout + done.stderr)[-400:]}")
        index = [line.split() for line in (folder / "CODAindex.txt").read_text().splitlines()]
        draws = np.array(
            [np.loadtxt(folder / f"CODAchain{c + 1}.txt")[:, 1] for c in range(chains)]
        )
    return {name: draws[:, int(first) - 1 : int(last)] for name, first, last in index}
