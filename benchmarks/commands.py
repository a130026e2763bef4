"""Every command and public function as a whole process, on a small input and a large one.

The large one is ten times the usual. Name parts to run only those: surveys, files, models, draws.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import command, measure, row

_SAPA = "--items", "q_*", "--pages", "18x4,25x10"


def logistic(x, y, columns=4):
    import numpyro
    import numpyro.distributions as dist

    level = numpyro.sample("level", dist.Normal(0, 1.5))
    slopes = numpyro.sample("slopes", dist.Normal().expand([columns]))
    numpyro.sample("y", dist.Bernoulli(logits=level + x[:, :columns] @ slopes), obs=y)


def narrower(x, y):
    logistic(x, y, 2)


def table(rows):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, 4))
    return {"x": x, "y": (rng.logistic(size=rows) < x @ [1, -0.5, 0.2, 0]).astype(int)}


def ready_fits(count):
    rng = np.random.default_rng(count)
    truths = rng.normal(size=(count, 10))
    centres = rng.normal(truths)[:, None] / 2
    return {"mean": truths}, {"mean": rng.normal(centres, 0.5**0.5, (count, 1000, 10))}


def call(code):
    return measure("-c", f"from sbc_dropout import *; from benchmarks.commands import *; {code}")


def show(title, sizes, timed):
    usages = {size: timed(size) for size in sizes}
    cells = (
        f"{size:,}: {x.seconds:.1f} s, {max(x.parent_gb, x.worker_gb):.1f} GB"
        for size, x in usages.items()
    )
    row(title, *cells)


def surveys(folder):
    def run(count):
        file = folder / "surveys.yaml"
        file.write_text(f"{{priors: sapa, seed: 5, simulations: {count}, approaches: [numpyro]}}")
        return command("run", file, "--out", folder / str(count))

    sizes = 100, 10_000
    show("run", sizes, run)
    show("report", sizes, lambda n: command("report", folder / str(n)))
    show("rebuild_report", sizes, lambda n: call(f"rebuild_report('{folder}/{n}')"))
    show("replay", sizes, lambda n: command("replay", folder / str(n), "numpyro", n - 1))


def files(folder):
    def simulate(name, *options):
        def made(people):
            given = "--priors", "sapa", "--respondents", people, "--out", folder / f"{people}{name}"
            return command("simulate", *given, *options)

        return made

    def fit(name, *options):
        return lambda n: command(
            "fit", folder / f"{n}{name}", *options, "--out", folder / f"{n}{name}-"
        )

    sizes, counted = (1000, 236_800), "simulate_survey(priors='sapa', respondents={}, wide={})"
    show("simulate", sizes, simulate("counts.csv"))
    show("simulate --wide", sizes, simulate("wide.tab", "--wide"))
    show("simulate_survey, wide", sizes, lambda n: call(counted.format(n, True)))
    show("fit, 719 columns, Model 3", sizes, fit("wide.tab", *_SAPA, "--models", "model3"))
    show(
        "fit, counts, all models", sizes, fit("counts.csv", "--count", "items_answered", *_SAPA[2:])
    )
    answered = f"{counted}.table['items_answered']"
    for name in ("pymc_model", "numpyro_model"):
        show(name, sizes, lambda n, name=name: call(f"{name}({answered.format(n, False)})"))
    layout = "survey=dict(items_per_page='8x5')"
    fixed = f"simulate_survey(priors='sapa', respondents={{}}, wide=True, {layout})"
    show(
        "fit_responses, 40 items in order",
        (300, 30_000),
        lambda n: call(f"fit_responses({fixed.format(n)}.table, '{folder}/f{n}', items='q_*')"),
    )


def models(folder):
    for name, arguments in (
        ("check_model", "logistic"),
        ("calibrate", "logistic, '{out}'"),
        ("assert_calibrated", "logistic"),
        ("compare_models", "dict(a=logistic, b=narrower), '{out}'"),
    ):
        code = f"{name}({arguments}, table=table({{rows}}))"
        show(
            name,
            (100, 10_000),
            lambda n, code=code, name=name: call(code.format(rows=n, out=folder / f"{name}{n}")),
        )


def draws(folder):
    code = "calibrate_draws(*ready_fits({0}), '{1}/draws{0}')"
    show("calibrate_draws", (100, 5000), lambda n: call(code.format(n, folder)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ("surveys", "files", "models", "draws"):
            globals()[part](Path(scratch))
