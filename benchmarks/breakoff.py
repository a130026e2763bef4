"""Surveys in a fixed order: time from file to report, and how near the finish rate comes.

Name parts to run only those: timings, accuracy.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.timing import row
from sbc_dropout import fit_responses


def survey(people, items, seed=0, last_items=(), spread=1.0):
    """Not from the model: people differ smoothly, and in their hazard as well as their skipping."""
    rng = np.random.default_rng(seed)
    care = rng.normal(size=(people, 1))
    hazards = rng.gamma(0.5, 0.7 / items, items - 1)
    hazards[items // 3] += 0.1
    seen = 1 + np.cumprod(rng.random((people, items - 1)) > hazards * np.exp(-0.3 * care), 1).sum(1)
    logits = np.r_[4, rng.normal(2.5, 1, items - 1 - len(last_items)), last_items]
    answers = (rng.random((people, items)) < expit(logits + spread * care)) & (
        np.arange(items) < seen[:, None]
    )
    cells = np.where(answers, rng.integers(1, 6, answers.shape).astype(str), "")
    table = pd.DataFrame(cells, columns=[f"q{k + 1}" for k in range(items)])
    table = table.assign(
        age=rng.uniform(18, 80, people), device=rng.choice(["pc", "phone"], people)
    )
    return table, np.mean(seen[answers.any(axis=1)] == items)


def timings():
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "survey.csv")
        for options in ([], ["--pages", "10x15"], ["--covariates", "age", "device"]):
            for people in (2000, 20_000):
                survey(people, 150, seed=time.time_ns() % 1000)[0].to_csv(file, index=False)
                code = "import sys; from sbc_dropout.cli import main; sys.exit(main())"
                command = [sys.executable, "-c", code, "fit", file, "--items", "q*", *options]
                start, out = time.perf_counter(), ["--out", Path(folder, "out")]
                with subprocess.Popen(
                    [*command, *out], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
                ) as run:
                    next(line for line in run.stdout if "answered nothing" in line)
                    table = f"table {time.perf_counter() - start:.1f} s"
                    warned = [line.strip() for line in run.stdout if line.startswith("The model")]
                whole = f"report {time.perf_counter() - start:.0f} s"
                row(f"{people:,} × 150", " ".join(options), table, whole, *warned)


def accuracy():
    for last_items in ((), (0.5,), (-1.0,), (1.0, 0.0, 0.5), (-1.0, -1.0, 1.0)):
        table, truth = survey(1500, 24, len(last_items), last_items)
        with tempfile.TemporaryDirectory() as out:
            found = fit_responses(table, out, items="q*", progress=False).breakoff
        seen = (table["q24"] != "").sum() / found.everyone.finish.people
        rate = (
            "{:.1%} ({:.1%} to {:.1%})".format(*found.finish_rate) if found.finish_rate else "none"
        )
        row(f"last logits {last_items}", f"true {truth:.1%}", f"answered the last {seen:.1%}", rate)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("timings", "accuracy"):
        globals()[part]()
